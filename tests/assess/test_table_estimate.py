import pytest

from migrate.assess.costs import MonthlyCost
from migrate.assess.sampling.table_sample import BusyPartition, SizeSummary, TableSample
from migrate.assess.table_estimate import TableEstimate
from migrate.assess.traffic.rates import TableRates
from migrate.assess.usage_findings import usage_findings
from migrate.config.workload import TableWorkload
from migrate.cql.catalog import parse_schema
from migrate.errors import InputError
from migrate.keyspaces.rules import Context, check_schema
from tests.support.assessing import SHOP, assess_files, findings_of, table_of

ORDERS = {"row_bytes": 2560, "writes_per_second": 400, "reads_per_second": 3000, "local_one_share": 0.5}
TABLE = parse_schema(SHOP).keyspaces["shop"].tables["orders"]


def orders(folder, schema=SHOP, **keys):
    return assess_files(folder, schema, {"tables": {"shop.orders": ORDERS | keys}})


@pytest.mark.parametrize(
    ("keys", "writes", "reads"),
    [
        ({}, 1_200, 2_250),
        ({"row_bytes": 1_024}, 400, 2_250),
        ({"row_bytes": 1_025}, 800, 2_250),
        ({"row_bytes": 4_097, "local_one_share": 0}, 2_000, 6_000),
        ({"failed_conditional_writes_per_second": 100}, 1_500, 2_250),
        ({"logged_batch_share": 0.25}, 1_500, 2_250),
        ({"rows_per_read": 10, "local_one_share": 1}, 1_200, 10_500),
        ({"row_bytes": None}, None, None),
        ({"row_bytes": None, "writes_per_second": 0}, 0, None),
        ({"reads_per_second": None}, 1_200, None),
    ],
)
def test_units_a_second(tmp_path, keys, writes, reads):
    table = table_of(orders(tmp_path, **keys), "shop.orders")
    assert (table["write_units_per_second"], table["read_units_per_second"]) == (writes, reads)


def test_a_failed_condition_also_reads_the_row_where_rows_expire(tmp_path):
    schema = SHOP.replace("placed));", "placed)) WITH default_time_to_live = 60;")
    table = table_of(orders(tmp_path, schema, failed_conditional_writes_per_second=100), "shop.orders")
    assert table["read_units_per_second"] == 2_350


@pytest.mark.parametrize(("is_shrunk", "logged", "units"), [(False, 9, 900), (True, 9, 500), (True, 1, 100)])
def test_logged_sizes_hold_unless_a_transform_makes_the_rows_smaller(is_shrunk, logged, units):
    sample = TableSample("t", row_bytes=SizeSummary(5_000, 5_000, 5_000, 5_000, 5_000, 0, ()), write_units_per_row=5)
    workload, rates = TableWorkload(writes_per_second=100), TableRates(units_per_write=logged)
    assert TableEstimate(TABLE, workload, sample, rates=rates, is_shrunk=is_shrunk).write_units.known == units


def test_a_sample_prices_each_row_and_not_the_mean_row():
    """Nine rows of 100 bytes and one of 5,000 average 590 bytes, but 1.4 write units."""
    sample = TableSample("t", row_bytes=SizeSummary(590, 100, 100, 5_000, 5_000, 0, ()), write_units_per_row=1.4)
    assert TableEstimate(TABLE, TableWorkload(writes_per_second=100), sample).write_units.known == 140
    assert TableEstimate(TABLE, TableWorkload(writes_per_second=100, row_bytes=2_560), sample).write_units.known == 300


@pytest.mark.parametrize(("peers", "per_peer"), [(None, 4), (3, 12), (2, 18)])
def test_connections(tmp_path, peers, per_peer):
    result = assess_files(tmp_path, workload={"peak_requests_per_second": 18_000, "peers": peers})
    connections = result.to_json()["connections"]
    assert (connections["total"], connections["per_peer"]) == (36, per_peer)
    assert connections["per_peer_by_vpc_zones"] == {2: 18, 3: 12}


@pytest.mark.parametrize(
    ("target", "peers", "per_peer"),
    [
        ("keyspaces://us-east-2", None, 4),
        ("keyspaces://cassandra-fips.us-east-1.amazonaws.com:9142", None, 12),
        ("keyspaces://vpce-0a.cassandra.us-east-2.vpce.amazonaws.com:9142", None, 18),
        ("keyspaces://vpce-0a.cassandra.us-east-2.vpce.amazonaws.com:9142", 4, 9),
    ],
)
def test_the_name_of_the_target_tells_its_peers(tmp_path, target, peers, per_peer):
    result = assess_files(tmp_path, workload={"peak_requests_per_second": 18_000, "peers": peers}, target=target)
    assert result.to_json()["connections"]["per_peer"] == per_peer


def test_a_hot_key_gets_a_bucket_count(tmp_path):
    assert not findings_of(orders(tmp_path, hottest_key_writes_per_second=333), "hot-partition")
    (finding,) = findings_of(orders(tmp_path, hottest_key_writes_per_second=600), "hot-partition")
    assert finding.object == "shop.orders"
    assert "1,800 write units" in finding.message
    assert "4 buckets" in finding.message
    assert [(each.transform, each.options["buckets"]) for each in finding.remedies] == [("shard", 4)]


def test_a_hot_row_gets_a_table_that_the_service_accepts(tmp_path):
    result = assess_files(tmp_path, workload={"tables": {"users": {"hottest_key_writes_per_second": 1_001}}})
    (finding,) = findings_of(result, "hot-partition")
    fixed = parse_schema(finding.fix)
    assert [column.name for column in fixed.tables()[0].partition_key] == ["id", "bucket"]
    assert not (check_schema(fixed) or finding.remedies)


def test_shard_divides_a_hot_key_and_multiplies_reads_that_span_rows():
    workload = TableWorkload(row_bytes=100, hottest_key_writes_per_second=3_000, reads_per_second=10, rows_per_read=20)
    (finding,) = usage_findings(TableEstimate(TABLE, workload, buckets=2), MonthlyCost(), Context())
    assert "1,500 write units a second in each of its 2 buckets" in finding.message
    spread = TableEstimate(TABLE, workload, buckets=6)
    assert not usage_findings(spread, MonthlyCost(), Context())
    assert (spread.read_units.value, TableEstimate(TABLE, workload).read_units.value) == (60, 10)


def test_a_lookup_costs_the_application_a_write_for_each_of_its_tables(tmp_path):
    view = "CREATE MATERIALIZED VIEW shop.w AS SELECT * FROM shop.orders PRIMARY KEY (body, customer, placed);"
    plain, viewed = (orders(tmp_path, schema, rows=1_000).to_json() for schema in (SHOP, SHOP + view))
    assert viewed["tables"] == plain["tables"]
    (lookup,) = viewed["lookups"]
    figures = "name", "rows", "write_units_per_second", "read_units_per_second", "backfill_write_units"
    assert [lookup[name] for name in figures] == ["shop.w", 1_000, 1_200, 0, 3_000]
    assert viewed["copy"]["at_least"]["write_units"] == 2 * plain["copy"]["at_least"]["write_units"]


def test_a_sample_names_its_hot_key():
    capacity = TableEstimate(TABLE, sample=TableSample("t", hot_keys=(BusyPartition("customer = 7", 600, 1_800),)))
    (finding,) = usage_findings(capacity, MonthlyCost(), Context())
    assert finding.rule == "hot-partition"
    assert "customer = 7" in finding.message


def test_rows_just_past_a_kilobyte_are_priced(tmp_path):
    assert not findings_of(orders(tmp_path), "kilobyte-boundary")
    (finding,) = findings_of(orders(tmp_path, row_bytes=1_060), "kilobyte-boundary")
    assert finding.message.startswith("By the workload file, its rows are at most 36 bytes")
    assert "50% ($657.00 a month" in finding.message  # 400 a second for 730 hours at $0.625 a million


def test_a_raised_quota_lifts_its_blocker(tmp_path):
    busy = {"tables": {"orders": ORDERS | {"writes_per_second": 20_000}}}
    result = assess_files(tmp_path, workload=busy)
    assert result.exit_code == 1
    assert findings_of(result, "traffic-quota")[0].fix.endswith("L-3D8ED127 --desired-value 90000")
    assert assess_files(tmp_path, workload=busy | {"quotas": {"table_write_units": 60_000}}).exit_code == 0


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ({"tables": {"shop.ordrs": {}}}, r"workload.yaml:3: there is no table shop.ordrs. Did you mean shop.orders"),
        ({"tables": {"shop.orders": {}, "orders": {}}}, r"workload.yaml:4: shop.orders is already listed"),
        ({"tables": {"orders": {"local_one_share": 50}}}, r"workload.yaml:4: .*local_one_share"),
        ({"tables": {"orders": {"writes_per_second": -1}}}, r"workload.yaml:4: .*writes_per_second"),
        ({"peak_requests_per_second": "18,000"}, r"workload.yaml:2: .*without commas"),
        ({"peak_requests_per_second": 1e300}, r"workload.yaml:2: "),
        ({"quotas": {"tabels": 5}}, r"workload.yaml:3: quotas.tabels: unknown key. Did you mean tables"),
        ({"prices": {"storage": 5}}, r"workload.yaml:3: prices.storage: unknown key"),
        ({"version": 2}, "Upgrade"),
    ],
)
def test_a_mistake_in_the_workload_is_named_and_nothing_is_written(tmp_path, workload, words):
    with pytest.raises(InputError, match=words):
        assess_files(tmp_path, workload=workload)
    assert not (tmp_path / "out").exists()
