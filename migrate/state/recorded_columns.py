"""Keeps the columns that a table was last copied with, so that a later change of its schema can be named."""

from collections.abc import Mapping

from migrate.plan.table_plan import TablePlan
from migrate.state.table_record import RecordedColumns


def with_columns_of(plan: TablePlan, before: RecordedColumns | None) -> RecordedColumns:
    """Returns the record of a table that is now copied by this plan."""
    target = [column.name for column in plan.target.columns]
    left = sorted({*before.target, *before.left}.difference(target)) if before else []
    source = {column.name: str(column.type) for column in plan.source.columns}
    return RecordedColumns(source, target, left, before.drops if before else {})


def columns_dropped_again(plan: TablePlan, before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Returns the source's columns that have lost their values between two readings of the times of its drops."""
    return [each.name for each in plan.source.columns if now.get(each.name) != before.get(each.name)]
