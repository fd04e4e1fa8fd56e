"""Capacity around the copy, against the rehearsal target. Its settings are read back through the driver."""

import signal
from functools import partial

import pytest

from migrate.cluster.session import Session
from migrate.cql.schema import Table
from migrate.engines.cost_limit import Spending
from migrate.errors import InputError, PausedError, StoppedError
from migrate.rehearsal.schema.system_tables import SystemRows
from migrate.state.created import was_created
from migrate.state.directory import state_folder
from migrate.state.spent import read_spent
from migrate.steps.check import check
from migrate.steps.copy import copy
from migrate.steps.create import create
from migrate.steps.cutover import record_cutover
from migrate.steps.protect import protect
from migrate.steps.run import run
from migrate.steps.run.actions import planned_actions
from migrate.steps.verify import verify
from tests.rehearsal.helpers import table_row, until
from tests.support.aws import provisioned
from tests.support.clock import FakeClock

KEY = "arn:aws:kms:us-east-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"


def provision(service_trip, reads, writes):
    units = f"'read_capacity_units': {reads}, 'write_capacity_units': {writes}"
    mode = f"{{'throughput_mode': 'PROVISIONED', {units}}}"
    service_trip.run(f"ALTER TABLE ks.t WITH CUSTOM_PROPERTIES = {{'capacity_mode': {mode}}}")
    until(lambda: service_trip.tables()["t"].status == "ACTIVE")


def copy_watching(service_trip, **options):
    """The result, and each capacity that the table had while rows moved."""
    seen = set()
    return service_trip(copy, watch=lambda _: seen.add(service_trip.units()), **options), seen


def test_the_plan_lists_exactly_what_is_then_sent(service_trip, monkeypatch):
    service_trip.trip.playbook(
        steps=["create", "copy", "protect"],
        capacity=provisioned(3_000, 300),
        load_capacity={"mode": "provisioned", "write_units": 5_000},
        prewarm={"write_units": 9_000},
        encryption_key=KEY,
        tags={"team": "shop"},
        enable_ttl=True,
        protect={"stream": "keys_only", "auto_scaling": {"write": {"min": 300, "max": 900}}, "drill": True},
    )
    sent, query = [], Session.query

    def spy(session, cql, params=()):
        if session.capabilities.managed and not cql.startswith(("SELECT", "BEGIN")):  # a plan lists no rows
            sent.append(cql)
        return query(session, cql, params)

    monkeypatch.setattr(Session, "query", spy)
    planned = service_trip(planned_actions)
    assert sent == []
    assert not service_trip.trip.directory.exists()

    service_trip(create)
    assert {each.text for each in service_trip(planned_actions)} < {each.text for each in planned}
    result, seen = copy_watching(service_trip)
    assert (result.exit_code, seen, service_trip.units()) == (0, {(3_000, 5_000)}, (3_000, 300))
    assert service_trip(protect).exit_code == 0

    assert sent == [each.text for each in planned]
    assert service_trip.service.stats()["refused"] == []
    assert service_trip.setting("encryption_specification")["kms_key_identifier"] == KEY
    assert service_trip.setting("warm_throughput")["write_units_per_second"] == "9000"
    assert [each.summary for each in planned if each.permanent] == ["Create the table", "Pre-warm to 9,000 write units"]
    raised = next(each for each in planned if "for the copy" in each.summary)
    assert (raised.cost.dollars, raised.cost.per) == (pytest.approx(3_000 * 0.00013 + 5_000 * 0.00065), "hour")


def test_a_plain_playbook_costs_nothing_extra_unless_a_cell_expires(service_trip):
    assert [each.summary for each in service_trip(planned_actions) if each.costs_extra or each.permanent] == [
        "Turn TTL on, only if a cell turns out to expire"
    ]


@pytest.mark.parametrize(
    ("keys", "during", "paused", "after"),
    [
        ({"load_capacity": provisioned(200, 5_000)}, (200, 5_000), (100, 100), None),
        ({"load_capacity": {"mode": "on_demand"}, "capacity": provisioned(50, 60)}, None, None, (50, 60)),
    ],
    ids=["provisioned, then on demand", "on demand, then provisioned"],
)
def test_a_copy_in_two_runs_needs_one_switch_of_mode(service_trip, keys, during, paused, after):
    service_trip.trip.playbook(**keys)
    service_trip(create)
    for fraction, then in ((0.5, paused), (1, after)):
        result, seen = copy_watching(service_trip, fraction=fraction)
        assert (result.exit_code, seen, service_trip.units()) == (0, {during}, then)
    assert service_trip.service.stats()["refused"] == []
    service_trip.said.clear()
    service_trip(copy)
    assert service_trip.said == []


def test_capacity_is_put_back_however_the_copy_ends(service_trip):
    trip = service_trip.trip
    trip.playbook(capacity=provisioned(3_000, 10), load_capacity=provisioned(3_000, 2_000))
    service_trip(create)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGKILL):  # a hang-up is handled as SIGTERM
        running = trip.start("copy", "--write-units", "2")
        running.wait_until(lambda: service_trip.units() == (3_000, 2_000))
        running.signal(number)
        if number != signal.SIGKILL:
            assert (running.wait().code, service_trip.units()) == (130, (3_000, 10))
    running.wait()
    assert service_trip.units() == (3_000, 2_000)
    assert "has not been restored" in trip.cli("status").stdout
    assert [each.status for each in service_trip(check).checks if each.name == "capacity"] == ["warning", "ok"]
    for step in (create, protect):
        assert "'write_capacity_units': 10}" in service_trip(step, dry_run=True).actions[0].text
    trip.playbook(steps=["verify"])
    assert [each.summary for each in service_trip(planned_actions)] == [
        "Set 3,000 read and 10 write units while the copy is unfinished"
    ]
    assert "has not been restored" in trip.cli("copy", "trip.yaml", "--table", "absent").stderr
    service_trip(verify)
    assert service_trip.units() == (3_000, 10)


def test_a_table_waits_for_its_load_capacity_unscaled_until_that_is_taken_out(service_trip):
    scaling = {"auto_scaling": {"write": {"min": 10, "max": 20}}}
    service_trip.trip.playbook(load_capacity=provisioned(200, 5_000), protect=scaling)
    service_trip(create)
    assert [each.summary for each in service_trip(protect, dry_run=True).actions] == ["Turn point-in-time recovery on"]
    assert service_trip.units() == (100, 100)
    service_trip.trip.playbook(load_capacity=None)
    service_trip(create)
    assert service_trip.units() is None


def test_protect_spends_the_days_switch_only_after_the_cut_over(service_trip):
    service_trip.trip.playbook(load_capacity=provisioned(200, 5_000))
    service_trip(create)
    service_trip(copy, fraction=0.5)
    service_trip(protect)
    assert service_trip.units() == (100, 100)
    service_trip(record_cutover)
    assert service_trip(protect, dry_run=True).actions == service_trip(protect).actions != []
    assert service_trip.units() is None


def test_max_cost_counts_pre_warming_and_the_time_on_load_capacity(service_trip, monkeypatch):
    load, warming = {"mode": "provisioned", "write_units": 20_000}, 10_000 * 0.00065
    service_trip.trip.playbook(
        capacity=provisioned(10, 10), load_capacity=load, prewarm={"write_units": 14_000}, max_cost=6
    )
    with pytest.raises(PausedError, match=r"pre-warming, at about \$6.50, would use up the \$6.00"):
        service_trip(create)
    assert service_trip.tables() == {}

    service_trip.trip.playbook(max_cost=15)
    service_trip(create)
    folder = state_folder(service_trip.trip.directory, service_trip.keyspace)
    assert read_spent(folder).capacity_dollars == pytest.approx(warming)

    clock = FakeClock()
    monkeypatch.setattr("migrate.steps.context.Spending", partial(Spending, clock=clock))

    def an_hour_later(_):
        clock.elapsed = 3_600

    with pytest.raises(PausedError):
        service_trip(copy, watch=an_hour_later)
    assert read_spent(folder).capacity_dollars == pytest.approx(warming + 20_000 * 0.00065, abs=0.5)
    with pytest.raises(PausedError, match="nothing is bought"):
        service_trip(copy)
    assert service_trip.units() == (10, 10)


def test_a_refused_decrease_is_said_plainly_and_a_later_choice_stands(service_trip):
    service_trip.trip.playbook(capacity=provisioned(100, 50))
    service_trip(create)
    for writes in (40, 30, 20, 10):
        provision(service_trip, 100, writes)
    service_trip.trip.playbook(capacity=None, load_capacity=provisioned(100, 2_000))

    result = service_trip(copy)
    (problem,) = result.capacity_problems
    assert (result.exit_code, service_trip.units()) == (1, (100, 2_000))
    assert "about $1.31 an hour" in problem
    assert "'write_capacity_units': 10}" in problem

    provision(service_trip, 100, 3_000)
    assert service_trip(protect).capacity_problems == []
    assert service_trip.units() == (100, 3_000)


def test_what_could_not_be_put_back_is_refused_up_front(service_trip):
    service_trip(create)
    service_trip.trip.playbook(load_capacity=provisioned(100, 2_000))
    with pytest.raises(InputError, match=r"could not be switched back to on-demand.*Wait until 20"):
        service_trip(copy)
    assert (service_trip.units(), service_trip.trip.count(service_trip.trip.backend, "t")) == (None, 0)
    assert service_trip(check).exit_code == 1

    service_trip.trip.playbook(load_capacity=None, capacity=provisioned(10, 10))
    service_trip.trip.playbook(protect={"auto_scaling": {"write": {"min": 10, "max": 20}}})
    service_trip(create)
    service_trip(protect)
    service_trip.trip.playbook(load_capacity=provisioned(10, 2_000))
    with pytest.raises(InputError, match="has auto scaling"):
        service_trip(copy)


def test_the_accounts_quota_caps_the_load_and_a_stop_puts_it_back(service_trip, stubs):
    quotas = {"Quotas": [{"QuotaCode": "L-3D8ED127", "Value": 7_000.0}]}
    stubs["service-quotas"].add_response("list_service_quotas", quotas)
    service_trip.trip.playbook(capacity=provisioned(10, 10), load_capacity=provisioned(10, 30_000))
    service_trip(create)
    seen = []

    def stop(_):
        seen.append(service_trip.units())
        raise StoppedError("Stopped.")

    with pytest.raises(StoppedError):
        service_trip(copy, watch=stop)
    assert (seen[0], service_trip.units()) == ((10, 7_000), (10, 10))
    assert any("quotas hold" in line for line in service_trip.said)


def test_a_refused_increase_stops_the_copy_and_prewarm_needs_no_second_create(service_trip):
    service_trip.trip.playbook(capacity=provisioned(10, 10))
    service_trip(create)
    service_trip.trip.playbook(load_capacity=provisioned(10, 900_000), prewarm={"write_units": 8_000})
    with pytest.raises(InputError, match="refused capacity for the copy"):
        service_trip(copy)
    assert (service_trip.units(), service_trip.setting("warm_throughput")["write_units_per_second"]) == (
        (10, 10),
        "8000",
    )
    assert "restored" not in service_trip.trip.cli("status").stdout


def test_a_throttled_copy_asks_cloudwatch_why(service_trip, stubs):
    service_trip.trip.playbook(write_units=5_000)
    service_trip(create)
    service_trip.service.faults.set("throttle=0.2")
    events = {"MetricDataResults": [{"Id": "m0", "Values": [30.0, 10.0]}]}
    stubs["cloudwatch"].add_response("get_metric_data", events)
    (found,) = service_trip(copy).to_json()["throttling"]
    assert (found["table"], found["cause"], found["events"]["table"]) == (f"{service_trip.keyspace}.t", "table", 40)


def test_create_brings_a_table_in_line_with_what_the_playbook_names(service_trip):
    service_trip(create)
    service_trip.trip.playbook(encryption_key=KEY, tags={"team": "shop"}, enable_ttl=True, capacity=provisioned(5, 6))
    assert len(service_trip(create).statements) == 4
    (row,) = service_trip.run(
        f"SELECT tags FROM system_schema_mcs.tags WHERE keyspace_name = '{service_trip.keyspace}' AND resource_name = "
        "'t'"
    )
    assert (dict(row.tags), service_trip.units(), service_trip.setting("ttl")) == (
        {"team": "shop"},
        (5, 6),
        {"status": "enabled"},
    )
    assert service_trip(create).statements == []


def test_a_cassandra_target_goes_without_the_services_settings(service_trip):
    service_trip.trip.playbook(target=service_trip.trip.backend.url, tags={"a": "b"}, load_capacity=provisioned(5, 6))
    assert service_trip(create).exit_code == service_trip(copy).exit_code == 0
    assert "Left out, because the target is not Amazon Keyspaces: load_capacity, tags" in service_trip.said
    service_trip.trip.playbook(steps=["verify", "protect"])
    for step in (protect, run):
        with pytest.raises(InputError, match="is a Cassandra cluster"):
            service_trip(step)
    assert not (service_trip.trip.directory / "reports").exists()


def test_pre_warming_holds_no_command_and_is_bought_once(service_trip, rehearse):
    service = rehearse(long_ddl_seconds=3_600)
    service_trip.trip.playbook(target=service.url, prewarm={"write_units": 14_000})
    assert [service_trip(step).exit_code for step in (create, copy, verify, create)] == [0] * 4
    row = table_row(service.session, service_trip.keyspace, "t")
    assert (row.status, row.custom_properties["warm_throughput"]["status"]) == ("UPDATING", "UPDATING")
    spent = read_spent(state_folder(service_trip.trip.directory, service_trip.keyspace))
    assert spent.capacity_dollars == pytest.approx(10_000 * 0.00065)
    assert service.stats()["refused"] == []


def test_a_table_is_recorded_under_the_id_that_it_has_when_active(service_trip, monkeypatch):
    def no_id_until_active(rows, entry):
        row = describe(rows, entry)
        return row if row["status"] == "ACTIVE" else row | {"id": None}

    describe = SystemRows._table
    monkeypatch.setattr(SystemRows, "_table", no_id_until_active)
    service_trip(create)
    table = Table(service_trip.keyspace, "t", ())
    assert was_created(service_trip.trip.directory, table, str(service_trip.tables()["t"].id))
