"""The model of the streams API, through boto3. Every reply is checked against botocore's service model."""

import json
import uuid

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.validate import ParamValidator
from cassandra import InvalidRequest

from tests.support.streams import use_streams

KEYS_ONLY = "WITH cdc = true AND CUSTOM_PROPERTIES = {'cdc_specification': {'view_type': 'KEYS_ONLY'}}"


def members(value, shape):
    """Every name in the raw JSON is in the model. boto3 would drop the others without a word."""
    if shape.type_name == "structure":
        return all(name in shape.members and members(each, shape.members[name]) for name, each in value.items())
    if shape.type_name in ("list", "map"):
        inner, items = (shape.member, value) if shape.type_name == "list" else (shape.value, value.values())
        return all(members(each, inner) for each in items)
    return value in shape.metadata.get("enum", [value])


def check_reply(http_response, parsed, model, **_):
    if http_response.status_code == 200:
        assert members(json.loads(http_response.content), model.output_shape)
        given = {name: value for name, value in parsed.items() if name != "ResponseMetadata"}
        assert ParamValidator().validate(given, model.output_shape).generate_report() == ""
    else:
        assert parsed["Error"]["Code"] in [each.name for each in model.error_shapes]


def client(rehearsal, **keys):
    config = Config(retries={"total_max_attempts": 1}, parameter_validation=False)
    made = boto3.Session().client("keyspacesstreams", rehearsal.env["AWS_REGION"], config=config, **keys)
    assert made.meta.endpoint_url == rehearsal.streams_url
    made.meta.events.register("after-call", check_reply)
    return made


class Streamed:
    def __init__(self, rehearsal, table, clock):
        self.rehearsal, self.table, self.clock, self.api = rehearsal, table, clock, client(rehearsal)
        self.alter(KEYS_ONLY)

    def alter(self, change):
        self.run(f"ALTER TABLE $t {change}")
        keyspace, name = self.table.split(".")
        cql = f"SELECT * FROM system_schema_mcs.tables WHERE keyspace_name = '{keyspace}' AND table_name = '{name}'"
        while (row := self.run(cql).one()).status != "ACTIVE":
            pass
        self.arn = row.latest_stream_arn

    def run(self, cql):
        return self.rehearsal.session.execute(cql.replace("$t", self.table))

    def shards(self, **options):
        pages = self.api.get_paginator("get_stream").paginate(streamArn=self.arn, **options)
        return [shard for page in pages for shard in page["shards"]]

    def iterator(self, shard, kind="TRIM_HORIZON", **more):
        return self.api.get_shard_iterator(
            streamArn=self.arn, shardId=shard["shardId"], shardIteratorType=kind, **more
        )["shardIterator"]

    def pages(self, shard, size=100):
        iterator = self.iterator(shard)
        while iterator:
            self.clock.advance(0.25)
            yield (page := self.api.get_records(shardIterator=iterator, maxResults=size))
            if page["iteratorDescription"]["iteratorPosition"] == "AT_TIP" and not page["changeRecords"]:
                return
            iterator = page.get("nextShardIterator")

    def records(self):
        found = [each for shard in self.shards() for page in self.pages(shard) for each in page["changeRecords"]]
        return sorted(found, key=lambda each: each["sequenceNumber"])


@pytest.fixture
def streamed(rehearse, create, clock, monkeypatch):
    def make(columns="k int, c int, s int STATIC, v int, PRIMARY KEY (k, c)", **options):
        rehearsal = use_streams(monkeypatch, rehearse(clock=clock, peers=0, ddl_seconds=0, **options))
        return Streamed(rehearsal, create(columns), clock)

    return make


def refusal(call, **arguments):
    with pytest.raises(ClientError) as raised:
        call(**arguments)
    return raised.value.response.get("errorCode") or raised.value.response["Error"]["Code"]


def test_each_applied_write_gets_a_record(streamed, clock):
    stream = streamed()
    stream.alter("WITH CUSTOM_PROPERTIES = {'ttl': {'status': 'enabled'}}")
    for cql in (
        "BEGIN BATCH INSERT INTO $t (k, c) VALUES (1, 1); INSERT INTO $t (k, c) VALUES (1, 2); APPLY BATCH",
        "INSERT INTO $t (k, c) VALUES (1, 1) IF NOT EXISTS",
        "UPDATE $t SET v = 1 WHERE k = 1 AND c = 2 IF EXISTS",
        "UPDATE $t SET s = 1 WHERE k = 1",
        "DELETE FROM $t WHERE k = 1 AND c > 1",
        "DELETE FROM $t WHERE k = 1",
        'INSERT INTO $t JSON \'{"k": 2, "c": 3}\' USING TTL 100',
        "INSERT INTO $t (k, c) VALUES (3, blobAsInt(0x00000001))",
    ):
        stream.run(cql)
    with pytest.raises(InvalidRequest):
        stream.run("INSERT INTO $t (k, unknown) VALUES (9, 9)")
    clock.advance(101)
    found = [
        (each["origin"], *(int(key["intT"]) for key in (each["partitionKeys"] | each["clusteringKeys"]).values()))
        for each in stream.records()
    ]
    keys = [(1, 1), (1, 2), (1, 2), (1,), (1, 2), (1,), (1, 1), (2, 3), (3,)]
    assert found == [*(("USER", *key) for key in keys), ("TTL", 2, 3)]


def test_keys_have_the_forms_of_the_reference(streamed, clock):
    stream = streamed(
        "a date, b timestamp, c blob, d frozen<map<text, boolean>>, e uuid, PRIMARY KEY ((a, b), c, d, e)"
    )
    insert = stream.rehearsal.session.prepare(f"INSERT INTO {stream.table} (a, b, c, d, e) VALUES (?, ?, ?, ?, ?)")
    stream.rehearsal.session.execute(insert, ["1969-12-30", 1500, b"\xff", {"x": True}, id := uuid.uuid4()])
    clock.advance(1)
    (record,) = stream.records()
    assert record["partitionKeys"] == {"a": {"dateT": "-2"}, "b": {"timestampT": "1500"}}
    assert record["clusteringKeys"] == {
        "c": {"blobT": b"\xff"},
        "d": {"mapT": [{"key": {"textT": "x"}, "value": {"boolT": True}}]},
        "e": {"uuidT": str(id)},
    }


def test_shards_close_and_pages_can_be_empty(streamed, clock):
    stream = streamed(shard_records=6)
    for k in range(40):
        stream.run(f"INSERT INTO $t (k, c) VALUES ({k}, 0)")
    clock.advance(1)
    shards = stream.shards(PaginationConfig={"PageSize": 2})
    closed = {each["shardId"] for each in shards if "endingSequenceNumber" in each["sequenceNumberRange"]}
    assert closed == {parent for each in shards for parent in each["parentShardIds"]}
    assert {len(each["parentShardIds"]) for each in shards} == {0, 1, 2, 3}
    children = stream.shards(shardFilter={"type": "CHILD_SHARDS", "shardId": shards[0]["shardId"]})
    assert children == shards[2:4]

    pages = {each["shardId"]: list(stream.pages(each, size=1)) for each in shards}
    assert {id for id, read in pages.items() if "nextShardIterator" not in read[-1]} == closed
    every = [page for read in pages.values() for page in read]
    assert {each["iteratorDescription"]["iteratorPosition"] for each in every if not each["changeRecords"]} == {
        "AT_TIP",
        "BEHIND_TIP",
    }
    keys = [int(each["partitionKeys"]["k"]["intT"]) for page in every for each in page["changeRecords"]]
    assert sorted(keys) == list(range(40))


def test_refusals_expiry_and_trimming(streamed, clock):
    stream = streamed()
    api = stream.api
    stream.run("INSERT INTO $t (k, c) VALUES (1, 1)")
    clock.advance(1)
    shard = next(each for each in stream.shards() if next(stream.pages(each))["changeRecords"])
    number = stream.records()[0]["sequenceNumber"]
    clock.advance(1)
    starts = {"AT_SEQUENCE_NUMBER": 1, "AFTER_SEQUENCE_NUMBER": 0, "LATEST": 0}
    for kind, count in starts.items():
        iterator = stream.iterator(shard, kind, sequenceNumber=number)
        assert len(api.get_records(shardIterator=iterator)["changeRecords"]) == count
    for _ in range(10 - len(starts)):
        api.get_records(shardIterator=iterator)
    assert refusal(api.get_records, shardIterator=iterator) == "ThrottlingException"
    assert refusal(api.get_records, shardIterator=iterator, maxResults=1001) == "InvalidFormat"
    assert refusal(api.get_records, shardIterator="made up") == "InvalidFormat"
    assert refusal(stream.iterator, shard=shard, kind="NEWEST") == "InvalidFormat"
    assert refusal(api.get_stream, streamArn=stream.arn + "0") == "ResourceNotFoundException"
    stranger = client(stream.rehearsal, aws_access_key_id="testing", aws_secret_access_key="another")
    assert refusal(stranger.list_streams) == "AccessDeniedException"

    stream.rehearsal.advance_clock(901)
    assert refusal(api.get_records, shardIterator=iterator) == "ExpiredIterator"
    stream.rehearsal.advance_clock(86_400)
    assert (
        refusal(stream.iterator, shard=shard, kind="AT_SEQUENCE_NUMBER", sequenceNumber=number) == "TrimmedDataAccess"
    )
    clock.advance(1)
    assert stream.records() == []

    first = stream.arn
    stream.alter("WITH cdc = false")
    stream.alter(KEYS_ONLY)
    keyspace, table = stream.table.split(".")
    listed = api.list_streams(keyspaceName=keyspace, tableName=table)["streams"]
    statuses = {each["streamArn"]: api.get_stream(streamArn=each["streamArn"])["streamStatus"] for each in listed}
    assert statuses == {first: "DISABLED", stream.arn: "ENABLED"}
