"""The interface of a transform, and how one is found by the name that a playbook gives."""

from abc import abstractmethod
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from migrate.config.suggest import did_you_mean
from migrate.cql.batch import Batch
from migrate.cql.schema import Table


class Transform(BaseModel):
    """A pure change to a table and its rows. The model's fields are its options in the playbook.

    A transform keeps each row, in its place and under the same key bytes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    @abstractmethod
    def schema_for(self, table: Table) -> Table:
        """The table after the change. Raises ValueError, with a remedy, if the options do not fit it."""

    @abstractmethod
    def apply(self, batch: Batch, table: Table) -> Batch:
        """The rows after the change, as rows of `table`, which `schema_for` returned."""

    def origin(self, column: str) -> str:
        """The name that a column had before the change."""
        return column


def load_transform(name: str, options: dict[str, Any]) -> Transform:
    known = entry_points(group="keyspaces_migrate.transforms")
    if name not in known.names:
        raise ValueError(f"there is no such transform. {did_you_mean(name, sorted(known.names))}")
    kind: type[Transform] = known[name].load()
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        problem = max(error.errors(), key=lambda each: each["type"] == "extra_forbidden")
        option = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise ValueError(f"it has no option {option}. {did_you_mean(option, kind.model_fields)}") from None
        raise ValueError(f"{option}: {problem['msg']}.") from None


def require_columns(table: Table, names: Iterable[str]) -> None:
    known = [column.name for column in table.columns]
    for name in names:
        if name not in known:
            raise ValueError(f"{table.name} has no column {name}. {did_you_mean(name, known)}")
