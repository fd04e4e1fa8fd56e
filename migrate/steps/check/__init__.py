"""`check`: finds what would stop the migration, before anything moves.

`aws.py` holds the checks of AWS's APIs and of capacity, and `commit_logs.py` that of the playbook's `follow` section.
`live.py` holds `--live`, the only part that writes to a cluster.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from migrate.aws.policy import iam_policy
from migrate.cluster.health import Check, Status, connection_checks, estimated_partitions, keyspace_checks
from migrate.cluster.masks import mask_problems
from migrate.cluster.session import Session
from migrate.config.choices import EngineName, Mode
from migrate.config.playbook import Playbook
from migrate.cql.schema import Keyspace, Table
from migrate.errors import IncompleteError, InputError
from migrate.load.data_centers import missing_from_data_center
from migrate.plan.adaptation import obstacles
from migrate.plan.table_plan import TablePlan
from migrate.probes.scratch import LIVE, SCRATCH_PREFIX
from migrate.results.check import CheckResult
from migrate.state.files import DISK_BYTES_PER_ROW
from migrate.state.life_cycle import State
from migrate.steps.check.aws import aws_checks, buckets_of, capacity_checks, region_checks
from migrate.steps.check.commit_logs import commit_log_check
from migrate.steps.check.live import check_live
from migrate.steps.context import Migration
from migrate.steps.shared.unknown_ttl import missing_ttl_choices
from migrate.target.catalog import table_states
from migrate.target.default_ttl import default_ttl_mismatches
from migrate.target.mismatches import check_matches
from migrate.target.refusals import refused_objects
from migrate.target.regions import keyspace_regions

_LEAST_FREE_BYTES = 2**30
_SERVICE_SKEW_SECONDS = 300.0  # the service refuses signatures and timestamps from further ahead


def check(migration: Migration, *, live: bool = False) -> CheckResult:
    """Runs every check. An unreachable cluster is reported with the rest, so that one run shows every obstacle."""
    playbook, endpoint = migration.playbook, migration.target_endpoint
    checks: list[Check] = []
    errors: list[str] = []
    plans: list[TablePlan] = []
    partitions = 0
    regions: tuple[str, ...] = ()
    try:
        plans = migration.plan(migration.keyspace)  # `migration.plans` would stop at the first mask
        tables = list({plan.source.name: plan.source for plan in plans}.values())  # lookups share theirs
        checks += connection_checks(migration.source, _skew_limit(playbook, plans))
        checks += keyspace_checks(migration.source, migration.keyspace, tables)
        checks += _data_center_checks(migration.source, migration.keyspace, tables)
        checks += _mask_checks(migration.source, plans)
        checks += [
            Check("source", "expiries", Status.FAILED, why)
            for why in missing_ttl_choices(migration.playbook, migration.source, plans)
        ]
        if playbook.follow:
            names = [table.name for table in tables]
            checks.append(commit_log_check(migration.source, playbook.keyspace, names, playbook.follow))
        partitions = estimated_partitions(migration.source, tables)
    except IncompleteError as error:
        errors.append(str(error))
        checks.append(Check("source", "connection", Status.FAILED, "Could not be checked."))
    try:
        # `migration.target` checks that it is not the source, which it cannot do if the source is unreachable.
        target = migration.connect(endpoint, "target") if errors else migration.target
        regions = keyspace_regions(target, playbook.target_keyspace)
        checks += connection_checks(target, _skew_limit(playbook, plans))
        if not errors:
            checks += _table_checks(migration, plans)
            if all(each.status is not Status.FAILED for each in checks):
                checks += region_checks(migration)
            if all(each.status is not Status.FAILED for each in checks):
                checks += capacity_checks(migration)
    except IncompleteError as error:
        errors.append(str(error))
        checks.append(Check("target", "connection", Status.FAILED, "Could not be checked."))
    in_s3_only = playbook.engine is EngineName.SPARK and migration.workspace.mirror and not playbook.follow
    disk = Check("local", "disk", *_disk(migration.directory, 0 if in_s3_only else partitions))
    checks.append(disk)

    evidence = None
    # Until both clusters have answered, nothing shows that the target is not the source.
    if live and (errors or disk.status is Status.FAILED):
        checks.append(Check(LIVE, "trial", Status.SKIPPED, "It needs both clusters, and a --dir for its evidence."))
    elif live:
        found, evidence = check_live(migration)
        checks += found

    found, account = aws_checks(playbook, endpoint, plans)
    names = [plan.target.name for plan in plans] if playbook.only_tables else []
    scratch, mirror = SCRATCH_PREFIX if live else None, migration.workspace.mirror
    policy = iam_policy(playbook, names, buckets_of(plans), account, scratch, mirror.url if mirror else None, regions)
    return CheckResult(checks + found, errors, policy, evidence)


def _skew_limit(playbook: Playbook, plans: list[TablePlan]) -> float:
    """Returns the clock skew to tolerate. Under dual writes it may use only half of `settle_seconds`, which must also
    cover writes in flight.
    """
    if any(plan.mode is Mode.DUAL_WRITES for plan in plans):
        return min(playbook.settle_seconds / 2, _SERVICE_SKEW_SECONDS)
    return _SERVICE_SKEW_SECONDS


def _data_center_checks(source: Session, keyspace: Keyspace, tables: list[Table]) -> Iterator[Check]:
    name = "data centres"
    gaps = missing_from_data_center(source, keyspace, tables)
    yield from (Check("source", name, Status.FAILED, why) for why in gaps.missing.values())
    yield from (Check("source", name, Status.WARNING, why) for why in gaps.unchecked)
    if gaps.compared_with and not gaps.missing and not gaps.unchecked:
        others = ", ".join(gaps.compared_with)
        yield Check("source", name, Status.OK, f"{source.data_center} has every row that was sampled in {others}.")


def _mask_checks(source: Session, plans: list[TablePlan]) -> list[Check]:
    if not any(column.masked for plan in plans for column in plan.source.columns):
        return []
    failed = [Check("source", "masks", Status.FAILED, problem) for problem in mask_problems(source, plans)]
    return failed or [Check("source", "masks", Status.OK, "No mask would be copied in place of a value.")]


def _table_checks(migration: Migration, plans: list[TablePlan]) -> Iterator[Check]:
    target = migration.target
    states = table_states(target, migration.playbook.target_keyspace)
    for refused in refused_objects(target, plans):
        yield Check("target", refused.name, Status.FAILED, f"{refused.reason} `create --dry-run` shows the fix.")
    recorded = migration.recorded()
    ours = [plan for plan in plans if recorded.record(plan.name).state is not State.CUT_OVER]
    problems = [f"{mismatch} Run `create` to change it." for mismatch in default_ttl_mismatches(target, ours).values()]
    problems += obstacles(ours, migration.target_behaviour)
    try:
        check_matches(target, plans)
    except InputError as error:
        problems.append(str(error))
    if problems:
        yield Check("target", "tables", Status.FAILED, "\n".join(problems))
    else:
        existing = sum(plan.target.name in states for plan in plans)
        yield Check("target", "tables", Status.OK, f"{existing} exist and match; {len(plans) - existing} to create.")


def _disk(directory: Path, partitions: int) -> tuple[Status, str]:
    directory = directory.absolute()
    existing = next(folder for folder in (directory, *directory.parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        return Status.FAILED, f"{existing} is not a folder that can be written to. Choose another with --dir."
    free = shutil.disk_usage(existing).free
    rows = free // DISK_BYTES_PER_ROW
    room = f"{free / 2**30:,.1f} GiB free for {directory}: fingerprints of about {rows / 1e6:,.0f} million rows."
    if partitions > rows:
        return Status.FAILED, f"{room} The source has about {partitions:,} partitions. Choose a larger disk with --dir."
    return (Status.WARNING if free < _LEAST_FREE_BYTES else Status.OK), room
