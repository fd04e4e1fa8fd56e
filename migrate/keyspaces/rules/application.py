"""Facts about an application that rules can check, and that are not in the text of any one statement."""

from dataclasses import dataclass
from enum import Enum

from migrate.cql.schema import Located
from migrate.cql.statements import QualifiedName, Statement


@dataclass(frozen=True)
class DriverLevel(Located):
    """A consistency level that the application chooses."""

    level: str
    for_writes: bool = False  # False where it is for reads, or that cannot be told
    is_default: bool = False  # whether it is the level of a whole session


@dataclass(frozen=True)
class DefaultLevel(Located):
    """The consistency level of each request that sets none, where it is not known whether any write is left with it."""

    level: str | None  # None if the application leaves that to its driver


@dataclass(frozen=True)
class DriverProtocol(Located):
    """A choice about the native protocol. Without a version, it is the choice to compress frames."""

    version: int | None = None


@dataclass(frozen=True)
class PreparedStatement(Located):
    """A statement that the application prepares before it sends it."""

    statement: Statement


class DriverBatch(Located):
    """A batch that is built through the driver's API, so that no CQL text shows its size."""


@dataclass(frozen=True)
class EarlyUse(Located):
    """A read or write that follows DDL on its table without waiting for the table to be ACTIVE."""

    table: QualifiedName
    changed_on_line: int | None


class Unseen(Enum):
    """What an audit could not see of a statement, as the sentence that says so."""

    TEXT = "This looks like CQL, but could not be read as a whole statement."
    CLAUSES = "Part of this statement is added when the program runs, so only the rest was checked."
    COLUMNS = "The columns of this SELECT are chosen when the program runs, so an aggregate among them may be missed."
    BUILDER = "A query builder or a mapper makes statements in this file, and only its refused calls were looked for."
    CHANGE = "A migration tool writes the CQL for this change, so it was not checked."


@dataclass(frozen=True)
class UncheckedString(Located):
    """A place that sends CQL of which too little is known to check all of it."""

    unseen: Unseen = Unseen.TEXT
