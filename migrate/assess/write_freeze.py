"""Estimates how long the application must stop writing during the cut-over, and which limit decides that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from migrate.assess.figure import Figure, total
from migrate.assess.table_estimate import TableEstimate
from migrate.config.choices import Mode
from migrate.keyspaces import freeze
from migrate.keyspaces.quotas import Quotas

USUAL_WORKERS = 4  # the most that a local run starts unless it is told otherwise
_START_UP_SECONDS = 1  # of `sync` and `cutover` together


@dataclass(frozen=True)
class ReadLimits:
    """The limits on the speed of a scan, other than the account's quotas."""

    rows_per_second: int | None = None  # from the source
    read_units: int | None = None  # a second, over all tables of the target
    workers: int = USUAL_WORKERS
    provisioned: Mapping[str, int] = field(default_factory=dict)  # read units a second, by the table's full name
    # Whether the source is older than 4.0 and so needs one more scan. None means that its version is not known.
    needs_extra_scan: bool | None = None
    cannot_follow: str | None = None  # why the source's commit logs cannot be read, if that is known


@dataclass(frozen=True)
class WriteFreeze:
    """The length of the write freeze. Each time is a lower bound, since slower clusters and late changes add to it."""

    seconds: Figure
    source_scan: Figure
    target_scan: Figure
    needs_extra_scan: bool | None
    limited_by: str  # the limit on the slower scan, in words


def write_freeze(estimates: Sequence[TableEstimate], quotas: Quotas, limits: ReadLimits) -> WriteFreeze | None:
    """Return the estimate, or None if no table needs a freeze. Counter tables need one even under dual writes."""
    frozen = [each for each in estimates if each.mode is Mode.FREEZE or each.table.has_counters]
    frozen = [each for each in frozen if each.mode is not Mode.AGE_OUT]
    if not frozen:
        return None
    sizes = [
        freeze.ScanSize(
            each.rows.value,
            each.verify_read_units.value,
            limits.provisioned.get(each.table.full_name, quotas.table_read_units),
        )
        for each in frozen
    ]
    source = _source_times(frozen, limits)
    target = {
        _workers(limits): _client_seconds(frozen, total(each.rows for each in frozen).value, limits),
        "the read units a second that a table serves": freeze.target_scan_seconds(sizes, None),
        "the playbook's `read_units`": freeze.target_scan_seconds(sizes, limits.read_units),
    }
    limited_by, _ = max([*source.items(), *target.items()], key=lambda each: each[1])
    source_scan, target_scan = max(source.values()), max(target.values())
    seconds = freeze.freeze_seconds(source_scan, target_scan, needs_extra_scan=bool(limits.needs_extra_scan))
    partial = any(each.rows.at_least or each.stored_bytes.at_least for each in frozen)
    return WriteFreeze(
        Figure(seconds if partial else max(seconds, _START_UP_SECONDS), partial),
        Figure(source_scan, partial),
        Figure(target_scan, partial),
        limits.needs_extra_scan,
        limited_by,
    )


def source_scan_seconds(estimates: Sequence[TableEstimate], limits: ReadLimits) -> float:
    """The least time in which the source's rows of these tables can be read once."""
    return max(_source_times(estimates, limits).values())


def _source_times(estimates: Sequence[TableEstimate], limits: ReadLimits) -> dict[str, float]:
    """Return the time for one scan of the source under each limit.

    A lookup table adds nothing, because it is filled from its base table's scan. Rows that a filter leaves out are
    still read.
    """
    scanned = [each for each in estimates if not each.is_lookup]
    rows = sum(each.source_rows for each in scanned)
    by_limit = freeze.source_scan_seconds([freeze.ScanSize(rows, 0)], limits.rows_per_second)
    return {_workers(limits): _client_seconds(scanned, rows, limits), "the playbook's `rows_per_second`": by_limit}


def _client_seconds(estimates: Sequence[TableEstimate], rows: float, limits: ReadLimits) -> float:
    return freeze.client_scan_seconds(rows, sum(each.encoded_bytes.value for each in estimates), limits.workers)


def _workers(limits: ReadLimits) -> str:
    return f"the speed of the toolkit itself with `workers: {limits.workers}`"
