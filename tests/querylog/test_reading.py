import gzip
import random
import struct
import uuid
from contextlib import suppress

import pytest
from cassandra import ConsistencyLevel
from cassandra.query import UNSET_VALUE

from migrate.cql.cells import Cells
from migrate.cql.parser import parse_type
from migrate.errors import InputError
from migrate.querylog import literals, records
from migrate.querylog.literals import split_literals, typed
from migrate.querylog.log import QueryLog
from migrate.querylog.requests import BATCH_KINDS, text_of
from migrate.querylog.statements import StatementCache
from tests.fuzz.query_log import damaged, decoded
from tests.querylog import application
from tests.querylog.writer import START_MS, record, recorded, write_log
from tests.support.nodes import driver_session


def read(*paths, **options):
    log = QueryLog(paths, **options)
    return [request for _, block in log.blocks() for request in decoded(block)], log


def test_every_request_that_a_real_node_logged_decodes_to_what_the_driver_sent(source, keyspace):
    with driver_session(source) as session:
        session.set_keyspace(keyspace)
        for table in application.TABLES:
            session.execute(table)
        sender, sent = application.Sender(session, keyspace), []
        for request in application.requests():
            bound = [
                (text, sender.statement(text, values).values if values else []) for text, values in request.members
            ]
            members = [(text, [b"" if each is UNSET_VALUE else each for each in values]) for text, values in bound]
            kind = BATCH_KINDS.index(request.batch.lower()) if request.batch else -1
            sent.append((ConsistencyLevel.name_to_value[request.level], kind, application.KEYSPACE, members))
    for version in ("4.1", "5.0"):
        for block_bytes in (1_000, 2**24):
            requests, log = read(application.LOGS / f"{version}.cq4.gz", largest_block=block_bytes)
            ours = [each[1:] for each in requests if "FROM system" not in each[-1][0][0]]
            assert ours == sent
            assert not log.unread


def test_random_requests_survive_the_round_trip_with_or_without_padding(tmp_path):
    draw, sent = random.Random(1), []

    def member():
        values = [draw.choice([None, b"", draw.randbytes(draw.randrange(600))]) for _ in range(draw.randrange(5))]
        return "é" * draw.randrange(200), values

    for step in range(300):
        kind = draw.randrange(-1, 3)
        members = [member() for _ in range(1 if kind < 0 else draw.randrange(4))]
        sent.append((START_MS - START_MS % 2**17 + step * 2**15, 6, kind, draw.choice(["", "ks"]), members))
    entries = [
        record(time, *members, batch=BATCH_KINDS[kind].upper() if kind >= 0 else None, keyspace=keyspace or None)
        for time, _, kind, keyspace, members in sent
    ]
    unpadded = [each[: 4 + struct.unpack_from("<I", each)[0]] for each in entries]
    for written in (entries, unpadded):
        requests, log = read(write_log(tmp_path / "a.cq4", written), largest_block=777)
        assert requests == sent
        assert not log.unread


def test_a_cut_damaged_or_growing_file_gives_what_can_be_read_and_names_the_rest(tmp_path):
    entries = [record(START_MS + step, (f"SELECT * FROM t WHERE k = {step:04}", ())) for step in range(100)]
    whole, size = write_log(tmp_path / "a.cq4", entries).read_bytes(), len(entries[0])
    middle = 200 + 50 * size

    def outcome(content):
        (tmp_path / "a.cq4").write_bytes(content)
        requests, log = read(tmp_path, largest_block=4_096)
        return len(requests), [(each.offset, each.is_harmless) for each in log.unread]

    assert outcome(whole[: middle + 30]) == (50, [(middle, False)])
    assert outcome(whole[:middle]) == (50, [(middle, False)])
    assert outcome(whole[:middle] + bytes(50 * size)) == (50, [(middle, False)])
    assert outcome(whole[:middle] + bytes(2 * size) + whole[middle + 2 * size :]) == (98, [(middle, False)])
    assert outcome(whole[:middle] + b"\xff\xff\xff\x01" + whole[middle + 4 :]) == (99, [(middle, False)])
    assert outcome(b"x" * 200 + whole[200:]) == (100, [(0, False)])
    assert outcome(whole[:-64] + b"\0\0\0\x80" + entries[0][4:50] + bytes(500)) == (100, [(0, True)])
    assert outcome(whole[:-64] + b"\0\0\0\xc0" + bytes(500)) == (100, [])  # the mark of a file that was rolled
    count, unread = outcome(gzip.compress(whole)[:-200])
    assert 0 < count < 100 and [harmless for _, harmless in unread] == [False]


def test_damage_of_any_kind_ends_in_requests_or_in_a_clear_error(tmp_path):
    seed = recorded("4.1")[:100_000]
    for number in range(150):
        (tmp_path / "a.cq4").write_bytes(damaged(seed, number))
        try:
            requests, log = read(tmp_path)
        except InputError as error:
            assert "a.cq4" in str(error)
        else:
            assert requests and log.unread  # the seed itself is cut short


@pytest.mark.parametrize("content", [b"", b"SELECT * FROM t;\n" * 99, b"\x1f\x8b\x08junk"])
def test_a_file_that_is_no_log_is_refused_with_the_way_to_make_one(tmp_path, content):
    (tmp_path / "notes.txt").write_bytes(content)
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match="enablefullquerylog"):
            QueryLog([path])


def test_the_files_of_several_nodes_are_read_in_the_order_of_time_and_each_only_once(tmp_path):
    for node in range(3):
        for hour in range(2):
            times = range(START_MS + hour * 1000, START_MS + hour * 1000 + 1000, 10)
            write_log(tmp_path / f"node{node}" / f"{hour}.cq4", (record(each, (f"USE a{node}", ())) for each in times))
    log = QueryLog([tmp_path, tmp_path / "node0" / "0.cq4"], largest_block=2_000)
    blocks = list(log.blocks())
    assert sum(len(block) for _, block in blocks) == 600
    assert [time for time, _ in blocks] == sorted(time for time, _ in blocks)
    assert all(block.times.min() >= time for time, block in blocks)
    assert log.nodes == 3


def test_of_the_copies_of_one_file_only_the_longest_is_read(tmp_path):
    entries = [record(START_MS + step, (f"SELECT * FROM t WHERE k = {step}", ())) for step in range(100)]
    write_log(tmp_path / "earlier" / "a.cq4", entries[:60])
    whole = write_log(tmp_path / "later" / "a.cq4", entries)
    whole.with_suffix(".cq4.gz").write_bytes(gzip.compress(whole.read_bytes()))
    requests, log = read(tmp_path)
    assert (len(requests), log.nodes, [each.is_harmless for each in log.unread]) == (100, 1, [True, True])


def test_logs_that_were_joined_into_one_file_are_not_taken_for_one(tmp_path):
    (tmp_path / "all.cq4").write_bytes(recorded("4.1") + bytes(3 * 2**20) + recorded("5.0"))
    (unread,) = read(tmp_path, largest_block=2**20)[1].unread
    assert "holds several logs" in unread.reason and not unread.is_harmless


@pytest.mark.parametrize(
    ("literal", "type", "value"),
    [
        ("'it''s -- ?'", "text", b"it's -- ?"),
        ("$$a'$b$$", "text", b"a'$b"),
        ("''", "text", b""),
        ("-5", "int", struct.pack(">i", -5)),
        ("9223372036854775807", "bigint", struct.pack(">q", 2**63 - 1)),
        ("1.5E-3", "double", struct.pack(">d", 0.0015)),
        ("7", "float", struct.pack(">f", 7)),
        ("0xCAfe01", "blob", b"\xca\xfe\x01"),
        ("TRUE", "boolean", b"\x01"),
        ("Null", "int", None),
        ("abcdef01-2345-4789-ABCD-ef0123456789", "uuid", uuid.UUID("abcdef01-2345-4789-abcd-ef0123456789").bytes),
        ("'10.0.0.1'", "inet", bytes([10, 0, 0, 1])),
    ],
)
def test_a_literal_leaves_the_text_and_becomes_its_value(literal, type, value):
    texts = Cells.of([f'UPDATE t1 /* 3 */ SET "a 1" = {literal} WHERE nullable = x1'.encode()])
    templates, values = split_literals(texts)
    assert text_of(templates.value(0)) == 'UPDATE t1   SET "a 1" = ? WHERE nullable = x1'
    assert typed(values.fields(1)[:, 0], parse_type(type)).tolist() == [value]


def test_statements_that_differ_only_in_values_have_one_shape_that_shows_none(tmp_path):
    texts = [
        "SELECT a FROM t WHERE k IN (1, 2) AND c = 'secret'",
        "SELECT a FROM t WHERE k IN (3) AND c = $$secret$$ // secret\n",
        f"SELECT a FROM t WHERE k IN {tuple(range(400))} AND c = 'secret'",
        "BEGIN BATCH UPDATE t SET s = {'secret'} WHERE k = 1; UPDATE t SET s = {'a', 'b'} WHERE k = 2; APPLY BATCH;",
        "CREATE ROLE secret WITH PASSWORD = 'secret'",
        "FROBNICATE secret",
    ]
    log = QueryLog([write_log(tmp_path / "a.cq4", (record(START_MS, (text, ())) for text in texts))])
    cache = StatementCache(lambda statement: statement.shape)
    assert {each.plan for _, block in log.blocks() for each in cache.split(block)} == {
        "SELECT a FROM t WHERE k IN (...) AND c = ?",
        "LOGGED BATCH of UPDATE t SET s = {...} WHERE k = ?",
        "CREATE",
        "FROBNICATE ...",
    }


def test_the_machine_code_stays_inside_its_arrays(monkeypatch):
    """Machine code checks no bounds. Run as Python, the same functions raise IndexError if they pass one."""
    monkeypatch.setattr(records, "decode_records", records.decode_records.__wrapped__)
    monkeypatch.setattr(literals, "mask_literals", literals.mask_literals.__wrapped__)
    batch = record(START_MS, ("DELETE FROM t WHERE k = -1.5e3", [None, b"ab"]), ("x", ()), batch="LOGGED")
    seed = record(START_MS, ("SELECT 'a''b', 0xab, $$c$$ /* d */", [b"abc", None])) + batch
    draw, pieces = random.Random(0), ["'", "$$", "0x", "1", "a", "-", "--", "/*", '"', "(", "null", "e", ".", " "]
    for number in range(300):
        with suppress(OverflowError):  # a damaged number, which machine code lets wrap
            block = records.RecordDecoder(-1).decode(damaged(seed, number)[:2_000], final=True)
            assert len(list(decoded(block))) == len(block)
        text = "".join(draw.choices(pieces, k=draw.randrange(8))).encode()
        templates, values = split_literals(Cells.of([text]))
        assert templates.lengths[0] <= len(text) and values.lengths[0] <= 13 * len(text)
