"""The types from which a rule is written, and the `Finding` that it produces. See docs/contributing.md."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from migrate.cql.schema import PLACEHOLDER_KEYSPACE, Keyspace, Schema, Table
from migrate.cql.statements import QualifiedName
from migrate.keyspaces.quotas import DEFAULT_QUOTAS, Quotas
from migrate.keyspaces.rules.remedy import Offer, Remedy

INVALID = 0x2200  # the native protocol's code for a request that is well formed but not allowed


class Severity(StrEnum):
    """A blocker must be fixed or acknowledged before the migration.

    A warning marks something that Keyspaces accepts but that behaves differently there. Info is only a note.
    """

    BLOCKER = "blocker"
    WARNING = "warning"
    INFO = "info"


@dataclass(frozen=True)
class Place:
    file: str
    line: int | None


@dataclass(frozen=True)
class Finding:
    """One problem that a rule found in one object, with its fix."""

    rule: str
    severity: Severity
    object: str
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    table: str | None = None  # `keyspace.table`, where the finding is about one table or something built on it
    # The fix as data, if playbook transforms can apply it.
    remedies: tuple[Remedy, ...] = field(default=(), compare=False)
    offers: tuple[Offer, ...] = field(default=(), compare=False)  # The fix as data, if the user has to choose.
    also_at: tuple[Place, ...] = field(default=(), compare=False)  # The other places that have the same cause.

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {name: list(map(asdict, getattr(self, name))) for name in ("remedies", "offers", "also_at")}


class Refusal(NamedTuple):
    """The error code and text with which Keyspaces refuses a statement."""

    code: int
    text: str


class Hit(NamedTuple):
    """What a check yields. It becomes a `Finding`, whose object, file and line come from the subject that was
    checked."""

    message: str
    fix: str
    error_text: str | None = None  # the error message of Keyspaces itself, if we know it
    about: object = None  # a part of the thing that was checked, if the finding belongs there
    remedies: tuple[Remedy, ...] = ()
    offers: tuple[Offer, ...] = ()


@dataclass(frozen=True)
class Context:
    """The schema and quotas that a check can consult. Without a schema, every keyspace is empty."""

    schema: Schema | None = None
    quotas: Quotas = DEFAULT_QUOTAS

    def keyspace(self, name: str | None) -> Keyspace:
        name = name or PLACEHOLDER_KEYSPACE
        return (self.schema.keyspaces.get(name) if self.schema else None) or Keyspace(name)

    def home(self, name: QualifiedName) -> Keyspace:
        """Return the keyspace that holds a table or view.

        Applications often choose their keyspace when they connect, so a name without one matches if exactly one
        keyspace has it.
        """
        if name.keyspace is None and self.schema:
            homes = [
                each for each in self.schema.keyspaces.values() if name.name in each.tables or name.name in each.views
            ]
            if len(homes) == 1:
                return homes[0]
        return self.keyspace(name.keyspace)

    def table(self, name: QualifiedName) -> Table | None:
        return self.home(name).tables.get(name.name)


Check = Callable[[Any, Context], Iterable[Hit]]
_Check = TypeVar("_Check", bound=Check)


@dataclass(frozen=True, eq=False)
class Rule:
    """One difference between Cassandra and Keyspaces, with the checks that detect it."""

    id: str
    severity: Severity
    summary: str  # the headline in reports: one sentence that says what breaks or changes
    page: str  # in the service's developer guide
    checked: str  # the date of the guide's edition that the rule agrees with
    error_code: int | None = None  # set if the service is documented to refuse what the rule finds
    # Whether a playbook may list this blocker under `acknowledged`. Set it only if no row is lost.
    acknowledgeable: bool = False
    needs_consent: bool = False  # Whether only the user may acknowledge it. The suggested playbook then never does.
    # Whether one decision settles it for a whole table, so that an audit reports it once and lists the places.
    once_per_table: bool = False
    folds_into: str | None = None  # the id of a rule whose finding takes this one in, where a statement has both
    checks: list[tuple[tuple[type, ...], Check]] = field(default_factory=list, repr=False)

    @property
    def source(self) -> str:
        """The URL of the page on which AWS documents this."""
        return f"https://docs.aws.amazon.com/keyspaces/latest/devguide/{self.page}.html"

    def on(self, *subjects: type) -> Callable[[_Check], _Check]:
        """Registers a check for each instance of these classes: parts of a schema, statements, or anything else."""

        def register(check: _Check) -> _Check:
            self.checks.append((subjects, check))
            return check

        return register
