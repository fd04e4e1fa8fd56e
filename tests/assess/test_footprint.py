import pytest

from migrate.errors import InputError
from tests.support.assessing import SHOP, assess_files, findings_of, table_of, tablestats


@pytest.mark.parametrize(
    ("files", "workload", "copies"),
    [(1, {}, 1), (3, {}, 1), (6, {}, 2), (1, {"nodes": 6}, 2), (2, {"nodes": 12}, 4), (1, {"nodes": 1}, 1)],
)
def test_size_allows_for_replicas_compression_and_nodes_not_read(tmp_path, files, workload, copies):
    """Each node holds 1 GB at a ratio of a quarter, in ten million rows."""
    users = table_of(assess_files(tmp_path, workload=workload, stats=[tablestats()] * files), "shop.users")
    assert users["rows"] == users["backfill_write_units"] == copies * 10**7
    assert users["stored_bytes"] == copies * (4 * 10**9 + 100 * 10**7)
    assert users["row_bytes"] == {"mean": 400, "p50": None, "p99": None, "max": None, "margin": None}


def test_replicas_in_every_data_centre_are_copies(tmp_path):
    result = assess_files(tmp_path, SHOP.replace("3}", "3, 'west': '2'}"), {"nodes": 10}, [tablestats()])
    assert table_of(result, "shop.users")["rows"] == 2 * 10**7


def test_an_unknown_cluster_size_is_labelled_a_guess(tmp_path):
    status = "".join(f"UN  10.0.0.{number}  1 GiB\n" for number in range(9))
    assert "Guess: 3 nodes" in " ".join(assess_files(tmp_path, stats=[tablestats()]).assessment.notes)
    result = assess_files(tmp_path, stats=[tablestats(), status])
    assert "Guess" not in " ".join(result.assessment.notes)
    assert table_of(result, "shop.users")["rows"] == 3 * 10**7


def test_rates_need_the_uptime_of_each_node(tmp_path):
    """Clients write 100 rows a second, to three replicas of three, and read 300, from two."""
    stats = [tablestats(writes=100 * uptime, reads=200 * uptime) for uptime in (10, 1_000, 50_000)]
    users = table_of(assess_files(tmp_path, stats=stats), "shop.users")
    assert users["write_units_per_second"] is users["read_units_per_second"] is None
    infos = [f"Uptime (seconds) : {uptime}" for uptime in (10, 1_000, 50_000)]
    users = table_of(assess_files(tmp_path, stats=stats + infos), "shop.users")
    assert (users["write_units_per_second"], users["read_units_per_second"]) == (100, 300)


def test_partitions_of_many_rows_give_only_bounds_until_the_row_size_is_stated(tmp_path):
    stats = [tablestats(table="orders", space=1024 * 1_000, ratio=0.5, keys=10)]
    orders = table_of(assess_files(tmp_path, stats=stats), "shop.orders")
    assert orders["rows"] is orders["backfill_write_units"] is orders["row_bytes"]["mean"] is None
    assert (orders["at_least"]["rows"], orders["at_least"]["backfill_write_units"]) == (10, 2_000)
    orders = table_of(
        assess_files(tmp_path, workload={"tables": {"orders": {"row_bytes": 256}}}, stats=stats), "shop.orders"
    )
    assert orders["rows"] == orders["backfill_write_units"] == 8_000


def test_a_huge_partition_is_a_huge_row_only_without_a_clustering_key(tmp_path):
    result = assess_files(tmp_path, stats=[tablestats(largest=2**30) + tablestats(table="orders", largest=2**30)])
    assert [each.object for each in findings_of(result, "large-row")] == ["shop.users"]
    assert [each.object for each in findings_of(result, "large-partition")] == ["shop.orders"]


def test_a_script_without_a_keyspace_finds_its_tables(tmp_path):
    result = assess_files(tmp_path, "CREATE TABLE users (id int PRIMARY KEY);", stats=[tablestats()])
    assert table_of(result, "default_keyspace.users")["rows"] == 10**7


def test_tablestats_of_another_cluster_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"none of the schema's tables.*keyspaces bank"):
        assess_files(tmp_path, stats=[tablestats(keyspace="bank")])
