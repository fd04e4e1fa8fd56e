"""Adapting a table's plan to a target that was found to behave otherwise than the toolkit assumes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from migrate.cql.schema import Column, Table
from migrate.keyspaces.behaviour import TargetBehaviour
from migrate.plan.table_plan import TablePlan


def adapted(plan: TablePlan, behaviour: TargetBehaviour) -> TablePlan:
    if not behaviour.takes_unset_values:
        plan = replace(plan, binds_unset=False)
    if not behaviour.keeps_decimal_scale:
        # The source's columns are marked too, because a rollback compares the two sides in those.
        plan = replace(plan, source=_ignoring_scale(plan.source), target=_ignoring_scale(plan.target))
    return plan


def compares_by_value(plan: TablePlan) -> bool:
    return any(column.ignores_scale for column in plan.target.columns)


def obstacles(plans: Sequence[TablePlan], behaviour: TargetBehaviour) -> Iterator[str]:
    """Yield a message for each plan that no adaptation can make safe on such a target."""
    for plan in plans:
        if plan.client_timestamps and not behaviour.orders_past_timestamps:
            yield (
                f"{plan.name} cannot use dual_writes, because the target was found not to order writes by their "
                "timestamps. The copy could overwrite the application's newer writes. Use `mode: freeze` for it."
            )
        keys = [column.name for column in plan.target.primary_key if _has_decimals(column)]
        if keys and not behaviour.keeps_decimal_scale:
            yield (
                f"{plan.name} has a decimal in its key column {keys[0]}, and the target was found to change the scale "
                "of decimals. Rows could merge, or be taken for extra ones. Give that column a `cast` to text."
            )


def _ignoring_scale(table: Table) -> Table:
    return replace(table, columns=tuple(replace(each, ignores_scale=_has_decimals(each)) for each in table.columns))


def _has_decimals(column: Column) -> bool:
    return "decimal" in column.type.names
