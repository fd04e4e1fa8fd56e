"""Applying a plan to rows of the source, so that a partition's statics are copied only along with one of its rows.

Statics come in a batch of their own, so a transform that leaves rows out cannot tell what should become of them.
Here the partition's rows decide: those on the same page where they are enough, and else those of a read by key.
"""

import asyncio
from contextlib import aclosing
from enum import IntEnum

import numpy as np

from migrate.cql.batch import Batch, TablePart
from migrate.load.read.reader import Page, TableReader
from migrate.load.read.walk import walk_partition
from migrate.plan.outcome import Applied
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Counts
from migrate.state.units import Key

_PARTITIONS_AT_ONCE = 16
_UNDECIDED = "a transform failed on a row of this partition and kept no other, so its statics may have to stay behind"


class _RowsOutcome(IntEnum):
    """What became of a partition's rows. Where they differ, the highest value counts."""

    LEFT_OUT = 0
    FAILED = 1
    KEPT = 2


async def apply_plan(plan: TablePlan, reader: TableReader, batch: Batch, page: Page | None = None) -> Applied:
    """Like `TablePlan.apply`, for a batch that `reader` has read. The scanned `page` that it is from saves reads."""
    if not (batch.part.static and plan.row_filter and len(batch)):
        return plan.apply(batch)
    outcomes = await _partition_outcomes(plan.row_filter, reader, batch, page)
    kept = np.flatnonzero(outcomes == _RowsOutcome.KEPT)
    result, origins, rejected = plan.apply(batch[kept])
    reasons = dict.fromkeys(np.flatnonzero(outcomes == _RowsOutcome.FAILED).tolist(), _UNDECIDED)
    return Applied(result, kept[origins], reasons | {int(kept[row]): why for row, why in rejected.items()})


async def _partition_outcomes(plan: TablePlan, reader: TableReader, statics: Batch, page: Page | None) -> np.ndarray:
    """Find out what the plan does with the rows of each of these partitions.

    A partition without rows counts as kept here, because the transforms decide on its statics themselves.
    """
    outcomes = np.where(statics.counted, _RowsOutcome.KEPT, _RowsOutcome.LEFT_OUT)
    settled = statics.counted.copy()
    keys = statics.keys.pack().tolist()
    for rows in (each for each in (page.batches if page else ()) if not each.part.static):
        partitions = rows.keys[:, : len(statics.part.keys)].pack().tolist()
        ranked = sorted(zip(_row_outcomes(plan, rows).tolist(), partitions, strict=True))
        best = {key: outcome for outcome, key in ranked}
        # In an ordered scan, only the last partition of a page can go on in the next.
        whole = best.keys() - partitions[-1:] if reader.side.cluster_info.capabilities.ordered_scans else set()
        outcomes = np.maximum(outcomes, [best.get(key, _RowsOutcome.LEFT_OUT) for key in keys])
        settled |= (outcomes == _RowsOutcome.KEPT) | np.array([key in whole for key in keys])
    unsettled = np.flatnonzero(~settled)
    counts = page.receipt.counts if page else Counts()
    for start in range(0, len(unsettled), _PARTITIONS_AT_ONCE):
        some = unsettled[start : start + _PARTITIONS_AT_ONCE]
        outcomes[some] = await asyncio.gather(
            *(_read_outcome(plan, reader, statics.keys.row(at), counts) for at in some)
        )
    return outcomes


def _row_outcomes(plan: TablePlan, rows: Batch) -> np.ndarray:
    outcomes = np.full(len(rows), _RowsOutcome.LEFT_OUT)
    _, origins, rejected = plan.apply(rows)
    outcomes[list(rejected)] = _RowsOutcome.FAILED
    outcomes[origins] = _RowsOutcome.KEPT
    return outcomes


async def _read_outcome(plan: TablePlan, reader: TableReader, key: Key, counts: Counts) -> int:
    """Read a partition from its start until the plan keeps one of its rows, or it ends."""
    part, selection, outcome = TablePart(reader.side.table), reader.selection, int(_RowsOutcome.LEFT_OUT)
    async with aclosing(walk_partition(reader, key)) as steps:
        async for step in steps:
            if len(held := np.flatnonzero(selection.holds(part, step.cells))):
                rows = selection.batch(part, step.cells[held], np.full(len(held), step.read.read_at))
                await reader.pay([rows], counts)
                outcome = max(outcome, int(_row_outcomes(plan, rows).max()))
            if outcome == _RowsOutcome.KEPT:
                break
    return outcome
