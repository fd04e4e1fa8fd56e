import json
import math
import struct
from base64 import b64decode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.cql.catalog import parse_schema
from migrate.cql.types import CqlType
from migrate.cql.values import split_members
from migrate.feeds.api import Slice, TableChanges
from migrate.feeds.stream_keys import add_record, encodings
from migrate.rehearsal.streams.cells import tagged
from tests.support.strategies import cql_types, pack_cells, typed_values


def as_boto3_gives(value):
    return json.loads(json.dumps(value), object_hook=lambda d: {"blobT": b64decode(d["blobT"])} if "blobT" in d else d)


def is_as_a_driver_writes(value, type):
    """Text cannot tell a padded integer, a boolean of 2 or a NaN's payload. Keyspaces holds no number over 10^38."""
    if value is None or type.args:
        return value is None or all(is_as_a_driver_writes(*each) for each in split_members(value, type))
    if type.name in ("varint", "decimal") and value:
        digits = value[4 * (type.name == "decimal") :]
        return len(digits) == 1 or not -128 <= int.from_bytes(digits[:2], signed=True) < 128
    if type.name in ("float", "double") and value:
        return not math.isnan(struct.unpack(">f" if len(value) == 4 else ">d", value)[0])
    return type.name != "boolean" or value in (b"\0", b"\1")


@settings(max_examples=300)
@given(typed_values(cql_types(vectors=False)).filter(lambda pair: is_as_a_driver_writes(*reversed(pair))))
def test_a_key_of_any_type_keeps_its_bytes(typed):
    type, value = typed
    found = encodings(as_boto3_gives(tagged(value, type)), type)
    assert value in found
    assert len(found) == 1 or type.names & {"tuple", "udt"}


@pytest.mark.parametrize(
    ("type", "value", "expected"),
    [
        ("date", {"dateT": "1970-01-03"}, "80000002"),
        ("date", {"dateT": "-1"}, "7fffffff"),
        ("timestamp", {"timestampT": "1970-01-01T00:00:00.255Z"}, "00000000000000ff"),
        ("time", {"timeT": "00:01"}, "0000000df8475800"),
        ("double", {"doubleT": "1.0E10"}, "4202a05f20000000"),
        ("decimal", {"decimalT": "1.50"}, "000000020096"),
        ("text", {"varcharT": "a"}, "61"),
        ("inet", {"inetT": "0:0:0:0:0:0:0:1"}, "00" * 15 + "01"),
    ],
)
def test_other_forms_with_one_meaning(type, value, expected):
    assert encodings(value, CqlType(type)) == [bytes.fromhex(expected)]


TABLE = parse_schema(
    "CREATE TABLE a.t (k float, c frozen<tuple<int, int>>, s int STATIC, PRIMARY KEY (k, c))"
).tables()[0]
ONE, PARTITION = {"value": {"intT": "1"}}, pack_cells([struct.pack(">f", 1)])


@pytest.mark.parametrize("clustering", [{}, {"c": {"tupleT": [ONE]}}, {"c": {"SDK_UNKNOWN_MEMBER": {}}}])
def test_a_row_that_is_not_told_exactly_means_its_partition(clustering):
    changes = TableChanges()
    assert add_record(changes, TABLE, {"partitionKeys": {"k": {"floatT": "1"}}, "clusteringKeys": clustering})
    assert changes == TableChanges(statics={PARTITION}, slices={Slice(PARTITION)})


@pytest.mark.parametrize("keys", [{}, {"k": {"floatT": "NaN"}}, {"k": {"intT": "1"}}, {"k": {"floatT": "one"}}])
def test_a_partition_that_is_not_told_exactly_is_refused(keys):
    assert not add_record(TableChanges(), TABLE, {"partitionKeys": keys})


@given(
    st.sampled_from(["date", "time", "timestamp", "decimal", "float", "inet", "uuid", "int"]), st.text("019.:-+eETZ")
)
def test_any_text_gives_a_key_or_a_refusal(name, text):
    table = parse_schema(f"CREATE TABLE a.t (k {name} PRIMARY KEY)").tables()[0]
    changes = TableChanges()
    assert add_record(changes, table, {"partitionKeys": {"k": {f"{name}T": text}}}) == bool(changes.rows)
