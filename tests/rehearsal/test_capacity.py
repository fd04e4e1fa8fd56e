import pytest
from cassandra import ConsistencyLevel, InvalidRequest, ReadTimeout, WriteTimeout
from cassandra.query import UNSET_VALUE, BatchStatement, BatchType, SimpleStatement

from migrate.rehearsal.metering.buckets import RateBucket
from migrate.rehearsal.metering.capacity import WriteTimeline
from migrate.wire import frames
from migrate.wire.messages import ErrorCode
from tests.rehearsal.helpers import change, numbered, pipeline


def cost(rehearsal, statement, values=None, units="write_units"):
    before = rehearsal.stats()[units]
    rehearsal.session.execute(statement, values)
    return rehearsal.stats()[units] - before


def test_writes_cost_what_the_guide_says(rehearse, create):
    rehearsal, table = rehearse(), create("k int PRIMARY KEY, v text")
    insert = rehearsal.session.prepare(f"INSERT INTO {table} (k, v) VALUES (?, ?)")
    assert [cost(rehearsal, insert, [1, "x" * size]) for size in (1015, 1016)] == [1, 2]
    assert [cost(rehearsal, f"UPDATE {table} SET v = %s WHERE k = 1", ["x" * size]) for size in (1015, 1016)] == [1, 2]
    assert cost(rehearsal, f"DELETE FROM {table} WHERE k = 1") == 1
    for kind, units in ((BatchType.UNLOGGED, 3), (BatchType.LOGGED, 6)):
        batch = BatchStatement(kind, consistency_level=ConsistencyLevel.LOCAL_QUORUM)
        batch.add_all([insert] * 3, [(k, "x" * 1015) for k in (1, 2, 3)])
        assert cost(rehearsal, batch) == units


def test_statics_cost_double_beside_a_row(rehearse, create):
    rehearsal, table = rehearse(), create("k int, c int, s blob STATIC, v blob, PRIMARY KEY (k, c)")
    both = rehearsal.session.prepare(f"INSERT INTO {table} (k, c, s, v) VALUES (1, 1, ?, ?)")
    assert cost(rehearsal, both, [bytes(1536), bytes(26112)]) == 56
    assert cost(rehearsal, both, [UNSET_VALUE, bytes(26112)]) == 26
    assert cost(rehearsal, f"INSERT INTO {table} (k, s) VALUES (1, %s)", [bytes(1536)]) == 2


def test_expiring_cells_and_collections_carry_their_overhead(rehearse, create):
    rehearsal = rehearse()
    table = create("k int PRIMARY KEY, s set<text>, m map<int, text>", "WITH default_time_to_live = 60")
    insert = rehearsal.session.prepare(f"INSERT INTO {table} (k, s) VALUES (1, ?) USING TTL ?")
    words = {f"w{n:03}" for n in range(100)}  # 512 bytes with the key, and 1,735 once they expire
    assert [cost(rehearsal, insert, [words, ttl]) for ttl in (0, 5, UNSET_VALUE)] == [2, 2, 2]  # 0 is billed too
    lasting = create("k int PRIMARY KEY, s set<text>")
    assert cost(rehearsal, f"INSERT INTO {lasting} (k, s) VALUES (1, %s)", [words]) == 1
    assert cost(rehearsal, f"UPDATE {table} SET s = s + %s WHERE k = 1", [words]) == 2
    assert cost(rehearsal, f"UPDATE {table} SET m[1] = %s, m[2] = %s WHERE k = 1", ["x" * 1100] * 2) == 3


def test_a_write_that_the_backend_refuses_is_free(rehearse, plain):
    rehearsal = rehearse()
    with pytest.raises(InvalidRequest):
        rehearsal.session.execute(f"INSERT INTO {plain} (k, c) VALUES (1, 'text')")
    assert rehearsal.stats()["write_units"] == 0


def test_reads_cost_by_the_whole_rows_examined(rehearse, create):
    rehearsal, table = rehearse(), create("k int PRIMARY KEY, v blob")
    for k, size in ((1, 4087), (2, 4088), (3, 1)):
        rehearsal.session.execute(f"INSERT INTO {table} (k, v) VALUES (%s, %s)", [k, bytes(size)])
    select = rehearsal.session.prepare(f"SELECT * FROM {table} WHERE k = ?")
    assert [cost(rehearsal, select, [k], "read_units") for k in (1, 2, 4)] == [1, 2, 1]
    cheap = SimpleStatement(f"SELECT * FROM {table} WHERE k = 1", consistency_level=ConsistencyLevel.LOCAL_ONE)
    assert cost(rehearsal, cheap, units="read_units") == 0.5
    assert cost(rehearsal, f"SELECT token(k), k, v, TTL(v) FROM {table}", units="read_units") == 3
    assert cost(rehearsal, f"SELECT k FROM {table} WHERE k = 2", units="read_units") == 2
    assert cost(rehearsal, f"SELECT k FROM {table} WHERE v = 0x01 ALLOW FILTERING", units="read_units") == 3
    assert cost(rehearsal, f"SELECT k FROM {table} WHERE k IN (1, 2, 3, 4)", units="read_units") == 5


@pytest.mark.parametrize("rate", [3, 50, 1000])
def test_a_full_bucket_holds_its_whole_rate_whatever_the_clock_reads(rate):
    for now in (1.7**power for power in range(28)):
        bucket, taken = RateBucket(), 0
        while bucket.has_room(1, rate, now):
            bucket.take(1, rate, now)
            taken += 1
        assert taken == rate, now


@pytest.mark.parametrize(
    ("cause", "option"),
    [("table", "table_write_units"), ("partition", "partition_write_units"), ("connection", "connection_requests")],
)
def test_each_limit_throttles_and_a_throttled_write_is_not_applied(rehearse, plain, target, clock, cause, option):
    rehearsal = rehearse(clock=clock, **{option: 50})
    rows = (
        [(frames.integer(1), frames.integer(c), b"") for c in range(2000)] if cause == "partition" else numbered(2000)
    )
    codes = pipeline(rehearsal.url, f"INSERT INTO {plain} (k, c, v) VALUES (?, ?, ?)", rows)
    accepted, stats = codes.count(None), rehearsal.stats()
    assert accepted == 50
    assert set(codes) == {None, ErrorCode.WRITE_TIMEOUT}
    assert stats["throttles"] == stats["throttles_by_cause"][cause] == 2000 - accepted
    assert target.session.execute(f"SELECT count(*) FROM {plain}").one()[0] == accepted
    assert stats["tables"][plain]["write_units"] == sum(stats["timeline"]["accepted"]) == accepted
    assert sum(stats["timeline"]["offered"]) == 2000
    clock.advance(0.5)
    codes = pipeline(rehearsal.url, f"INSERT INTO {plain} (k, c, v) VALUES (?, ?, ?)", rows[:100])
    assert codes.count(None) == (50 if cause == "connection" else 25)  # a new connection starts with a full bucket


def test_provisioned_capacity_admits_a_large_row_by_debt(rehearse, plain):
    rehearsal = rehearse()
    session = rehearsal.session
    mode = "{'throughput_mode': 'PROVISIONED', 'read_capacity_units': 1, 'write_capacity_units': 1}"
    change(session, *plain.split("."), f"ALTER TABLE {plain} WITH CUSTOM_PROPERTIES = {{'capacity_mode': {mode}}}")
    insert, select = f"INSERT INTO {plain} (k, c, v) VALUES (1, 1, %s)", f"SELECT * FROM {plain}"
    session.execute(insert, [bytes(500_000)])
    with pytest.raises(WriteTimeout) as throttled:
        session.execute(insert, [b""])
    assert (throttled.value.received_responses, throttled.value.required_responses) == (0, 2)
    session.execute(select)
    with pytest.raises(ReadTimeout):
        session.execute(select)
    rehearsal.set_capacity(write_units=0, read_units=0)
    session.execute(insert, [b""])
    assert session.execute(select).one().v == b""


def test_discard_meters_without_storing(rehearse, plain, target):
    rehearsal = rehearse(discard=True)
    assert not any(pipeline(rehearsal.url, f"INSERT INTO {plain} (k, c, v) VALUES (?, ?, ?)", numbered(300, 2000)))
    assert rehearsal.session.execute(f"INSERT INTO {plain} (k, c) VALUES (1, 1) IF NOT EXISTS").was_applied
    assert rehearsal.stats()["write_units"] == 601
    assert not target.session.execute(f"SELECT * FROM {plain}").current_rows


def test_a_bucket_holds_one_second_and_repays_debt():
    bucket = RateBucket()

    def admitted(units, now):
        if room := bucket.has_room(units, 8, now):
            bucket.take(units, 8, now)
        return room

    assert sum(admitted(1, 100) for _ in range(20)) == 8
    assert sum(admitted(1, 100.5) for _ in range(20)) == 4
    assert [admitted(24, 200), admitted(1, 202), admitted(1, 202.25)] == [True, False, True]


def test_the_timeline_fills_gaps_and_keeps_the_last_hour(clock):
    timeline = WriteTimeline()
    for now in (10, 10.05, 10.35):
        timeline.slot(now)[0] += 1
    assert timeline.to_json(clock)["offered"] == [2, 0, 0, 1]
    timeline.slot(1e6)
    assert len(timeline.to_json(clock)["offered"]) == 36_000
