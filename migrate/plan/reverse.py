"""Reversing a plan, so that a rollback can write rows of the target to the original table."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from pydantic import InstanceOf

from migrate.config.choices import Mode
from migrate.cql.batch import Batch, TablePart
from migrate.cql.schema import Keyspace, Table
from migrate.plan.outcome import Change
from migrate.plan.table_plan import TablePlan, TransformStep
from migrate.plan.transform import Transform


class _ReversedStep(Transform):
    """A transform that runs the `undo` method of one step of a plan."""

    step: InstanceOf[TransformStep]

    @property
    def name(self) -> str:
        return f"{self.step.transform.name}, in reverse,"

    def schema_for(self, table: Table) -> Table:
        return self.step.before

    def apply(self, batch: Batch, table: Table) -> Batch:
        return self.step.transform.undo(batch, table)

    def changes(self, before: Table, after: Table) -> Iterable[Change]:
        return ()

    def origin(self, column: str) -> str:
        return self.step.transform.successors(self.step.after).get(column, column)

    def keeps_keys(self, before: Table) -> bool:
        return self.step.transform.keeps_keys(self.step.before)


def reversed_plan(plan: TablePlan) -> TablePlan:
    """Return the plan that turns rows of the target into rows of the original table.

    Columns that were dropped on the way to the target are left out, so they are never written. The mode is `freeze`,
    whose writes get the current time as their timestamp, because they must replace what the original holds.
    """
    kept = tuple(column for column in plan.source.columns if column.name not in _dropped_columns(plan))
    undone = tuple((_ReversedStep(step=step), step.before) for step in reversed(plan.steps))
    return TablePlan(
        plan.target,
        replace(plan.source, columns=kept),
        undone,
        Mode.FREEZE,
        settle_seconds=plan.settle_seconds,
        secrets=plan.secrets,
    )


def with_original_expiries(plan: TablePlan) -> TablePlan:
    """The plan without the transforms that set expiries, so that a cell which expires on the source shows as such."""
    return replace(plan, transforms=tuple(each for each in plan.transforms if not each[0].counts_from_writes))


def changed_on_source(
    plan: TablePlan, on_target: TablePart, original: TablePart, columns: Collection[int], *, strict: bool = False
) -> set[int]:
    """Translate positions among the target's value columns into positions among the original table's.

    A user's own transform can compute a column from others without saying which. Unless `strict` is set, such a column
    of the target maps to all of the original's columns, and such a column of the original is always included.
    """
    places = {column.name: at for at, column in enumerate(original.values)}
    origins = [plan.origin(column.name) for column in on_target.values]
    found = {places[origins[at]] for at in columns if origins[at] in places}
    if strict or not columns:
        return found
    if any(origins[at] not in original.places for at in columns):
        return set(places.values())
    return found | {at for name, at in places.items() if name not in origins}


def rollback_obstacles(
    plan: TablePlan, plans: Sequence[TablePlan], on_target: Keyspace, left: Collection[str] = ()
) -> Iterator[str]:
    """Yield a sentence for each reason why a table cannot be rolled back.

    `plans` includes the table's lookup tables, and `on_target` is the target's current schema. `left` are the columns
    that were no longer copied at the cut-over, which the target cannot drop.
    """
    for transform, before, _ in plan.steps:
        if why := transform.loses(before):
            yield f"{transform.name} cannot be reversed, as {why}. See docs/rollback.md, or set `skip: true`."
    if keys := [column.name for column in plan.source.primary_key if column.name in _dropped_columns(plan)]:
        yield f"its key column {keys[0]} was dropped after it was hashed. Set `skip: true`."
    for lookup in (each for each in plans if each.base_table == plan.name):
        if only_there := sorted(
            _dropped_columns(plan) & {lookup.origin(column.name) for column in lookup.target.columns}
        ):
            yield (
                f"only its lookup {lookup.short_name} has {', '.join(only_there)}, and changes there would not go "
                f"back. Carry them over yourself, and set `skip: true` for {lookup.short_name}."
            )
    if (table := on_target.tables.get(plan.target.name)) is None:
        yield f"{plan.target.full_name} does not exist. Check the playbook's target, or set `skip: true`."
    elif new := sorted({each.name for each in table.columns} - {*left, *(each.name for each in plan.target.columns)}):
        yield f"{table.full_name} has gained {', '.join(new)}. Add the same to the original table first."


def _dropped_columns(plan: TablePlan) -> set[str]:
    """Return the names of the source's columns that were never copied."""
    return {
        replace(plan, transforms=plan.transforms[:at]).origin(name)
        for at, step in enumerate(plan.steps)
        for name in step.transform.left_behind
    }
