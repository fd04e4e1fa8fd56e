"""`Transform`, the interface that every transform implements."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PrivateAttr

from migrate.cql.batch import Batch
from migrate.cql.cells import Cells
from migrate.cql.schema import Table
from migrate.plan.folder import S3Folder
from migrate.plan.outcome import Change, RowsError


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given, list[str] | str),
    AfterValidator(_distinct),
]


class Transform(BaseModel):
    """A pure change to a table and its rows. The model's fields are its options in the playbook.

    The same row must always give the same result, because `verify` and `sync` work it out again.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    branches: ClassVar[bool] = False  # true if it fills a second table and leaves the first unchanged
    counts_from_writes: ClassVar[bool] = False  # true if it needs `Batch.since`, which costs a WRITETIME read

    _name: str = PrivateAttr("")
    _options: dict[str, Any] = PrivateAttr(default_factory=dict)  # as the playbook gives them
    _rebuild: tuple[Callable[..., Transform], tuple[Any, ...]] | None = PrivateAttr(None)

    @property
    def name(self) -> str:
        """The name by which the playbook refers to it."""
        return self._name

    @abstractmethod
    def schema_for(self, table: Table) -> Table:
        """Return the table after the change. Raise a ValueError that gives a remedy if the options do not fit it."""

    @abstractmethod
    def apply(self, batch: Batch, table: Table) -> Batch:
        """Return the changed rows as rows of `table`, which is what `schema_for` returned.

        Index the batch to leave rows out or repeat them, and `project` it to change their columns. A row on which this
        raises is rejected.
        """

    def undo(self, batch: Batch, table: Table) -> Batch:
        """Reverse `apply`: return changed rows as rows of `table`, which is what `schema_for` was given."""
        return self.project_back(batch, table)

    def changes(self, before: Table, after: Table) -> Iterable[Change]:
        """What the application must now read and write differently."""
        return [Change("The application must make the same change to what it writes, and expect it in what it reads.")]

    def origin(self, column: str) -> str:
        """Return the column from which this one was made, and whose expiry it takes."""
        return column

    def keeps_keys(self, before: Table) -> bool:
        """Whether each row's primary key is sure to stay the same bytes."""
        return False

    def loses(self, before: Table) -> str | None:
        """Return the reason why `undo` cannot bring the rows back, or None if it can."""
        return "it has no `undo` method" if type(self).undo is Transform.undo else None

    def leaves_rows_out(self, before: Table) -> bool:
        """Whether it may leave out some rows of a partition and keep others.

        The partition's statics are then copied only if one of its rows is. A user's own transform is taken to do so,
        unless it overrides this.
        """
        return not type(self).__module__.startswith(("transforms.", "migrate."))

    def reads_statics(self, before: Table) -> bool:
        """Whether the extra table that this transform makes is filled from static columns, not from rows."""
        return False

    @property
    def left_behind(self) -> tuple[str, ...]:
        """Columns that are not copied, and that a rollback therefore leaves alone."""
        return ()

    @property
    def s3_buckets(self) -> frozenset[str]:
        """The S3 buckets in which it stores objects."""
        return frozenset()

    def folder(self, before: Table) -> S3Folder | None:
        """Return the S3 folder that holds its objects, if it has one. Those that no row points to get removed."""
        return None

    def digest(self) -> list[object]:
        """Return what the journal stores to notice a change of this transform.

        The options of a user's own transform are hashed, because they may hold a secret such as a salt.
        """
        kind = type(self)
        if kind.__module__.startswith("transforms."):
            return [kind.__name__, self.model_dump(mode="json", exclude_defaults=True)]
        identity = json.dumps([kind.__module__, self._options], sort_keys=True)
        return [kind.__name__, sha256(identity.encode()).hexdigest()[:12]]

    def successors(self, after: Table) -> dict[str, str]:
        """Map each column's earlier name to its name in `after`. If a column became several, the unrenamed one wins."""
        renamed = {self.origin(column.name): column.name for column in after.columns}
        return renamed | {
            column.name: column.name for column in after.columns if self.origin(column.name) == column.name
        }

    def project_back(self, batch: Batch, table: Table) -> Batch:
        """Return the same cells under the names that they had before this transform."""
        later = self.successors(batch.part.table)
        return batch.project(table, origin=lambda name: later.get(name, ""))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle a transform from a user's file as its source text, because a worker cannot import that file."""
        return self._rebuild or super().__reduce_ex__(protocol)


def each_value(batch: Batch, changes: Mapping[str, Callable[[bytes], bytes]]) -> dict[str, Cells]:
    """Apply a function to every value of each named column, and return the new cells for `Batch.project`.

    Nulls stay null, and columns that the batch lacks are skipped. A ValueError rejects the row.
    """
    made, failures = {}, {}
    for name in (column.name for column in batch.part.columns if column.name in changes):
        values = batch.column(name).tolist()
        for row, value in enumerate(values):
            try:
                values[row] = None if value is None else changes[name](value)
            except ValueError as error:
                failures[row] = f"{name}: {error}"
        made[name] = Cells.of(values)
    if failures:
        raise RowsError(failures)
    return made
