"""`TablePlan`, which decides what is written to one table of the target."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from migrate.config.choices import Mode, UnknownTtl
from migrate.config.variables import conceal
from migrate.cql.batch import Batch, TablePart
from migrate.cql.cells import any_in_row
from migrate.cql.schema import Table
from migrate.keyspaces.meter import RowMeter
from migrate.plan.folder import S3Folder
from migrate.plan.outcome import Applied, Change, apply_or_reject

if TYPE_CHECKING:
    from migrate.plan.transform import Transform


class TransformStep(NamedTuple):
    """One transform of a plan, with the table's schema before and after it."""

    transform: Transform
    before: Table
    after: Table


@dataclass(frozen=True)
class TablePlan:
    """A source table, the transforms that are applied to it, and the target table that results.

    Plans are pickled and sent to workers, so they hold no credentials of either cluster.
    """

    source: Table
    target: Table
    transforms: tuple[tuple[Transform, Table], ...] = ()  # each with the table that it produces
    mode: Mode = Mode.FREEZE
    unknown_ttl: UnknownTtl | None = None
    settle_seconds: float = 60
    lookup: str | None = None  # if the target is a lookup table, its name in the playbook
    multi_region: bool = field(default=False, kw_only=True)  # If so, the target keeps a timestamp for every cell.
    binds_unset: bool = field(default=True, kw_only=True)  # False if the target was found to mishandle unset values
    # The playbook's variables whose names suggest a secret. A transform's options may hold them.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False, kw_only=True)

    @property
    def short_name(self) -> str:
        """The name by which the playbook refers to the table."""
        return self.lookup or self.source.name

    @property
    def name(self) -> str:
        """The name by which the journal and all messages refer to the table."""
        return f"{self.source.keyspace}.{self.short_name}"

    @property
    def base_table(self) -> str | None:
        """For a lookup table, the name of the plan whose scan of the source also fills this table."""
        return self.source.full_name if self.lookup else None

    @property
    def client_timestamps(self) -> bool:
        """Whether writes carry their own timestamp. Counters take none, and the setting would only enlarge them."""
        return self.mode is Mode.DUAL_WRITES and not self.source.has_counters

    @property
    def meter(self) -> RowMeter:
        return RowMeter(self.target, self.client_timestamps or self.multi_region)

    @cached_property
    def steps(self) -> tuple[TransformStep, ...]:
        befores = self.source, *(table for _, table in self.transforms)
        return tuple(
            TransformStep(each, before, after) for (each, after), before in zip(self.transforms, befores, strict=False)
        )

    @property
    def buckets(self) -> frozenset[str]:
        return frozenset(bucket for transform, _ in self.transforms for bucket in transform.s3_buckets)

    @property
    def folders(self) -> frozenset[S3Folder]:
        """The folders in S3 that the target's rows can point into."""
        return _folders(self.steps)

    @property
    def inherited_folders(self) -> frozenset[S3Folder]:
        """Those of `folders` that a lookup table shares with its base table."""
        return _folders(self.steps[: self._branches_at])

    @property
    def _branches_at(self) -> int:
        """The position of the step at which a lookup table leaves its base table's plan, or 0."""
        return max((at for at, step in enumerate(self.steps) if step.transform.branches), default=0)

    @property
    def counts_from_writes(self) -> bool:
        """Whether a transform counts expiries from the start of the copy, or from each row's last write."""
        return any(transform.counts_from_writes for transform, _ in self.transforms)

    @cached_property
    def from_statics(self) -> bool:
        """Whether the target has a row for each partition's statics, and none for the source's rows."""
        return any(step.transform.reads_statics(step.before) for step in self.steps)

    @cached_property
    def row_filter(self) -> TablePlan | None:
        """The part of this plan that decides whether a partition's statics are copied, if any part does.

        It runs up to the last step that may leave rows out. Statics are copied only if it keeps a row of their
        partition.
        """
        if not (self.from_statics or self.target.statics):
            return None
        shared = takewhile(lambda step: not step.transform.branches, self.steps)
        ends = [end for end, step in enumerate(shared, 1) if step.transform.leaves_rows_out(step.before)]
        if not ends:
            return None
        return TablePlan(self.source, self.steps[ends[-1] - 1].after, self.transforms[: ends[-1]])

    @cached_property
    def rekeyed(self) -> bool:
        """Whether a row's key on the target may differ from its key on the source."""
        return not all(step.transform.keeps_keys(step.before) for step in self.steps)

    @cached_property
    def traceable(self) -> bool:
        """Whether `trace` can find the source key of every row of the target."""
        reversible = all(each.keeps_keys(before) or not each.loses(before) for each, before, _ in self.steps)
        return reversible and not self.keys_not_held

    @property
    def keys_not_held(self) -> list[str]:
        """The source's key columns that cannot be read from a row of the target."""
        held = {self.origin(column.name) for column in self.target.columns}
        held -= {self.origin(column.name) for column in self.target.columns if column.stored_as}
        return [column.name for column in TablePart(self.source, self.from_statics).keys if column.name not in held]

    def takes(self, part: TablePart) -> bool:
        """Whether the target gets anything from this part of the source, which is its rows or its statics."""
        return not self.lookup or part.static == self.from_statics

    def apply(self, batch: Batch) -> Applied:
        """Transform rows of the source into rows of the target. One row can give none, one or several.

        This does not know whether any row of a partition is kept, so it cannot leave out the statics of a partition
        that has none left. `apply_plan` in `migrate.load.read.statics` does that.
        """
        if not self.transforms:
            return Applied(batch.project(self.target), np.arange(len(batch)), {})
        steps = [(each.name, partial(_checked, each.apply, after)) for each, _, after in self.steps]
        taken = batch if self.takes(batch.part) else batch[np.arange(0)]
        result, origins, rejected = _through(
            taken, steps, TablePart(self.target, batch.part.static and not self.lookup)
        )
        # Statics and counter rows do not exist unless they have a value.
        kept = ~result.key_only if result.part.static or self.target.has_counters else np.ones(len(result), bool)
        if self.rekeyed and not (whole := result.keys.present.all(axis=1)).all():
            rejected |= dict.fromkeys(origins[kept & ~whole].tolist(), "part of its key on the target would be null")
            kept &= ~np.isin(origins, list(rejected))
        return Applied(result, origins, rejected) if kept.all() else Applied(result[kept], origins[kept], rejected)

    def trace(self, batch: Batch) -> Applied:
        """Find the source keys of some rows of the target. Only the keys of the result mean anything.

        Unless the plan is `traceable`, they are a guess.
        """
        steps = [
            (each.name, partial(_checked, each.project_back if each.keeps_keys(before) else each.undo, before))
            for each, before, _ in reversed(self.steps)
        ]
        result, origins, rejected = _through(batch, steps, TablePart(self.source, batch.part.static))
        result = result.project(self.source, static=batch.part.static or self.from_statics)
        whole = ~any_in_row(~result.keys.present)
        return Applied(result[whole], origins[whole], rejected)

    def origin(self, column: str) -> str:
        """Return the name of the source's column from which a column of the target was made."""
        for transform, _ in reversed(self.transforms):
            column = transform.origin(column)
        return column

    def changes(self) -> list[Change]:
        """List what the application must do differently. A lookup table leaves out what its base table lists."""
        return [
            Change(conceal(change.text, self.secrets), conceal(change.cql, self.secrets), transform.name)
            for transform, before, after in self.steps[self._branches_at :]
            for change in transform.changes(
                before, replace(after, keyspace=self.target.keyspace, name=self.target.name)
            )
        ]

    def digests(self) -> dict[str, str]:
        """Return what must not change while a copy is unfinished. Journals store these values, so keep them stable."""
        columns = [
            [column.name, column.kind, column.descending, [[str(inner), inner.fields] for inner in column.type.walk()]]
            for column in self.source.columns
        ]
        transforms = json.dumps([each.digest() for each, _ in self.transforms], sort_keys=True)
        return {
            "source schema": _hash(json.dumps(columns)),
            "transforms": transforms if conceal(transforms, self.secrets) == transforms else _hash(transforms),
            "target table": self.target.full_name,
            "mode": self.mode.value,
        }


def _folders(steps: Iterable[TransformStep]) -> frozenset[S3Folder]:
    return frozenset(folder for step in steps if (folder := step.transform.folder(step.before)))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _through(batch: Batch, steps: Iterable[tuple[str, Callable[[Batch], Batch]]], end: TablePart) -> Applied:
    """Run the batch through each step in turn, and collect the rows that any step fails on."""
    rejected: dict[int, str] = {}
    batch = replace(batch, origins=np.arange(len(batch)))
    for name, step in steps:
        result = apply_or_reject(step, batch, name, rejected)
        if result is None or (result.part.static and not result.part.values):
            return Applied(Batch.empty(end, batch.read_at), np.arange(0), rejected)
        batch = result
    assert batch.origins is not None
    return Applied(batch.project(end.table), batch.origins, rejected)


def _checked(method: Callable[[Batch, Table], Batch], table: Table, batch: Batch) -> Batch:
    result = method(batch, table)
    if not isinstance(result, Batch) or result.origins is None or result.part.table.columns != table.columns:
        raise TypeError("it must return the batch that it was given, indexed and then projected to the table")
    return result
