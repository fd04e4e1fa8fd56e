"""Works out the whole schema that can be created on Amazon Keyspaces, and writes it as the script target.cql."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from migrate.config.choices import Mode
from migrate.config.playbook import Playbook, TableSettings
from migrate.cql.ddl import comment
from migrate.cql.schema import Keyspace, Schema, Table, UserType
from migrate.keyspaces.multi_region import gets_ttl_by_default, regions_at_creation
from migrate.keyspaces.nearest_supported import nearest_name, nearest_table, nearest_type
from migrate.keyspaces.quotas import DEFAULT_QUOTAS, Quotas
from migrate.keyspaces.rewrite import (
    dropped,
    keyspace_ddl,
    replication_in,
    table_ddl,
    target_table,
    type_ddl,
    types_in_order,
)
from migrate.keyspaces.rules import Context, Severity, check
from migrate.keyspaces.rules.inspection import members


@dataclass
class TargetKeyspace:
    name: str
    types: list[list[UserType]] = field(default_factory=list)  # in groups that each depend only on earlier groups
    tables: dict[str, Table] = field(default_factory=dict)  # by their names on the source
    notes: list[str] = field(default_factory=list)  # what was changed or left out, and why
    ttl_on: set[str] = field(default_factory=set)  # the tables, named as above, for which the playbook turns TTL on
    timestamps_on: set[str] = field(default_factory=set)  # likewise for client-side timestamps
    regions: tuple[str, ...] = ()  # empty unless it is created as a multi-Region keyspace

    def follow(self, playbook: Playbook, filled_from: Mapping[str, str]) -> None:
        """Take the Regions and the permanent settings that a playbook asks for.

        `filled_from` gives the source table of each table, which differs for a lookup.
        """
        self.regions = regions_at_creation(playbook)
        for name, table in self.tables.items():
            source = filled_from.get(name, name)
            if table.has_counters:
                continue
            if playbook.regions and gets_ttl_by_default(playbook, table, source, name):
                self.ttl_on.add(name)
            mode = playbook.tables.get(source, TableSettings()).mode or playbook.mode
            if playbook.regions or mode is Mode.DUAL_WRITES:
                self.timestamps_on.add(name)

    def settings_on(self, table: str) -> list[str]:
        """Return the permanent settings that the playbook turns on for a table, as CQL and Terraform name them."""
        settings = {"ttl": self.ttl_on, "client_side_timestamps": self.timestamps_on}
        return [setting for setting, tables in settings.items() if table in tables]


def target_schema(schema: Schema, quotas: Quotas = DEFAULT_QUOTAS) -> dict[str, TargetKeyspace]:
    """Return each keyspace as it will be on the target, by its name on the source.

    Each object takes the closest form that Keyspaces accepts, or is left out if there is none. Exceeding a quota on the
    number of objects leaves nothing out, because no single object is the cause.
    """
    context = Context(schema, quotas)
    return {name: _target_keyspace(keyspace, context) for name, keyspace in schema.keyspaces.items()}


def target_cql(keyspaces: Mapping[str, TargetKeyspace]) -> str:
    blocks = [comment("The schema for Amazon Keyspaces, which creates each object in the background.")]
    for keyspace in keyspaces.values():
        blocks += _script(keyspace)
    return "\n\n".join(blocks) + "\n"


def _script(keyspace: TargetKeyspace) -> Iterator[str]:
    yield "\n".join([*map(comment, keyspace.notes), keyspace_ddl(keyspace.name, replication_in(keyspace.regions))])
    tables = [
        table_ddl(table, {setting: {"status": "enabled"} for setting in keyspace.settings_on(name)})
        for name, table in keyspace.tables.items()
    ]
    steps = [list(map(type_ddl, group)) for group in keyspace.types] + [tables]
    for statements in filter(None, steps):
        yield comment("Wait until everything above exists and is ACTIVE.")
        yield from statements


def _target_keyspace(source: Keyspace, context: Context) -> TargetKeyspace:
    target = TargetKeyspace(nearest_name(source.name))
    if target.name != source.name:
        target.notes.append(f"Changed: the keyspace {source.name} is called {target.name}.")
    target.notes += [f"Left out: {item.what} ({item.object}), because {item.why}." for item in dropped(source)]

    # A type's fields contain their nested types in full, so the types can be checked in any order.
    nearest = {name: nearest_type(user_type) for name, user_type in source.types.items()}
    refused = {name for name, user_type in nearest.items() if _reason_to_leave_out(user_type, set(), context)}

    def accepted(
        before: Table | UserType,
        after: Table | UserType,
    ) -> bool:
        reason = _reason_to_leave_out(after, refused, context)
        target.notes += [f"Left out: {before.full_name}. {reason}"] if reason else _changes(before, after)
        return reason is None

    types = [nearest[name] for name, user_type in source.types.items() if accepted(user_type, nearest[name])]
    target.types = types_in_order((), target.name, types)

    for name, table in source.tables.items():
        after = nearest_table(target_table(table, source.name))
        if accepted(table, after):
            target.tables[name] = replace(after, keyspace=target.name)
    return target


def _reason_to_leave_out(owner: Table | UserType, refused_types: set[str], context: Context) -> str | None:
    if isinstance(owner, Table) and not owner.partition_key:
        return "It has no usable primary key."
    for finding in check(owner, context):
        if finding.severity is Severity.BLOCKER:
            return finding.message
    used = {part.label for _, kind in members(owner) for part in kind.walk() if part.name == "udt"}
    return f"It needs the type {min(used & refused_types)}." if used & refused_types else None


def _changes(before: Table | UserType, after: Table | UserType) -> list[str]:
    changes = [
        f"{name} is {new} instead of {old}"
        for (name, old), (_, new) in zip(members(before), members(after), strict=True)
        if str(old) != str(new)
    ]
    if after.name != before.name:
        changes.append(f"the name is {after.name}")
    if isinstance(before, Table) and isinstance(after, Table) and before.default_ttl != after.default_ttl:
        changes.append(f"the default TTL is {after.default_ttl}")
    return [f"Changed: in {before.full_name}, {change}." for change in changes]
