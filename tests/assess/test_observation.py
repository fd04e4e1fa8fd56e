import pytest

from migrate.assess.traffic.observation import UNCOUNTED_WRITES, NodeCounts, RateMeter
from migrate.assess.traffic.rates import MeasuredRates, TableRates
from migrate.assess.traffic.written_keys import with_counted_reads
from migrate.cql.catalog import load_schema


@pytest.fixture
def meter(tmp_path):
    (tmp_path / "schema.cql").write_text(
        "CREATE KEYSPACE ks WITH replication = {'class': 'NetworkTopologyStrategy', 'east': 3, 'west': 2};"
        "CREATE TABLE ks.t (k int PRIMARY KEY);"
    )
    return RateMeter(load_schema([tmp_path / "schema.cql"]), nodes=5)


def counts(at, writes, reads=0, replica_reads=0, generation=1):
    views = {"local_write_latency": writes, "coordinator_read_latency": reads, "local_read_latency": replica_reads}
    return NodeCounts(at, generation, {(view, "ks.t"): count for view, count in views.items()})


def test_a_write_counts_once_however_many_replicas_take_it_and_the_peak_is_the_busiest_step(meter):
    for second, writes in enumerate([1000, 1100, 1600, 1700, 1800]):
        meter.add({node: counts(second, writes, reads=20 * second, replica_reads=35 * second) for node in "abcde"})
    rates = meter.rates(with_peaks=True)["ks.t"]
    assert (rates.writes, rates.peak_writes, rates.reads, meter.peak_requests) == (200, 500, 100, 600)
    assert rates.local_one_share == 0.25


def test_a_node_that_is_silent_or_restarts_does_not_bend_the_rates(meter):
    for second in range(4):
        restarted = (
            counts(second, 100 * (second - 2), generation=2) if second >= 2 else counts(second, 9000 + 100 * second)
        )
        meter.add({"a": restarted, "b": counts(second, 100 * second)})
    rates = meter.rates(with_peaks=True)["ks.t"]
    assert (rates.writes, rates.peak_writes) == (100, 100)


def test_the_commit_logs_give_the_writes_and_the_nodes_the_reads():
    written = MeasuredRates("commit log", 1, {"ks.t": TableRates(writes=50)})
    counted = MeasuredRates("node counts", 1, {"ks.t": TableRates(5, 7)}, notes=("Counted.", UNCOUNTED_WRITES))
    both = with_counted_reads(written, counted)
    assert (both.tables, both.notes) == ({"ks.t": TableRates(50, 7)}, ("Counted.",))
