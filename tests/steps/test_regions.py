"""A multi-Region keyspace, against the rehearsal target. What it has is read back through the driver."""

import pytest
from cassandra import InvalidRequest

from migrate.config.playbook import load_playbook
from migrate.errors import IncompleteError, InputError, PausedError
from migrate.state.counts import Count
from migrate.steps.assess import assess_playbook
from migrate.steps.check import check
from migrate.steps.copy import copy
from migrate.steps.create import create
from migrate.steps.run.actions import planned_actions
from migrate.steps.verify import verify
from tests.rehearsal.helpers import until
from tests.support.aws import ServiceTrip

REGIONS = ["us-east-1", "eu-west-1", "sa-east-1"]
WRITE_PRICES = 0.625e-6 + 0.705e-6 + 0.9375e-6  # of one unit in each of them, from AWS's price list
KEY = "arn:aws:kms:us-east-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"


def statuses(service_trip):
    cql = f"SELECT * FROM system_multiregion_info.keyspaces WHERE keyspace_name = '{service_trip.keyspace}'"
    return {row.region: row.status for row in service_trip.run(cql)}


def test_a_keyspace_is_created_in_every_region_and_each_is_billed(service_trip):
    trip = service_trip.trip
    trip.given(
        f"INSERT INTO ks.t (k, v) VALUES (-1, '{'x' * 1_000}'); UPDATE ks.t USING TTL 9000 SET v = 'y' WHERE k = 1"
    )
    trip.playbook(regions=REGIONS, max_cost=100.5 * WRITE_PRICES)
    service_trip(create)
    assert statuses(service_trip) == dict.fromkeys(REGIONS, "Active")
    assert service_trip.setting("ttl") == service_trip.setting("client_side_timestamps") == {"status": "enabled"}
    with pytest.raises(PausedError):
        service_trip(copy)
    assert 90 < service_trip.service.stats()["write_units"] <= 100

    trip.playbook(max_cost=None)
    (table,) = service_trip(copy).tables
    assert (
        table.tally.counts[Count.WRITE_UNITS] == 203
    )  # One row takes two statements, and timestamps take another past 1 KB.
    trip.assert_same("t")
    assert service_trip.service.stats()["refused"] == []

    costs = service_trip(assess_playbook).assessment.region_orders
    assert costs.before_copy.value == pytest.approx(203 * WRITE_PRICES)
    assert 203 * 0.625e-6 < costs.after_copy.value < costs.before_copy.value / 2

    trip.given("ALTER TABLE ks.t WITH default_time_to_live = 60")
    with pytest.raises(IncompleteError, match="only when it is created"):
        service_trip(copy)


def test_regions_are_added_after_the_copy_and_the_cut_over_waits_for_them(trip, rehearse):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v text); CREATE TABLE ks.c (k int PRIMARY KEY, n counter)")
    trip.given("INSERT INTO ks.t (k, v) VALUES (1, 'a'); UPDATE ks.c SET n = n + 1 WHERE k = 1")
    service_trip = ServiceTrip(trip, rehearse(ddl_seconds=0, long_ddl_seconds=3_600))
    trip.playbook(regions=REGIONS, add_regions="after_copy")
    planned = [each.summary for each in service_trip(planned_actions)]
    assert planned[-2:] == ["Add the Region eu-west-1", "Add the Region sa-east-1"]
    service_trip(create)
    trip.playbook(only_tables=["t"])
    service_trip(copy)
    assert statuses(service_trip) == {}

    trip.playbook(only_tables=None)
    service_trip(copy)
    assert statuses(service_trip) == {"us-east-1": "Updating", "eu-west-1": "Creating"}
    with pytest.raises(InvalidRequest, match="A Region is being added"):
        service_trip.run("ALTER TABLE ks.t ADD w int")
    (obstacle,) = trip("cutover", code=1)["obstacles"]
    assert "eu-west-1 is creating (0%)" in obstacle and "sa-east-1 is not added" in obstacle

    service_trip.service.stop()  # This ends what it had begun.
    service_trip = ServiceTrip(trip, rehearse(ddl_seconds=0.05, port=service_trip.service.endpoint.hosts[0][1]))
    assert service_trip(create).exit_code == 0
    assert statuses(service_trip) == dict.fromkeys(REGIONS, "Active")
    assert service_trip.setting("ttl") == {"status": "enabled"}
    assert service_trip(verify).exit_code == 0


def test_a_keyspace_that_the_user_made_multi_region_is_recognised(service_trip):
    trip = service_trip.trip
    replication = "{'class': 'NetworkTopologyStrategy', 'us-east-1': '3', 'eu-west-1': '3'}"
    service_trip.run(f"CREATE KEYSPACE {service_trip.keyspace} WITH replication = {replication}")
    until(
        lambda: service_trip.run(f"SELECT * FROM system_schema_mcs.keyspaces WHERE keyspace_name = '{trip.keyspace}'")
    )
    result = service_trip(check)
    assert "cassandra:ModifyMultiRegionResource" in str(result.iam_policy) and ":eu-west-1:" in str(result.iam_policy)
    assert [each.status for each in result.checks if each.name == "regions"] == ["warning", "ok"]

    for keys, message in (
        ({"encryption_key": KEY}, "cannot have a customer managed key"),
        ({"encryption_key": None, "regions": REGIONS[1:]}, "us-east-1, which is not among the regions"),
    ):
        trip.playbook(**keys)
        with pytest.raises(InputError, match=rf"trip.yaml:1: .*{message}"):
            service_trip(create)

    trip.playbook(regions=None)
    assert "'ttl': {'status': 'enabled'}" in service_trip(create, dry_run=True).statements[0]
    trip.playbook(enable_ttl=False)
    service_trip(create)
    trip.given("UPDATE ks.t USING TTL 9000 SET v = 'y' WHERE k = 1")
    (error,) = service_trip(copy).errors
    assert "Set `enable_ttl: true` for it" in str(error)


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        (["us-east-1"], "two or more"),
        (["us-east-1", "US-EAST-1"], "twice"),
        (["us-east-1", "dc2"], "an AWS Region"),
        (["us-gov-east-1", "us-gov-west-1"], "GovCloud"),
    ],
)
def test_regions_that_no_keyspace_can_have_are_refused(regions, message):
    with pytest.raises(InputError, match=message):
        load_playbook(None, source="cassandra://127.0.0.1", keyspace="ks", regions=regions)
