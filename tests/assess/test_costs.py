"""Expected figures are worked out from AWS's list prices, for a month of 730 hours (2,628,000 seconds)."""

import pytest

from tests.support.assessing import assess_files

SCHEMA = """CREATE KEYSPACE k WITH replication = {'class': 'NetworkTopologyStrategy', 'east': 3};
CREATE TABLE k.t (id int PRIMARY KEY, body text)"""
# 924 bytes are stored as 1 KB, so this is 100 GB.
TABLE = {"rows": 100 * 2**20, "row_bytes": 924, "writes_per_second": 700, "reads_per_second": 7_000}


@pytest.fixture
def assessed(tmp_path):
    def assessed(schema=SCHEMA, target=None, table=TABLE, **workload):
        return assess_files(tmp_path, schema, {"tables": {"t": table}, **workload}, target=target).to_json()

    return assessed


def test_a_month(assessed):
    assert assessed()["costs"]["monthly"] == {
        "on_demand_writes": 1_149.75,
        "on_demand_reads": 2_299.5,
        "provisioned_writes": 474.5,  # 1,000 units, used at 70%
        "provisioned_reads": 949,
        "storage": 25,
        "recovery": 20,
        "ttl_deletes": 0,
        "on_demand": 3_494.25,
        "provisioned": 1_468.5,
        "at_least": {},
    }


def test_expiry_is_billed_and_offers_age_out(assessed):
    costs = assessed(f"{SCHEMA} WITH default_time_to_live = 3600")["costs"]
    assert costs["monthly"]["ttl_deletes"] == 505.89
    assert (costs["age_out"]["wait_seconds"], costs["age_out"]["saving"]) == (3_600, 68.49)
    assert assessed()["costs"]["age_out"] is None


def test_the_copy_and_its_check(assessed):
    result = assessed()
    once = result["costs"]["one_off"]
    assert (once["backfill"], once["backfill_provisioned"], once["verify"]) == (65.54, 21.04, 2.96)
    assert result["copy"]["disk_bytes"] == 200 * TABLE["rows"]


def test_timestamps_cost_most_where_they_push_rows_past_a_kilobyte(assessed):
    """Two columns gain 18 bytes each."""
    assert assessed()["costs"]["dual_writes_extra"]["on_demand"] == 1.58
    assert assessed(table=TABLE | {"row_bytes": 1_000})["costs"]["dual_writes_extra"]["on_demand_writes"] == 1_149.75


def test_each_region_takes_every_write_and_stores_every_row(assessed):
    assert assessed()["costs"]["multi_region"] is None
    costs = assessed(SCHEMA.replace("3}", "3, 'west': 3, 'idle': 0}"))["costs"]["multi_region"]
    assert (costs["on_demand_writes"], costs["on_demand_reads"], costs["storage"]) == (2_299.5, 2_299.5, 51.76)


def test_prices_follow_the_region_and_can_be_overridden(assessed):
    assert assessed(target="keyspaces://eu-west-1")["costs"]["monthly"]["storage"] == 28.3
    assert assessed(region="eu-west-1", prices={"storage_gb_month": 1})["costs"]["monthly"]["storage"] == 100
    assert "None are on file for eu-south-2" in assessed(region="eu-south-2")["costs"]["prices"]


def test_a_total_with_an_unknown_part_is_only_a_bound(assessed):
    monthly = assessed(table={"rows": TABLE["rows"], "row_bytes": 924})["costs"]["monthly"]
    assert (monthly["on_demand"], monthly["storage"], monthly["at_least"]["on_demand"]) == (None, 25, 45)


def seconds(result):
    return [pace["seconds"] for pace in result["copy"]["paces"]]


def test_a_new_table_doubles_its_pace_each_half_hour(assessed):
    rows = (3_600 + 7_200) * 1_800
    assert seconds(assessed(table=TABLE | {"rows": rows})) == [3_600, 540, 135]
    assert seconds(assessed(table=TABLE | {"rows": rows}, quotas={"table_write_units": 60_000})) == [3_600, 540, 360]


def test_a_copy_of_over_a_day_asks_for_a_higher_quota(assessed):
    a_day = 36_000 * 86_400
    assert assessed(table=TABLE | {"rows": a_day})["quota_requests"] == []
    (request,) = assessed(table=TABLE | {"rows": a_day * 1.5})["quota_requests"]
    assert (request["quota"], request["wanted"]) == ("table_write_units", 90_000)
