"""Everything that decides what lands in one target table."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from migrate.config.choices import Mode, UnknownTtl
from migrate.cql.batch import Batch
from migrate.cql.kernels import Ints
from migrate.cql.schema import Table
from migrate.keyspaces.meter import Meter

if TYPE_CHECKING:
    from migrate.plan.transform import Transform


@dataclass(frozen=True)
class TablePlan:
    """Frozen, picklable and free of secrets."""

    source: Table
    target: Table
    transforms: tuple[tuple[Transform, Table], ...] = ()  # each with the table that it leaves
    mode: Mode = Mode.FREEZE
    unknown_ttl: UnknownTtl | None = None
    settle_seconds: float = 60

    @property
    def name(self) -> str:
        return self.source.full_name

    @property
    def client_timestamps(self) -> bool:
        """Counters take no timestamp, and the setting would only make each one larger."""
        return self.mode is Mode.DUAL_WRITES and not self.source.has_counters

    @property
    def meter(self) -> Meter:
        return Meter(self.target, self.client_timestamps)

    def apply(self, batch: Batch) -> tuple[Batch, Ints]:
        """The target's rows, and for each one the row of `batch` that it came from."""
        for transform, table in self.transforms:
            batch = transform.apply(batch, table)
        batch = batch.project(self.target, {})
        if self.transforms and (batch.part.static or self.target.has_counters):  # these are nothing without a value
            kept = np.flatnonzero(~batch.key_only)
            return batch[kept], kept
        return batch, np.arange(len(batch))

    def origin(self, column: str) -> str:
        """The source's name for a column of the target."""
        for transform, _ in reversed(self.transforms):
            column = transform.origin(column)
        return column

    def digests(self) -> dict[str, str]:
        """What must not change under a half-made copy, by the name that an error gives it. Journals store these."""
        columns = [
            [column.name, column.kind, column.descending, [[str(inner), inner.fields] for inner in column.type.walk()]]
            for column in self.source.columns
        ]
        transforms = [[type(each).__name__, each.model_dump(exclude_defaults=True)] for each, _ in self.transforms]
        return {
            "source schema": hashlib.sha256(json.dumps(columns).encode()).hexdigest()[:12],
            "transforms": json.dumps(transforms, sort_keys=True),
            "target table": self.target.full_name,
            "mode": self.mode.value,
        }
