"""The checks that concern AWS: its APIs, the account's quotas, the offload buckets and the planned capacity."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from migrate.aws.apis import ApiRequest, ApiResponse, account_number, call_apis, may_call
from migrate.aws.metrics import NAMESPACE, datapoints
from migrate.aws.policy import protects, sets_alarms
from migrate.aws.quotas import applied_quotas, with_applied
from migrate.capacity.plan import plan_capacity, service_settings_of
from migrate.capacity.record import unrestored_capacity
from migrate.cluster.health import Check, Status
from migrate.config.endpoint import DUAL_STACK_ONLY, Endpoint
from migrate.config.playbook import Playbook
from migrate.errors import InputError, MigrateError
from migrate.keyspaces.multi_region import NO_LATER_TTL
from migrate.keyspaces.prices import BY_REGION
from migrate.keyspaces.quotas import Quotas, increase_command
from migrate.load.buckets import Buckets
from migrate.plan.table_plan import TablePlan
from migrate.steps.context import Migration
from migrate.steps.create import plan_create
from migrate.target.regions import keyspace_regions
from migrate.target.waiting import list_names


def _metrics(cloudwatch: Any) -> object:
    metric = {"Namespace": NAMESPACE, "MetricName": "AccountMaxWrites"}
    return datapoints(cloudwatch, [metric], "Maximum", time.time() - 300, time.time())


API_CHECKS: dict[str, ApiRequest] = {
    "sts": account_number,
    "keyspaces": lambda keyspaces: keyspaces.list_keyspaces(maxResults=1),
    "service-quotas": applied_quotas,
    "cloudwatch": _metrics,
    "application-autoscaling": lambda api: api.describe_scalable_targets(ServiceNamespace="cassandra", MaxResults=1),
}


def buckets_of(plans: Sequence[TablePlan]) -> set[str]:
    return {bucket for plan in plans for bucket in plan.buckets}


def aws_checks(playbook: Playbook, target: Endpoint, plans: Sequence[TablePlan]) -> tuple[list[Check], str | None]:
    """Makes one harmless read from each API that may be called. Also returns the account's number, if STS gave it."""
    checks = [_bucket_check(target, bucket) for bucket in sorted(buckets_of(plans))]
    if not target.capabilities.managed:
        return checks, None
    requests = API_CHECKS | ({"sns": lambda sns: sns.list_topics()} if sets_alarms(playbook) else {})
    responses = call_apis(target, requests)
    return [*api_checks(responses, playbook, plans), *checks], responses.get("sts", ApiResponse()).value


def api_checks(responses: dict[str, ApiResponse], playbook: Playbook, plans: Sequence[TablePlan]) -> Iterator[Check]:
    """Turns the APIs' responses into checks. A failure is only a warning, because a copy needs none of them."""
    if not responses:
        yield Check("aws", "apis", Status.SKIPPED, "The target is not an AWS host name, so none was called.")
    for service, response in responses.items():
        if response.problem:
            needed = service in ("cloudwatch", "sns") and protects(playbook)
            ending = (
                "`protect` needs this API, but the copy does not." if needed else "The copy does not need this API."
            )
            yield Check("aws", service, Status.WARNING, f"{response.problem}. {ending}")
        elif service == "service-quotas":
            yield from _quota_checks(with_applied(Quotas, response.value), playbook, plans)
        else:
            yield Check("aws", service, Status.OK, f"Account {response.value}." if service == "sts" else "Answers.")


def _quota_checks(quotas: Quotas, playbook: Playbook, plans: Sequence[TablePlan]) -> Iterator[Check]:
    status, detail = Status.OK, f"One table may take {quotas.table_write_units:,} write units a second."
    if (playbook.write_units or 0) > quotas.table_write_units:
        status, detail = Status.WARNING, f"{detail} Reaching {playbook.write_units:,} needs several or a raised quota."
    yield Check("aws", "service-quotas", status, detail)

    provisioned = [each.units for plan in plans if (each := service_settings_of(playbook, plan).capacity)]
    needs = {"tables": len(plans)}
    for index, side in enumerate(("read", "write")):
        needs[f"table_{side}_units"] = max((units[index] for units in provisioned), default=0)
        needs[f"account_{side}_units"] = sum(units[index] for units in provisioned)
    for quota, needed in needs.items():
        if needed > (allowed := getattr(quotas, quota)):
            detail = (
                f"The playbook needs {needed:,}, and the quota is {allowed:,}. Run: {increase_command(quota, needed)}"
            )
            yield Check("aws", f"quota of {quota.replace('_', ' ')}", Status.FAILED, detail)


def _bucket_check(target: Endpoint, bucket: str) -> Check:
    report = partial(Check, "aws", f"bucket {bucket}")
    if not may_call(target, "s3"):
        return report(Status.SKIPPED, "The target is not an AWS host name, and AWS_ENDPOINT_URL_S3 is not set.")
    try:
        Buckets(frozenset({bucket}), target.region, target.profile).check()
    except MigrateError as error:
        return report(Status.FAILED, str(error))
    return report(Status.OK, "Answers.")


def region_checks(migration: Migration) -> Iterator[Check]:
    """Checks the playbook's `regions` against the target, and says how far the keyspace has got with them."""
    playbook, target = migration.playbook, migration.target
    regions = keyspace_regions(target, playbook.target_keyspace)
    if not target.capabilities.managed or not (regions or playbook.regions):
        return
    report = partial(Check, "target", "regions")
    try:
        planned = plan_create(migration)
    except InputError as error:
        yield report(Status.FAILED, str(error))
        return
    if unknown := [each for each in playbook.regions if each not in {*BY_REGION, *DUAL_STACK_ONLY, *regions}]:
        yield report(Status.WARNING, f"Keyspaces is not known to be in {', '.join(unknown)}. Check the spelling.")
    if unlisted := [each for each in regions if each not in playbook.regions]:
        yield report(
            Status.WARNING,
            f"The keyspace is in {', '.join(unlisted)}, which the playbook's `regions` lacks. Add them there, so that "
            "`assess` prices them and `cutover` waits for them.",
        )
    tables = {plan.target.name for plan in migration.plans if not plan.target.has_counters}
    if without := [name for name, state in planned.states.items() if name in tables and not state.ttl_enabled]:
        names = list_names(playbook.target_keyspace, without)
        yield report(Status.WARNING, f"TTL is off in {names}, so an expiring cell would stop the copy. {NO_LATER_TTL}.")
    settings = [service_settings_of(playbook, plan) for plan in migration.plans]
    if any(capacity and capacity.provisioned for each in settings for capacity in (each.capacity, each.load_capacity)):
        yield report(
            Status.WARNING,
            "AWS documents provisioned multi-Region tables only with auto scaling, so it may refuse fixed units. They "
            "are billed in each Region, and must cover the writes of all Regions. On demand avoids both.",
        )
    listed = ", ".join(dict.fromkeys([*playbook.regions, *regions]))
    later = " The others are added once every table is copied." if planned.regions_after_copy else ""
    yield report(Status.OK, f"{listed}. Rows are written to {target.endpoint.region}.{later}")


def capacity_checks(migration: Migration) -> Iterator[Check]:
    """Warns of capacity that was left raised, and checks that `load_capacity` can be set and restored."""
    if not migration.target.capabilities.managed:
        return
    report = partial(Check, "target", "capacity")
    yield from (report(Status.WARNING, text) for text in unrestored_capacity(migration.recorded().facts))
    if not any(service_settings_of(migration.playbook, plan).load_capacity for plan in migration.plans):
        return
    try:
        states = plan_create(migration).states
        planned = plan_capacity(migration.playbook, migration.plans, migration.target, states, migration.workspace)
    except InputError as error:
        yield report(Status.FAILED, str(error))
        return
    yield from (report(Status.WARNING, f"{note}.") for note in planned.notes)
    if planned.overrides:
        yield report(Status.OK, "load_capacity can be set, and restored afterwards.")
