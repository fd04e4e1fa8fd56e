"""`sample` on real nodes. Expected sizes are worked by hand from AWS's formulas, and units come from real copies."""

import random
import signal
import stat
import time
from collections import Counter
from decimal import Decimal

import duckdb
import pyarrow.parquet as pq
import pytest

from migrate.assess.sampling.table_sample import BusyPartition, Estimate
from migrate.config.playbook import load_playbook
from migrate.keyspaces.usage import OversizeCause
from migrate.rehearsal.local.bulk import write_rows
from migrate.state.journal import open_journal
from migrate.steps.context import Migration
from migrate.steps.sample import sample
from tests.support.long import long

WIDE = "k int, c int, v blob, PRIMARY KEY (k, c)"
PICKY = """
from migrate.plan.transform import Transform

class Picky(Transform):
    def schema_for(self, table):
        return table

    def apply(self, batch, table):
        if 3 in batch.column("k").integers():
            raise ValueError("not three")
        return batch
"""


def create(node, keyspace, **tables):
    for name, definition in tables.items():
        node.session.execute(f"CREATE TABLE {keyspace}.{name} ({definition})")


def fill(node, table, widths, size=lambda k, c: 10):
    rows = ((k.to_bytes(4), c.to_bytes(4), bytes(size(k, c))) for k, width in enumerate(widths) for c in range(width))
    write_rows((node.host, node.port), f"INSERT INTO {table} (k, c, v) VALUES (?, ?, ?)", rows)


@pytest.fixture
def take(source, keyspace_name, tmp_path):
    """Runs the step, and returns each table's sample by the table's name."""

    def run(rows=10_000, full=False, node=source, **playbook):
        with Migration(load_playbook(None, source=node.url, keyspace=keyspace_name, **playbook), tmp_path) as migration:
            result = sample(migration, rows, full)
        assert not result.errors
        return {each.name.partition(".")[2]: each for each in result.tables}

    return run


@pytest.fixture
def metered(cli, rehearse, source, keyspace):
    """Copies the keyspace, and returns the write units that the rehearsal target charged for each table."""

    def run():
        target = rehearse(table_write_units=0, partition_write_units=0, connection_requests=0)
        for command in ("create", "copy"):
            result = cli(command, "--source", source.url, "--target", target.url, "--keyspace", keyspace)
            assert result.code in (0, 1), result.stderr
        return {name.partition(".")[2]: usage["write_units"] for name, usage in target.stats()["tables"].items()}

    return run


def by_key(file):
    return {row["primary_key"]: row for row in pq.read_table(file).to_pylist()}


def test_a_small_table_is_measured_whole_and_no_value_is_kept(cli, source, keyspace):
    create(source, keyspace, t="k int PRIMARY KEY, v text", empty="k int PRIMARY KEY")
    for key, size in ((1, 1015), (2, 1016), (3, 1_048_467), (4, 1_048_468)):
        source.session.execute(f"INSERT INTO {keyspace}.t (k, v) VALUES (%s, %s)", [key, "hush".ljust(size, "x")])

    with open_journal(cli.folder / "migration", keyspace):  # as a copy holds it
        result = cli("sample", "--source", source.url, "--keyspace", keyspace, "--json")

    empty, table = result.json["tables"]
    file = cli.folder / "migration" / "samples" / f"{keyspace}.t.parquet"
    assert result.code == 1
    assert (table["name"], table["rows_sampled"], table["oversized"]) == (f"{keyspace}.t", 4, 1)
    assert (table["file"], table["exact"], table["notes"]) == (str(file), True, [])
    assert table["backfill_write_units"] == dict.fromkeys(["value", "low", "high"], 1 + 2 + 1024)
    assert table["stored_bytes"]["value"] == 1124 + 1125 + 1_048_576
    assert table["savings"]["rows_near_boundary"] == 1
    assert (empty["rows_sampled"], empty["row_bytes"], len(pq.read_table(empty["file"]))) == (0, None, 0)
    query = "SELECT primary_key, row_bytes, write_units, read_units, oversized FROM read_parquet(?) ORDER BY 1"
    assert duckdb.execute(query, [str(file)]).fetchall() == [
        ("k = 1", 1024, 1, 1, False),
        ("k = 2", 1025, 2, 1, False),
        ("k = 3", 1_048_476, 1024, 256, False),
        ("k = 4", 1_048_477, 1024, 256, True),
    ]
    assert "hush" not in str(by_key(file)) + result.stdout
    assert pq.read_schema(file).metadata[b"keyspaces_migrate.version"] == b"2"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert sorted(path.name for path in file.parent.iterdir()) == [f"{keyspace}.empty.parquet", file.name]

    shown = cli("sample", "--source", source.url, "--keyspace", keyspace).stdout
    assert "k = 4: oversized row: 1,048,577 bytes, and the limit is 1,048,576" in shown


def test_whole_tables_cost_exactly_what_a_copy_is_charged(source, keyspace, take, metered):
    columns = [f"c{number}" for number in range(400)]
    create(
        source,
        keyspace,
        statics="k int, c int, s blob STATIC, v blob, PRIMARY KEY (k, c)",
        ttls="k int PRIMARY KEY, a blob, b blob, l list<int>",
        many=f"k int PRIMARY KEY, {', '.join(f'{name} bigint' for name in columns)}",
        counters="k int PRIMARY KEY, n counter",
    )
    run = source.session.execute
    fill(source, f"{keyspace}.statics", [300, 2, 1])
    for key in (0, 1, 7):
        run(f"UPDATE {keyspace}.statics SET s = %s WHERE k = %s", [bytes(1500), key])
    for key, size in enumerate((10, 3000)):
        run(f"INSERT INTO {keyspace}.ttls (k, a, l) VALUES (%s, %s, [1])", [key, bytes(size)])
        run(f"UPDATE {keyspace}.ttls USING TTL 9000 SET b = %s, l = l + [2] WHERE k = %s", [bytes(size), key])
    run(f"INSERT INTO {keyspace}.many (k, {', '.join(columns)}) VALUES (1{', 123456789' * 400})")
    run(f"UPDATE {keyspace}.counters SET n = n + 5 WHERE k = 1")

    samples = take()

    assert {name: each.backfill_write_units.value for name, each in samples.items()} == metered()
    statics = samples["statics"]
    assert (statics.rows, statics.partitions) == (Estimate.exactly(304), Estimate.exactly(4))
    assert (statics.static_bytes.max, statics.largest_partitions[0].rows) == (4 + 3 + 1500 + 104, 300)
    assert by_key(statics.file)["k = 7"]["row_bytes"] is None
    assert (samples["ttls"].expiring, samples["ttls"].ttl_without_default) == (2, True)
    assert "charges each of them as the whole row" in samples["ttls"].notes[0]
    assert by_key(samples["many"].file)["k = 1"]["statements"] == 3


@pytest.mark.timeout(600)
@pytest.mark.parametrize("even_widths", [(100,), long((1, 10, 100, 1000))], ids=["one width", "every width"])
def test_ten_thousand_rows_estimate_a_copy(source, keyspace, take, metered, even_widths):
    sizes = random.Random(1)
    shapes = {f"even{width}": [width] * (130_000 // width) for width in even_widths}
    shapes["skewed"] = [max(20_000 // rank, 1) for rank in range(1, 5000)]

    def seed(name, widths):
        """Returns the write units of a copy: two for a large row, and one for a small row or a static."""
        large = [sizes.random() < 0.05 + c / 5000 % 0.2 for width in widths for c in range(width)]
        statics, each = [(key.to_bytes(4), key.to_bytes(4)) for key in range(0, len(widths), 5)], iter(large)
        create(source, keyspace, **{name: "k int, c int, v blob, s int STATIC, PRIMARY KEY (k, c)"})
        fill(source, f"{keyspace}.{name}", widths, lambda k, c: 1100 if next(each) else 10)
        write_rows((source.host, source.port), f"INSERT INTO {keyspace}.{name} (k, s) VALUES (?, ?)", statics)
        return len(large) + sum(large) + len(statics)

    # The sum is checked against the meter on a small table, which spares a copy of the large ones.
    assert {"small": seed("small", [1000, 100, 10] + [1] * 500)} == metered()
    sizes.seed(1)
    truth = {name: seed(name, widths) for name, widths in shapes.items()}
    samples = take()

    for name, widths in shapes.items():
        found, units = samples[name], samples[name].backfill_write_units
        assert (found.rows_sampled, len(pq.read_table(found.file)), found.exact) == (10_000, 10_000, False)
        for estimate, actual in ((units, truth[name]), (found.rows, sum(widths)), (found.partitions, len(widths))):
            # One narrow interval in twenty misses, so their coverage is tested over many seeds, and not here.
            if name == "skewed":
                assert estimate.low <= actual <= estimate.high
            else:
                assert estimate.value == pytest.approx(actual, rel=0.03)
        assert "A sample can miss" in found.notes[0]


@pytest.mark.parametrize("name", ["source", "source41", "source311"])
def test_a_sample_spans_the_ring_and_full_misses_nothing(request, name, keyspace_name, take):
    node = request.getfixturevalue(name)
    node.create_keyspace(keyspace_name)
    create(node, keyspace_name, t=f"m map<int, int>, f frozen<list<int>>, s int STATIC, {WIDE}")
    fill(node, f"{keyspace_name}.t", [5] * 3000)
    node.session.execute(f"INSERT INTO {keyspace_name}.t (k, c, v) VALUES (77, 3, %s)", [bytes(2**20)])

    some = take(rows=200, node=node)["t"]
    tokens = dict(node.session.execute(f"SELECT DISTINCT k, token(k) FROM {keyspace_name}.t"))
    low, high = min(tokens.values()), max(tokens.values())
    quarters = Counter(4 * (tokens[int(key.split()[2])] - low) // (high - low + 1) for key in by_key(some.file))
    assert some.rows_sampled == 200
    assert min(quarters[quarter] for quarter in range(4)) > 20
    assert some.rows.low <= 15_000 <= some.rows.high < 18_000

    every = take(full=True, node=node)["t"]
    assert (every.rows, every.partitions) == (Estimate.exactly(15_000), Estimate.exactly(3000))
    assert len(by_key(every.file)) == 15_000
    assert [row.primary_key for row in every.oversized_rows] == ["k = 77 AND c = 3"]
    assert (every.backfill_write_units.value, every.largest_partitions[0].key) == (14_999, "k = 77")


def test_partitions_wider_than_the_sample(source, keyspace, take):
    create(source, keyspace, t=WIDE)
    fill(source, f"{keyspace}.t", [4000], lambda k, c: 10 if c < 2000 else 1500)

    counted, cut = take(rows=200)["t"], take(rows=10)["t"]

    assert counted.rows == Estimate.exactly(4000)
    assert counted.backfill_write_units.value == pytest.approx(6000, rel=0.1)  # its first rows would say 4,000
    assert (cut.rows_sampled, cut.rows.high, cut.largest_partitions[0].whole) == (10, None, False)
    assert "too wide to count" in cut.notes[1]


def test_keys_statics_and_values_that_the_service_may_not_take(source, keyspace, take):
    create(
        source, keyspace, t="a text, b int, c text, s blob STATIC, n varint, d list<decimal>, PRIMARY KEY ((a, b), c)"
    )
    for columns, values in [
        ("a, b, c", ["x" * 2045, 1, ""]),
        ("a, b, c", ["x", 2, "y" * 851]),
        ("a, b, s", ["x", 3, bytes(2**20)]),
        ("a, b, c, n", ["x", 4, "", 10**38 + 1]),
        ("a, b, c, d", ["x", 5, "", [Decimal("0." + "1" * 39)]]),
        ("a, b, c", ["", 6, ""]),
        ("a, b, c, n, d", ["x" * 2044, 7, "y" * 850, 10**38, [Decimal("0." + "1" * 38)]]),
    ]:
        marks = ", ".join("?" * len(values))
        source.session.execute(source.session.prepare(f"INSERT INTO {keyspace}.t ({columns}) VALUES ({marks})"), values)

    found = take()["t"]

    assert sorted(row.reason.partition(":")[0] for row in found.oversized_rows) == [
        "oversized clustering key",
        "oversized partition key",
        "oversized static data",
    ]
    assert found.excess == OversizeCause(("a", "c"), ("s",), 65_536, fit_compressed=True)
    assert [row.reason for row in found.rejected_rows] == ["n holds a varint outside the service's range of ±10^38"]
    assert sorted(row.reason for row in found.doubtful_rows) == [
        "a is empty, and is part of the partition key",
        "d holds a decimal of more than 38 digits",
        "the clustering key is past its limit if metadata counts",
    ]


def test_rows_that_a_transform_fails_on_or_leaves_out_are_counted_apart(source, keyspace, take, tmp_path):
    create(source, keyspace, t="k int PRIMARY KEY, v text")
    for key in range(6):
        source.session.execute(f"INSERT INTO {keyspace}.t (k, v) VALUES ({key}, 'a')")
    (tmp_path / "picky.py").write_text(PICKY)
    transforms = [{"filter": {"where": "k < 4"}}, {"python": {"file": str(tmp_path / "picky.py"), "class": "Picky"}}]

    found = take(tables={"t": {"transforms": transforms}})["t"]

    assert (found.source_rows, found.filtered, found.rejected, found.backfill_write_units.value) == (6, 2, 1, 3)
    assert [(row.primary_key, "not three" in row.reason) for row in found.rejected_rows] == [("k = 3", True)]


@pytest.mark.parametrize("options", [{"rows": 1000}, {"full": True}])
def test_hot_keys_come_from_recent_write_times(source, keyspace, take, options):
    create(source, keyspace, t=WIDE)
    start = int(time.time()) - 600
    paces = {1: (start, 600), 2: (start, 5), 3: (start - 2 * 86_400, 600)}  # hot, slow, and hot long ago
    rows = [
        (key.to_bytes(4), row.to_bytes(4), bytes(2500), (began * 10**6 + row * 10**6 // rate).to_bytes(8))
        for key, (began, rate) in paces.items()
        for row in range(1200)
    ]
    write_rows(
        (source.host, source.port), f"INSERT INTO {keyspace}.t (k, c, v) VALUES (?, ?, ?) USING TIMESTAMP ?", rows
    )

    assert take(**options)["t"].hot_keys == (BusyPartition("k = 1", 600, 1800),)


def test_savings_transforms_and_modes(source, keyspace, take):
    create(source, keyspace, t="k int PRIMARY KEY, prose text, noise blob")
    for key in range(1, 10):
        values = [key, "the same " * 350, random.Random(key).randbytes(1000)]  # 8 + 3,151 + 1,001 bytes: 5 units
        source.session.execute(f"INSERT INTO {keyspace}.t (k, prose, noise) VALUES (%s, %s, %s)", values)

    savings = take()["t"].savings
    assert (savings.by_trimming, savings.by_compressing, savings.compressible_columns) == (0.2, 0.6, ("prose",))
    dropped = take(mode="dual_writes", tables={"t": {"transforms": [{"drop": {"columns": ["prose"]}}]}})["t"]
    assert (dropped.row_bytes.max, dropped.timestamp_bytes_per_row) == (1009 + 2 * 18, 2 * 18)
    assert take(mode="age_out")["t"].backfill_write_units == Estimate.exactly(0)


def test_passing_faults_change_nothing_and_an_unread_range_is_never_a_result(cli, source, keyspace, flaky, take):
    create(source, keyspace, t=WIDE)
    fill(source, f"{keyspace}.t", [3] * 500)
    shaky = flaky(source, faults="read_timeout=0.05,empty_page=0.05,short_page=0.05")
    for options in ({"rows": 300}, {"full": True}):
        found = take(node=shaky, **options)["t"]
        assert found.rows == Estimate.exactly(1500)
    before = found.file.read_bytes()

    shaky.faults.set(None)

    def overlaps_the_bad_tokens(values):
        tokens = [int.from_bytes(each, signed=True) for each in values if len(each) == 8]
        return bool(tokens) and tokens[0] < 2**60 and tokens[-1] >= 2**59

    shaky.faults.fail_reads = overlaps_the_bad_tokens
    (cli.folder / "book.yaml").write_text(f"source: {shaky.url}\nkeyspace: {keyspace}\nretry_seconds: 0.5\n")
    for flags in (["--full"], ["--rows", 300]):
        result = cli("sample", "book.yaml", "--dir", ".", "--json", *flags)
        assert (result.code, result.json["tables"][0]["rows"]) == (3, None)
        assert f"In {keyspace}.t on the source, cannot read" in result.stderr
    assert found.file.read_bytes() == before


def test_the_limit_on_the_source_binds_and_an_interrupt_leaves_nothing(cli, source, keyspace):
    create(source, keyspace, t=WIDE)
    fill(source, f"{keyspace}.t", [1] * 5000)
    limits = "source_limits: {rows_per_second: 50}"
    (cli.folder / "book.yaml").write_text(f"source: {source.url}\nkeyspace: {keyspace}\n{limits}\n")
    samples = cli.folder / "migration" / "samples"

    running = cli.start("sample", "book.yaml")
    running.wait_until(lambda: "held by: source_limits" in running.stderr)
    running.signal(signal.SIGINT)

    result = running.wait()
    assert (result.code, list(samples.iterdir())) == (130, [])
    assert "No sample was saved" in result.stderr


@pytest.mark.parametrize("flags", [["--rows", "0"], ["--rows", "5", "--full"]])
def test_flags_that_make_no_sense(cli, source, flags):
    result = cli("sample", "--source", source.url, "--keyspace", "any", *flags)
    assert result.code == 2
    assert "--rows" in result.stderr
