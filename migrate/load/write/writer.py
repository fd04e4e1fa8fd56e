"""Writing a batch, so that each row is either written, found to have expired, or rejected with a reason."""

import numpy as np

from migrate.cql.batch import Batch, TablePart
from migrate.cql.kernels import Bools, Ints
from migrate.engines.api import Worker
from migrate.keyspaces import limits
from migrate.keyspaces.meter import RowMeter
from migrate.keyspaces.row_limits import encoded_sizes, limit_violations
from migrate.load.side import TableSide
from migrate.load.statements import Templates
from migrate.load.write.delivery import Delivery, WriteResult
from migrate.load.write.sender import Sender
from migrate.load.write.stages import Stage, Stager
from migrate.plan.table_plan import TablePlan
from migrate.state.units import Task

ENABLE_TTL = "TTL to be turned on"


class Writer:
    """Writes batches to one table that has no counters. Jobs use it through a `GuardedWriter`."""

    def __init__(self, worker: Worker, task: Task, plan: TablePlan, target: TableSide) -> None:
        self._worker = worker
        self._task = task
        self._plan = plan
        self._target = target
        self._sender = Sender(worker, target, task.table)
        self._ttl_enabled = target.ttl_enabled and not plan.target.has_counters
        # Keyspaces bills `USING TTL 0` like any TTL, so it is sent there only where a default TTL must be overridden.
        has_default = target.default_ttl != 0 or bool(plan.target.default_ttl)
        self._omits_zero_ttls = target.cluster_info.capabilities.managed and not has_default
        self._meter = RowMeter(plan.target, plan.meter.client_timestamps or target.client_timestamps)
        self._exact = not (target.cluster_info.has_unset_values and plan.binds_unset)
        self._stagers: dict[tuple[bool, bool], Stager] = {}

    @property
    def has_written(self) -> bool:
        return self._sender.accepted > 0

    async def write(
        self, batch: Batch, chosen: Bools | None = None, *, suspect: bool = False, update_only: Bools | None = None
    ) -> WriteResult:
        """Write the `chosen` values, among which a null deletes its cell. By default all values but nulls are written.

        Set `suspect` for rows that were picked by key, since the target may have failed on them before.

        Rows that are marked in `update_only` are written with UPDATE statements alone, which leave the row marker and
        its expiry as they are. Nothing is sent for such a row if none of its values is chosen.
        """
        if not self._ttl_enabled and batch.expiring.any():
            await self._worker.request(self._task, ENABLE_TTL)
            self._ttl_enabled = True
            self._sender.refusals.table_changed()
        sizes, written = self._screen(batch)
        chosen = batch.values.present if chosen is None else chosen
        if self._target.buckets:  # first, so that no row ever points to nothing
            with self._worker.waiting("S3"):
                await self._target.buckets.store(batch, chosen & written.arrived(batch)[:, None])
        if self._plan.source.compact_storage and not self._plan.lookup:  # such a table has no row markers to copy
            update_only = (
                ~batch.key_outlives_cells() if update_only is None else update_only | ~batch.key_outlives_cells()
            )
        stages = self._stager(batch.part).stages(batch, chosen, update_only)
        if self._omits_zero_ttls and self._ttl_enabled:
            stages = [stage.without_zero_ttls() for stage in stages]
        await self._delivery(batch, stages, sizes, written).run(suspect=suspect)
        return written

    async def delete(self, batch: Batch) -> WriteResult:
        written = WriteResult()
        sizes = encoded_sizes(self._meter, batch)
        await self._delivery(batch, self._stager(batch.part).deletion(batch.keys), sizes, written).run(suspect=True)
        return written

    def _screen(self, batch: Batch) -> tuple[Ints, WriteResult]:
        """Return each row's billed size, and a result that already rejects the rows which the target cannot store."""
        written = WriteResult()
        sizes = encoded_sizes(self._meter, batch)
        if self._target.cluster_info.capabilities.limited:
            written.rejected = limit_violations(self._meter, batch, sizes, self._ttl_enabled)
        for row in np.flatnonzero(~batch.keys.present.all(axis=1)).tolist():
            written.rejected[row] = "part of the primary key is null, which only a COMPACT STORAGE table can hold"
        return sizes, written

    def _stager(self, part: TablePart) -> Stager:
        key = part.static, self._ttl_enabled
        if key not in self._stagers:
            # Use the lower of Keyspaces' two limits on columns, because another worker may turn TTL on at any moment.
            most = limits.COLUMNS_PER_WRITE_WITH_TTL if self._target.cluster_info.capabilities.limited else None
            templates = Templates(part, self._ttl_enabled, self._plan.client_timestamps)
            self._stagers[key] = Stager(templates, most, exact=self._exact)
        return self._stagers[key]

    def _delivery(self, batch: Batch, stages: list[Stage], sizes: Ints, written: WriteResult) -> Delivery:
        # Stamped before the read, so that whatever the application has written or deleted since then wins.
        return Delivery(self._sender, batch, stages, sizes, written, batch.read_at - self._plan.settle_seconds)
