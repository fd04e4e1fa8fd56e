"""Answers one worker's messages during one pass, and remembers what that worker holds in case it is lost."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from migrate.engines import protocol
from migrate.engines.coordinator.coordinator import Coordinator
from migrate.engines.protocol import UnitOfJob
from migrate.engines.remote.credentials import AwsCredentials
from migrate.engines.rpc import RpcConnection
from migrate.state.shared_storage import SharedFile


class WorkerConnection:
    """`aws_credentials` returns the current credentials for a remote worker, and is None for a local one."""

    def __init__(self, coordinator: Coordinator, aws_credentials: Callable[[], AwsCredentials] | None = None) -> None:
        # This includes the units that have ended well, since their last receipts may not have been saved yet.
        self.unit_ids: set[int] = set()
        self._coordinator = coordinator
        self._aws_credentials = aws_credentials
        self._open_reads: Counter[bool] = Counter()  # by whether they are of the source

    def attach(self, rpc: RpcConnection) -> None:
        """Answer the messages that arrive on this connection from now on."""

        async def merge_shared(names: list[Path]) -> SharedFile:
            return await rpc.call(protocol.MERGE_SHARED_FILES, names)

        coordinator = self._coordinator
        rpc.handle(protocol.RENEW_LEASE, self.renew_lease)
        rpc.handle(protocol.NEXT_UNIT, self.next_unit)
        rpc.handle(protocol.END_UNIT, self.end_unit)
        rpc.handle(protocol.BEGIN_PAGE, coordinator.begin_page)
        rpc.handle(protocol.AFFORD_WRITES, coordinator.afford_writes)
        rpc.handle(protocol.END_PAGE, coordinator.end_page)
        rpc.handle(protocol.BEGIN_READ, self.begin_read)
        rpc.handle(protocol.END_READ, self.end_read)
        rpc.handle(protocol.PAY_FOR_READS, coordinator.limits.pay_for_reads)
        rpc.handle(protocol.ACQUIRE_WRITE_UNITS, coordinator.acquire_write_units)
        rpc.handle(protocol.REQUEST, coordinator.request)
        rpc.handle(protocol.CHECK_BEFORE_CHANGE, coordinator.check_before_change)
        rpc.handle(protocol.LOOK_UP, coordinator.look_up)
        rpc.handle(protocol.HEARTBEAT, coordinator.heartbeat)
        rpc.handle(protocol.GET_S3_ACCESS, coordinator.checkpoints.s3_access)
        rpc.handle(protocol.CHECKPOINT, partial(coordinator.checkpoints.checkpoint, merge_shared=merge_shared))
        rpc.handle(protocol.SAVE_NOW, coordinator.checkpoints.keep)

    async def renew_lease(self) -> AwsCredentials:
        """There is nothing to record, because the coordinator counts the lease from the last message of any kind."""
        assert self._aws_credentials
        return self._aws_credentials()

    async def next_unit(self) -> UnitOfJob | None:
        if taken := self._coordinator.next_unit(remote=self._aws_credentials is not None):
            self.unit_ids.add(taken.unit.id)
        return taken

    async def end_unit(self, unit_id: int, error: Exception | None) -> None:
        if error:
            self.unit_ids.remove(unit_id)
        self._coordinator.end_unit(unit_id, error)

    async def begin_read(self, rows: int, is_source: bool, is_page: bool = False) -> float:
        rate = await self._coordinator.limits.begin_read(rows, is_source, is_page)
        self._open_reads[is_source] += 1
        return rate

    async def end_read(self, is_source: bool) -> None:
        if self._open_reads[is_source]:  # otherwise it is a late message about a read of an earlier pass
            self._open_reads[is_source] -= 1
            self._coordinator.limits.end_read(is_source)

    def end_all_reads(self) -> None:
        for is_source in self._open_reads.elements():
            self._coordinator.limits.end_read(is_source)
        self._open_reads.clear()
