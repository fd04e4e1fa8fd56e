"""The conditions of a go.

Each condition is one function that yields a sentence for every obstacle that it finds, with the cause and the fix. A go
needs them all to yield nothing. To add a condition, write its function here and put it in one of the lists at the end.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from shlex import quote

from migrate.aws.restores import DRILL_PREFIX
from migrate.config.choices import Mode
from migrate.config.playbook import Playbook
from migrate.keyspaces.quotas import RECORDS_TABLE
from migrate.load.data_centers import missing_from_data_center
from migrate.load.transfer import TablePair, Transfer
from migrate.plan.table_plan import TablePlan
from migrate.plurals import counted, some_of
from migrate.results.verify import VerifyResult, count_differences
from migrate.state.counts import Count
from migrate.steps.context import Migration
from migrate.steps.shared.startup import recheck_plans
from migrate.target.catalog import DELETING, table_states
from migrate.target.default_ttl import default_ttl_mismatches
from migrate.target.records import TargetRecords
from migrate.target.regions import missing_regions
from migrate.verify.passes import Passes
from migrate.verify.rescan import changed_since_scan
from migrate.verify.table_check import TableCheck
from migrate.verify.write_watch import ObservedWrites


@dataclass
class CutoverAttempt:
    """One run of `cutover` in either direction: its tables, its flags, and the obstacles that it has found so far."""

    migration: Migration
    transfer: Transfer
    accept_rejected: bool = False
    accept_unreachable: bool = False
    accept_conflicts: bool = False
    ignored: Collection[str] = ()  # tables that only the target may have
    obstacles: list[str] = field(default_factory=list)

    @property
    def frozen(self) -> list[TablePair]:
        """The tables whose writes must have stopped. Under dual writes, the application goes on writing."""
        return [pair for pair in self.transfer.pairs if pair.plan.mode is Mode.FREEZE]

    @cached_property
    def current_plans(self) -> dict[str, TablePlan]:
        """The plans for the source's schema, read again. Use it only after the comparison, which can take hours."""
        return recheck_plans(self.migration, self.transfer)


@dataclass(frozen=True)
class CutoverEvidence:
    """The outcome of comparing every row, and the writes that the live side took meanwhile."""

    verification: VerifyResult
    writes: ObservedWrites


def tables_exist_on_target(attempt: CutoverAttempt) -> Iterator[str]:
    yield from attempt.transfer.not_ready.values()


def data_center_has_every_row(attempt: CutoverAttempt) -> Iterator[str]:
    """The comparison reads one data centre of the source, so that one must not lack rows that the others have."""
    migration = attempt.migration
    tables = {pair.plan.source.name: pair.plan.source for pair in attempt.transfer.pairs}
    gaps = missing_from_data_center(migration.source, migration.keyspace, list(tables.values()))
    yield from gaps.missing.values()
    if not attempt.accept_unreachable:
        advice = "If you know that this data centre has every row, give --accept-unreachable"
        yield from (f"{each} {advice}" for each in gaps.unchecked)


def rows_match(attempt: CutoverAttempt, comparison: CutoverEvidence) -> Iterator[str]:
    for name, why in comparison.verification.ageing.items():
        yield f"{name} was {why}"
    for check in comparison.verification.tables:
        yield from _incomplete_or_rejected(check, attempt.accept_rejected)
        if others := count_differences(check) - check.counts[Count.REJECTED]:
            table = quote(check.name.partition(".")[2])
            yield (
                f"{check.name} has {counted(others, 'difference')}. Stop every writer, and run `verify --repair "
                f"--delete-extra --table {table}`. If the application has already moved to the target, run "
                "`cutover --unchecked` instead"
            )


def no_writes_were_counted(_: CutoverAttempt, comparison: CutoverEvidence) -> Iterator[str]:
    yield from comparison.writes.obstacles


def every_node_answered(attempt: CutoverAttempt, comparison: CutoverEvidence) -> Iterator[str]:
    if (unreachable := comparison.writes.unreachable) and not attempt.accept_unreachable:
        yield (
            f"Nodes that cannot be asked may hold writes which the others lack: {some_of(unreachable, 3)}. "
            "Bring them up. If they are up and out of reach from here, give --accept-unreachable"
        )


def source_is_unchanged_on_rescan(attempt: CutoverAttempt, comparison: CutoverEvidence) -> Iterator[str]:
    """A source that cannot count its writes is scanned again. That is slow, so a no-go skips it."""
    if not comparison.writes.counted and not attempt.obstacles:
        for name, what in changed_since_scan(Passes(attempt.transfer), attempt.frozen).items():
            yield f"{name} {what}. Stop every writer, and sync once more"


def source_has_no_new_table(attempt: CutoverAttempt, _: CutoverEvidence) -> Iterator[str]:
    for name in sorted(attempt.current_plans.keys() - {plan.name for plan in attempt.migration.plans}):
        yield f"{name} was created during the check. Run `create` and `copy`, or set `skip: true` for it"


def target_has_no_unknown_table(attempt: CutoverAttempt, comparison: CutoverEvidence) -> Iterator[str]:
    """The playbook must account for every table on the target, unless --table limits the cut-over to some."""
    playbook, target = attempt.transfer.playbook, attempt.transfer.target
    if playbook.only_tables:
        return
    on_target = TargetRecords(target, playbook.target_keyspace).read()
    known = {plan.target.name for plan in attempt.migration.plans} | {*attempt.ignored, RECORDS_TABLE}
    skipped = {name for name, settings in playbook.tables.items() if settings.skip}
    for name, state in sorted(table_states(target, playbook.target_keyspace).items()):
        if name in known | skipped or name.startswith(DRILL_PREFIX) or state.status == DELETING:
            continue
        sources = [each.table.partition(".") for each in on_target.get(state.id, [])]
        if any(
            keyspace != playbook.keyspace or _is_skipped(playbook, table, skipped) for keyspace, _, table in sources
        ):
            continue  # It was filled from another keyspace, or from a table that this playbook leaves to another.
        fix = (
            "Carry it back with a playbook of its own (see docs/rollback.md)"
            if comparison.verification.backwards
            else "Check that the source needs none"
        )
        yield f"{playbook.target_keyspace}.{name} is only on the target. {fix}, and give --ignore-table {quote(name)}"


def every_region_is_ready(attempt: CutoverAttempt) -> Iterator[str]:
    if missing := missing_regions(attempt.transfer.target, attempt.migration.playbook):
        yield f"{missing}. Run `create`, which adds what is missing and waits for it"


def default_ttls_match(attempt: CutoverAttempt, _: CutoverEvidence) -> Iterator[str]:
    plans = [attempt.current_plans[pair.name] for pair in attempt.transfer.pairs]
    for mismatch in default_ttl_mismatches(attempt.transfer.target, plans).values():
        yield f"{mismatch} Run `sync --once`, which changes it or says what to do"


def source_has_every_change(attempt: CutoverAttempt, comparison: CutoverEvidence) -> Iterator[str]:
    """In a rollback, the source must have every change that was made on the target since the cut-over."""
    for check in comparison.verification.tables:
        conflicts = check.counts[Count.CONFLICTS]
        yield from _incomplete_or_rejected(check, attempt.accept_rejected)
        if conflicts and not attempt.accept_conflicts:
            file = check.file and attempt.migration.workspace.location(check.file)
            yield (
                f"{check.name} has {counted(conflicts)} that changed on the original cluster too, listed in "
                f"{file}. To keep the original's versions, give --accept-conflicts. To replace them with the "
                "target's, run `verify --reverse --repair --delete-extra --overwrite --yes`, which saves them first"
            )
        if others := count_differences(check) - conflicts - check.counts[Count.REJECTED]:
            yield (
                f"{check.name} has {counted(others, 'change')} that the original lacks. Stop every writer, and run "
                "`sync --reverse --once`"
            )


def _incomplete_or_rejected(check: TableCheck, accept_rejected: bool) -> Iterator[str]:
    if not check.complete:
        yield f"{check.name} could not be compared in full. Try again once its rows can be read and stand still"
    if (rejected := check.counts[Count.REJECTED]) and not accept_rejected:
        yield f"{check.name} has {counted(rejected, 'rejected row')}. Fix the cause, or give --accept-rejected"


def _is_skipped(playbook: Playbook, table: str, skipped: set[str]) -> bool:
    """A lookup is skipped along with the table that fills it."""
    entries = (entry for name in skipped for entry in playbook.tables[name].transforms)
    return table in skipped or any(entry.get("lookup", {}).get("table") == table for entry in entries)


Condition = Callable[[CutoverAttempt, CutoverEvidence], Iterator[str]]

# The conditions are checked in this order, and their obstacles are shown in it.
BEFORE_COMPARISON: list[Callable[[CutoverAttempt], Iterator[str]]] = [
    tables_exist_on_target,
    data_center_has_every_row,
    every_region_is_ready,
]
AFTER_COMPARISON: list[Condition] = [
    rows_match,
    no_writes_were_counted,
    every_node_answered,
    source_is_unchanged_on_rescan,
    source_has_no_new_table,
    target_has_no_unknown_table,
    default_ttls_match,
]
# For tables that are followed, these are checked before the freeze, and again during it.
WHEN_FOLLOWED: list[Condition] = [
    no_writes_were_counted,
    every_node_answered,
    source_has_no_new_table,
    target_has_no_unknown_table,
    default_ttls_match,
]
FOR_ROLLBACK: list[Condition] = [source_has_every_change, no_writes_were_counted, target_has_no_unknown_table]
