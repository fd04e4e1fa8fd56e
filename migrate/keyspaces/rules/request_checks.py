"""The parts of the rules that can be checked only when a request arrives.

`check_statement` sees a statement's text. Some rules also depend on bound values, on a table's present settings or on
the rows that are stored. The rehearsal target knows those facts, and asks here what the service makes of them. Each
message uses the service's own words where they are known.
"""

from typing import NamedTuple

from migrate.cql.statements import QualifiedName
from migrate.keyspaces import limits
from migrate.keyspaces.quotas import Quotas
from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.catalogue import (
    batch_contents,
    batch_size,
    capacity_settings,
    client_timestamps,
    column_mask,
    columns_per_write,
    compact_storage,
    ddl_without_wait,
    driver_consistency,
    duration_type,
    in_limit,
    invalid_definition,
    oversized_row,
    prepared_ddl,
    range_delete,
    table_options,
    throughput_quota,
    ttl_limit,
    ttl_setting,
    undocumented_syntax,
)

# The ids of the rules that find something the service ignores or does not document, but is not known to refuse.
DOUBTFUL_RULES = frozenset(
    module.RULE.id for module in (undocumented_syntax, compact_storage, column_mask, duration_type, table_options)
)
WAIT_FOR_DDL = "DDL is asynchronous. After it, poll system_schema_mcs until the object is listed and ACTIVE."


class Violation(NamedTuple):
    """Why the service refuses a request, how to fix it, and the id of the rule that `assess` reports it under."""

    message: str
    fix: str
    rule: str


# Reads and writes

TIMESTAMP_OUTSIDE_WINDOW = Violation(
    "The timestamp must be between 2 days in the past and 5 minutes in the future",
    "Stamp writes with the current time in microseconds, and keep older times in a column of their own.",
    client_timestamps.RULE.id,
)
TTL_TOO_LONG = Violation(
    f"The TTL is above {limits.MAX_TTL_SECONDS:,} seconds",
    f"Bind at most {limits.MAX_TTL_SECONDS}, or 0 for none.",
    ttl_limit.RULE.id,
)
ROW_WRITTEN_TWICE = Violation(batch_contents.ROW_TWICE.message, batch_contents.ROW_TWICE.fix, batch_contents.RULE.id)


def timestamp_window(now: float) -> tuple[float, float]:
    """The earliest and the latest write timestamp, in microseconds, that the service accepts at this Unix time."""
    return (now - limits.TIMESTAMP_SECONDS_BACK) * 1e6, (now + limits.TIMESTAMP_SECONDS_AHEAD) * 1e6


def timestamps_not_enabled(table: QualifiedName) -> Violation:
    message = "Client-side timestamps are not enabled for this table, so it has no USING TIMESTAMP or WRITETIME"
    return Violation(message, fixes.enable(table, "client_side_timestamps"), client_timestamps.RULE.id)


def ttl_not_enabled(table: QualifiedName) -> Violation:
    return Violation("TTL is not yet supported.", fixes.enable(table, "ttl"), ttl_setting.RULE.id)


def oversized(reason: str) -> Violation:
    """`reason` is what `row_limits.limit_violations` found wrong with a row."""
    fix = "Shorten or split the value, or keep it in Amazon S3 and store its name."
    return Violation(reason, fix, oversized_row.RULE.id)


def check_consistency(level: str, is_write: bool) -> Violation | None:
    supported = limits.WRITE_LEVELS if is_write else limits.READ_LEVELS
    if level in supported:
        return None
    return Violation(
        f"Consistency level {level} is not supported for this operation. "
        f"Supported consistency levels are: {', '.join(supported)}",
        "Set the driver's consistency level to LOCAL_QUORUM. Reads may also use LOCAL_ONE, at half the cost.",
        driver_consistency.RULE.id,
    )


def check_logged_batch_bytes(size: int) -> Violation | None:
    if size <= limits.LOGGED_BATCH_BYTES:
        return None
    return Violation("A logged batch can hold at most 4 MB", "Split it into smaller ones.", batch_size.RULE.id)


def check_column_count(count: int, ttl_enabled: bool) -> Violation | None:
    """The text of a statement shows neither the table's TTL setting nor the columns inside a bound JSON string."""
    hit = columns_per_write.check_count(count, ttl_enabled)
    return None if hit is None else Violation(hit.message, hit.fix, columns_per_write.RULE.id)


def check_range_delete_rows(rows: int) -> Violation | None:
    if rows <= (limit := limits.RANGE_DELETE_ROWS):
        return None
    return Violation(
        "Range delete requests are limited by the amount of items that can be deleted in a single range.",
        f"Delete ranges of at most {limit:,} rows, or each row by its key, or let the rows expire by TTL.",
        range_delete.RULE.id,
    )


def check_in_combinations(count: int, quotas: Quotas) -> Violation | None:
    if count <= (quota := quotas.in_subqueries):
        return None
    fix = f"Bind at most {quota} combinations at a time, and send those queries side by side."
    return Violation(f"IN can stand for at most {quota} queries", fix, in_limit.RULE.id)


# Schema changes

NOT_PREPARABLE = Violation(prepared_ddl.NOT_PREPARABLE.message, prepared_ddl.NOT_PREPARABLE.fix, prepared_ddl.RULE.id)
COUNTERS_WITH_TTL = Violation(
    "A table with counters cannot have a TTL",
    "Leave out default_time_to_live and the ttl property.",
    invalid_definition.RULE.id,
)
AUTO_SCALING_ON_DEMAND = Violation(
    capacity_settings.NEEDS_PROVISIONED.message,
    capacity_settings.NEEDS_PROVISIONED.fix,
    capacity_settings.RULE.id,
)


def not_ready(message: str) -> Violation:
    """An object was used or changed while an earlier schema change to it was still in progress."""
    return Violation(message, WAIT_FOR_DDL, ddl_without_wait.RULE.id)


def invalid_table(problem: str) -> Violation:
    return Violation(f"The table cannot be created: {problem}", "Correct it.", invalid_definition.RULE.id)


def check_table_units(operation: str, units: int, quotas: Quotas) -> Violation | None:
    """Checks a table's capacity units against its quota. `operation` is "read" or "write"."""
    hit = throughput_quota.check_units(operation, units, quotas)
    return None if hit is None else Violation(hit.message, hit.fix, throughput_quota.RULE.id)
