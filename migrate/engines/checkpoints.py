"""Checkpoints: the receipts of finished work, and the Parquet files that go with them.

A worker collects them in a `PendingCheckpoint`. It sends the files as bytes, because it may not share the coordinator's
disk. The coordinator's `CheckpointWriter` writes the files first, and then records them and the receipts in the journal
in one transaction.

If the workspace is in S3, a worker on Spark uploads the files that grow with the table itself, and sends only their
names.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from migrate.state import parquet
from migrate.state.files import atomic_write, is_shared
from migrate.state.fingerprints import FINGERPRINTS
from migrate.state.journal import Journal, output_folder
from migrate.state.s3 import S3Access
from migrate.state.shared_storage import SharedFile, SharedStorage
from migrate.state.units import OutputFile, Receipt, Task, WorkUnit

_FILES_PER_MERGE = 128  # each checkpoint makes at least one file, which over days would come to millions
_SHARED_KINDS = FINGERPRINTS, "snapshot", "untimed"  # those that can have an entry for every row

MergeShared = Callable[[list[Path]], Awaitable[SharedFile]]  # has a worker merge the shared files with these names


class EncodedFile(NamedTuple):
    """A Parquet file on its way from a worker to the coordinator."""

    task: Task
    kind: str
    rows: int
    data: bytes
    unit_id: int | None = None  # is set if the file counts only once that unit is done

    @classmethod
    def of(cls, task: Task, kind: str, rows: pa.Table, unit_id: int | None = None) -> EncodedFile:
        return cls(task, kind, len(rows), parquet.encode(rows), unit_id)


class UploadedFile(NamedTuple):
    """A shared file that a worker has put in S3. The other fields are those of an `EncodedFile`."""

    task: Task
    kind: str
    file: SharedFile
    unit_id: int | None


class PendingCheckpoint:
    """What a worker has finished since its last checkpoint. The output of `unresumable` tasks is kept apart by unit."""

    def __init__(self, unresumable: Container[Task]) -> None:
        self.receipts: dict[int, Receipt] = defaultdict(Receipt)
        self.bytes = 0
        self._unresumable = unresumable
        self._outputs: dict[tuple[Task, str, int | None], list[pa.Table]] = defaultdict(list)

    def add(self, unit: WorkUnit, receipt: Receipt) -> None:
        self.receipts[unit.id].add(receipt)
        for kind, table in receipt.outputs:
            self._outputs[unit.task, kind, unit.id if unit.task in self._unresumable else None].append(table)
            self.bytes += table.get_total_buffer_size()

    def make_files(self, storage: SharedStorage, shared_folder: Path | None) -> list[EncodedFile | UploadedFile]:
        files: list[EncodedFile | UploadedFile] = []
        for (task, kind, unit_id), tables in self._outputs.items():
            rows = pa.concat_tables(tables)
            if shared_folder and kind in _SHARED_KINDS:
                file = storage.write(output_folder(shared_folder, task, kind), rows.schema, [rows])
                files.append(UploadedFile(task, kind, file, unit_id))
            else:
                files.append(EncodedFile.of(task, kind, rows, unit_id))
        return files


class CheckpointWriter:
    """Saves the workers' checkpoints.

    `unresumable` has the ids of units that cannot go on from a cursor. Their receipts and files are held back until
    the unit is done.
    """

    def __init__(self, journal: Journal, unresumable: Container[int]) -> None:
        self._journal = journal
        self._unresumable = unresumable
        self._held_receipts: dict[int, Receipt] = defaultdict(Receipt)
        self._held_files: dict[int, list[OutputFile]] = defaultdict(list)
        self._unmerged: dict[tuple[Task, str, bool], list[OutputFile]] = defaultdict(list)  # also by whether shared

    @property
    def shared_folder(self) -> Path | None:
        """The name of the journal's folder in the workspace, if that is in S3."""
        return self._journal.folder.relative_to(self._journal.directory) if self._journal.workspace.mirror else None

    async def s3_access(self) -> S3Access:
        return await asyncio.to_thread(self._journal.s3_access)

    async def checkpoint(
        self,
        receipts: dict[int, Receipt],
        encoded_files: Sequence[EncodedFile | UploadedFile],
        merge_shared: MergeShared | None = None,
    ) -> None:
        files: list[OutputFile] = []
        for encoded in encoded_files:
            file = await asyncio.to_thread(self._write, encoded)
            (files if encoded.unit_id is None else self._held_files[encoded.unit_id]).append(file)
        for unit_id in [each for each in receipts if each in self._unresumable]:
            self._held_receipts[unit_id].add(receipts.pop(unit_id))
            if self._held_receipts[unit_id].done:
                receipts[unit_id] = self._held_receipts.pop(unit_id)
                files += self._held_files.pop(unit_id, [])
        self._journal.checkpoint(receipts, files)
        for file in files:
            alike = file.task, file.kind, is_shared(file.path)
            self._unmerged[alike].append(file)
            if len(self._unmerged[alike]) == _FILES_PER_MERGE:
                await self._merge(self._unmerged.pop(alike), merge_shared)

    async def keep(self, encoded: EncodedFile) -> None:
        """Save a file at once and for good, whatever becomes of the unit that produced it."""
        file = await asyncio.to_thread(self._write, encoded)
        await asyncio.to_thread(self._journal.persist_file, file.path)

    def discard(self, unit_id: int) -> None:
        """Forget the part of an unresumable unit that a lost worker did."""
        self._held_receipts.pop(unit_id, None)
        for file in self._held_files.pop(unit_id, []):
            file.path.unlink()

    def _write(self, encoded: EncodedFile | UploadedFile) -> OutputFile:
        if isinstance(encoded, UploadedFile):
            name, rows = encoded.file
            return OutputFile(encoded.task, encoded.kind, self._journal.add_shared_file(name), rows)
        path = self._journal.new_file(encoded.task, encoded.kind)
        with atomic_write(path) as file:
            file.write(encoded.data)
        return OutputFile(encoded.task, encoded.kind, path, encoded.rows)

    async def _merge(self, files: list[OutputFile], merge_shared: MergeShared | None) -> None:
        task, kind, paths = files[0].task, files[0].kind, [file.path for file in files]
        if is_shared(paths[0]):
            assert merge_shared
            name, rows = await merge_shared([each.relative_to(self._journal.directory) for each in paths])
            path = self._journal.add_shared_file(name)
        else:
            path = self._journal.new_file(task, kind)
            rows = await asyncio.to_thread(parquet.merge, paths, path)
        self._journal.replace_files(paths, OutputFile(task, kind, path, rows))
