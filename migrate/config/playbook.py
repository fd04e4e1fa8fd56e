"""The playbook, which is the YAML file that says how one keyspace moves.

A new key that does not affect what ends up on the target should declare a `ChangeKind`. Otherwise changing it makes
`run` start again from its first step, and makes `run --plan` refuse.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from migrate.config.changes import ChangeKind, declared_kinds
from migrate.config.choices import AddRegions, EngineName, Mode, UnknownTtl
from migrate.config.document import Count, Document, DocumentOrigin, Section, load_document, one_of
from migrate.config.endpoint import Endpoint
from migrate.config.follow import FollowSettings
from migrate.config.hooks import Hooks
from migrate.config.service_settings import Protection, Regions, ServiceSettings, TableProtection
from migrate.config.variables import VariableExpander
from migrate.errors import InputError

VERSION = 1
_URL = {"type": "string", "pattern": "^(cassandra|keyspaces)://"}


class Step(StrEnum):
    ASSESS = "assess"
    SAMPLE = "sample"
    CHECK = "check"
    CREATE = "create"
    COPY = "copy"
    SYNC = "sync"
    FOLLOW = "follow"
    VERIFY = "verify"
    PROTECT = "protect"


def _endpoint(given: Any, info: ValidationInfo) -> Endpoint:
    if isinstance(given, Endpoint):
        return given
    origin = info.context or DocumentOrigin()
    base = origin.path.parent if origin.path and info.field_name not in origin.flags else Path()
    try:
        return Endpoint.parse(given if isinstance(given, str) else "", base)
    except InputError as error:
        raise ValueError(str(error)) from None


def _beside_playbook(path: Path, info: ValidationInfo) -> Path:
    origin = info.context or DocumentOrigin()
    return origin.path.parent / path if origin.path else path


def _transform(given: Any) -> Any:
    if isinstance(given, str):
        return {given: {}}
    if not isinstance(given, dict) or len(given) != 1:
        raise ValueError("each entry is one transform with its options under it, as in `- drop: {columns: [notes]}`.")
    return {name: options or {} for name, options in given.items()}


Url = Annotated[Endpoint, PlainValidator(_endpoint), PlainSerializer(str), WithJsonSchema(_URL)]
Name = Annotated[str, Field(min_length=1)]
ModeName = Annotated[Mode, one_of(Mode)]
UnknownTtlName = Annotated[UnknownTtl, one_of(UnknownTtl)]


class SourceLimits(Section):
    rows_per_second: Annotated[Count | None, ChangeKind.LIMIT] = None
    """Rows read from the source a second. Default: no limit."""
    concurrent_scans: Count = 8
    """Scans of the source at one time."""
    max_read_latency_ms: Annotated[Count | None, ChangeKind.LIMIT] = None
    """Slow down while the application's reads of the source take longer than this. Default: no limit."""


class TableSettings(ServiceSettings):
    # A key is None where the playbook's own applies. Scalars in a transform's options are text.
    skip: bool = False
    """Leave this table behind."""
    mode: ModeName | None = None
    """Overrides the playbook's mode for this table."""
    unknown_ttl: UnknownTtlName | None = None
    """Overrides the playbook's unknown_ttl for this table."""
    transforms: list[Annotated[dict[str, dict[str, Any]], BeforeValidator(_transform)]] = Field(default_factory=list)
    """Changes to the table and its rows, in order. Each is a name with its options under it."""
    protect: TableProtection = TableProtection()
    """Overrides the playbook's protection for this table."""


class Playbook(Document, ServiceSettings):
    seldom_needed = frozenset({"target", "workload", "protect"})

    version: int = VERSION
    """The playbook's format."""
    source: Annotated[Url, ChangeKind.ADDRESS]
    """The cluster to read, as in cassandra://reader@cass-1?dc=dc1."""
    target: Annotated[Url | None, ChangeKind.ADDRESS] = None
    """Where to write, as in keyspaces://us-east-2."""
    keyspace: Name
    """The source's keyspace."""
    target_keyspace: str = ""
    """Its name on the target. Default: the same."""
    regions: Regions = ()
    """Every AWS Region of a multi-Region keyspace, including the target's own. A Region cannot be removed."""
    add_regions: Annotated[AddRegions, one_of(AddRegions)] = AddRegions.BEFORE_COPY
    """When the keyspace gets its other Regions. With after_copy, only one Region bills the copy's writes."""
    write_units: Annotated[Count | None, ChangeKind.LIMIT] = None
    """Write units a second, over all tables. Default: what the target can take."""
    read_units: Annotated[Count | None, ChangeKind.LIMIT] = None
    """Read units a second, on a side that charges for reads. Default: no limit."""
    workers: Annotated[Count | None, ChangeKind.EXECUTION] = None
    """Worker processes. Default: one a core, up to 4."""
    engine: Annotated[EngineName, one_of(EngineName), ChangeKind.EXECUTION] = EngineName.LOCAL
    """Where the workers run."""
    max_cost: Annotated[Annotated[float, Field(gt=0)] | None, ChangeKind.LIMIT] = None
    """US dollars of reads, writes and load capacity, over all runs, at which the migration pauses."""
    source_limits: Annotated[SourceLimits, ChangeKind.PACE] = SourceLimits()
    """Bounds on every scan of the source."""
    mode: ModeName = Mode.FREEZE
    """How the application writes while its data moves."""
    settle_seconds: Annotated[float, Field(ge=0)] = 60
    """A bound on clock skew plus the time that a write takes to land."""
    retry_seconds: Annotated[float, Field(gt=0), ChangeKind.PACE] = 120
    """How long to ride out an outage, or throttling that lets nothing through."""
    stall_seconds: Annotated[float, Field(gt=0), ChangeKind.EXECUTION] = 90
    """How long a pass may move no row before that is reported as a stall."""
    recover_ttl: bool = True
    """Whether to recover the expiries that TTL() cannot read."""
    unknown_ttl: UnknownTtlName | None = None
    """What to do with expiries that the source cannot tell."""
    steps: Annotated[tuple[Annotated[Step, one_of(Step)], ...], Field(min_length=1)] = (
        Step.ASSESS,
        Step.CREATE,
        Step.COPY,
        Step.VERIFY,
    )
    """What `run` does, in order."""
    workload: Annotated[Annotated[Path, AfterValidator(_beside_playbook)] | None, ChangeKind.EXECUTION] = None
    """The workload file of the assess step, relative to the playbook."""
    follow: Annotated[FollowSettings | None, ChangeKind.EXECUTION] = None
    """How to read the commit logs of the source's nodes."""
    protect: Protection = Protection()
    """What the protect step sets up."""
    hooks: Annotated[Hooks, ChangeKind.EXECUTION] = Hooks()
    """Shell commands to run during a cut-over, and when the migration starts, stalls, is ready or fails."""
    acknowledged: dict[str, tuple[Name, ...]] = Field(
        default_factory=dict, description="By rule, the blockers that you will fix yourself, such as functions."
    )
    only_tables: tuple[Name, ...] = ()
    """Limits a command to these tables, as --table does."""
    tables: dict[str, TableSettings] = Field(default_factory=dict)
    """Settings by table name. A table that is not named is copied as it is."""

    @property
    def implied_steps(self) -> tuple[Step, ...]:
        """The steps, with `follow` replaced by those whose work it does."""
        follow = Step.COPY, Step.SYNC, Step.VERIFY
        return tuple(each for step in self.steps for each in (follow if step is Step.FOLLOW else [step]))

    def settings_except(self, ignored: Collection[ChangeKind]) -> dict[str, Any]:
        """Returns the keys that the user has set, as JSON values, without the top-level keys of the `ignored` kinds."""
        left_out = {name for name, kind in declared_kinds(Playbook).items() if kind in ignored}
        return self.model_dump(mode="json", exclude_unset=True, exclude=left_out)

    def service_settings(self, *tables: str) -> ServiceSettings:
        """Returns the playbook's settings, overridden by those of each of these tables in turn."""
        settings: ServiceSettings = self
        for name in tables:
            settings = settings.overridden_by(self.tables.get(name, ServiceSettings()))
        return settings

    def protection(self, *tables: str) -> Protection:
        """Returns the playbook's protect section, overridden by that of each of these tables in turn."""
        sections = [self.tables[name].protect for name in tables if name in self.tables]
        own = {key: getattr(section, key) for section in sections for key in section.model_fields_set}
        return self.protect.model_copy(update=own)

    @classmethod
    def fill_in(cls, values: dict[str, Any], expansion: VariableExpander) -> dict[str, Any]:
        """The transforms of a skipped table never run, so they need no variable.

        Variables in hooks are left to the shell, so that a value is never run as a command or shown as an argument.
        """
        hooks = {key: value for key, value in values.items() if key == "hooks"}
        filled: dict[str, Any] = expansion.of({key: values[key] for key in values if key not in hooks}) | hooks
        for keys in list(expansion.mistakes):
            if keys[:3:2] == ("tables", "transforms") and isinstance(keys[1], str):
                with suppress(ValidationError):
                    if TableSettings(skip=filled["tables"][keys[1]].get("skip")).skip:
                        del expansion.mistakes[keys]
        return filled

    @model_validator(mode="before")
    @classmethod
    def _same_name_by_default(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.get("target_keyspace") and isinstance(given.get("keyspace"), str):
            return given | {"target_keyspace": given["keyspace"]}
        return given

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this release reads playbooks of version {VERSION}. Upgrade keyspaces-migrate.")
        return version


def load_playbook(path: Path | None, **overrides: Any) -> Playbook:
    """Read a playbook, with `overrides` replacing its top-level keys. None and empty lists replace nothing."""
    given = {key: (_flag(key), value) for key, value in overrides.items() if value not in (None, (), [])}
    if path is None and (missing := [_flag(key) for key in ("source", "keyspace") if key not in given]):
        raise InputError(f"Name a playbook, or give {' and '.join(missing)}.")
    return load_document(Playbook, path, given)


def _flag(key: str) -> str:
    return "--table" if key == "only_tables" else "--" + key.replace("_", "-")
