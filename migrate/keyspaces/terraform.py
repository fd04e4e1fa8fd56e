"""Writes the target schema as resources for Terraform's AWS provider, for the file target.tf."""

import re
from collections.abc import Iterator, Mapping, Sequence

from migrate.cql.ddl import comment
from migrate.cql.schema import Table
from migrate.keyspaces.rules.inspection import user_types
from migrate.keyspaces.target import TargetKeyspace

# The provider checks these before it calls the service, which allows more.
_COLUMN_NAME = re.compile(r"[a-z0-9_]{1,48}")
_COLUMN_TYPE = re.compile(r"[a-z]+(<[a-z]+(, [a-z]+)?>)?")
# A migration may turn these on later. They cannot be turned off, so Terraform would plan to replace the table.
_PERMANENT_SETTINGS = ("client_side_timestamps", "ttl")


def terraform(keyspaces: Mapping[str, TargetKeyspace]) -> str:
    """Return the Terraform text. A table that the provider cannot express gets a comment that points to target.cql."""
    blocks = [comment("The schema for Amazon Keyspaces, for the hashicorp/aws provider.", "#")]
    for keyspace in keyspaces.values():
        resource = _resource("keyspace", _label(keyspace.name), list(_keyspace(keyspace)))
        blocks.append("\n".join([*(comment(note, "#") for note in keyspace.notes), resource]))
        blocks += (_table(table, keyspace.settings_on(name)) for name, table in keyspace.tables.items())
    return "\n\n".join(blocks) + "\n"


def _keyspace(keyspace: TargetKeyspace) -> Iterator[str]:
    yield from _attributes({"name": _string(keyspace.name)})
    if keyspace.regions:
        regions = f"[{', '.join(map(_string, keyspace.regions))}]"
        replication = {"replication_strategy": '"MULTI_REGION"', "region_list": regions}
        yield from _block("replication_specification", _attributes(replication))
    # Terraform would replace the keyspace, with every table in it, once a Region had been added.
    yield from _lifecycle(["replication_specification"])


def _lifecycle(ignored: Sequence[str]) -> list[str]:
    return _block("lifecycle", _attributes({"prevent_destroy": "true", "ignore_changes": f"[{', '.join(ignored)}]"}))


def _table(table: Table, settings_on: Sequence[str]) -> str:
    if reason := _provider_limitation(table):
        return comment(f"Create {table.full_name} from target.cql: the provider {reason}.", "#")
    settings = {
        "keyspace_name": f"aws_keyspaces_keyspace.{_label(table.keyspace)}.name",
        "table_name": _string(table.name),
    }
    blocks = []
    if table.default_ttl:
        settings["default_time_to_live"] = str(table.default_ttl)
    for setting in _PERMANENT_SETTINGS:  # The provider takes no other status, so one that is off has no block.
        if setting in settings_on or (setting == "ttl" and table.default_ttl):
            blocks += _block(setting, _attributes({"status": '"ENABLED"'}))
    if text := table.options.get("comment"):
        blocks += _block("comment", _attributes({"message": _string(str(text))}))
    blocks += _block("schema_definition", list(_definition(table)))
    # A changed key or a removed column makes Terraform replace the table, and its rows would go with it.
    blocks += _lifecycle(_PERMANENT_SETTINGS)
    return _resource("table", f"{_label(table.keyspace)}-{table.name}", [*_attributes(settings), "", *blocks])


def _provider_limitation(table: Table) -> str | None:
    if user_types(table):
        return "has no resource for user types"
    for column in table.columns:
        if not _COLUMN_NAME.fullmatch(column.name):
            return f"refuses the column name {column.name}"
        if not _COLUMN_TYPE.fullmatch(str(column.type)):
            return f"refuses the type {column.type}"
    return None


def _definition(table: Table) -> Iterator[str]:
    for column in table.columns:
        yield from _block("column", _attributes({"name": _string(column.name), "type": _string(str(column.type))}))
    for column in table.partition_key:
        yield from _block("partition_key", _attributes({"name": _string(column.name)}))
    for column in table.clustering_key:
        order = '"DESC"' if column.descending else '"ASC"'
        yield from _block("clustering_key", _attributes({"name": _string(column.name), "order_by": order}))
    for column in table.statics:
        yield from _block("static_column", _attributes({"name": _string(column.name)}))


def _label(keyspace: str) -> str:
    return f"_{keyspace}" if keyspace[0].isdigit() else keyspace


def _resource(kind: str, label: str, body: list[str]) -> str:
    return "\n".join(_block(f'resource "aws_keyspaces_{kind}" "{label}"', body))


def _block(header: str, body: list[str]) -> list[str]:
    return [f"{header} {{", *(f"  {line}" if line else "" for line in body), "}"]


def _attributes(values: Mapping[str, str]) -> list[str]:
    width = max(map(len, values))
    return [f"{name:{width}} = {value}" for name, value in values.items()]


def _string(text: str) -> str:
    """Quote text for Terraform.

    The first character of `${` and `%{` is escaped, so the text cannot start a template.
    """

    def escaped(match: re.Match[str]) -> str:
        return f"\\{match[0]}" if match[0] in '"\\' else f"\\u{ord(match[0]):04x}"

    return '"' + re.sub(r'["\\\x00-\x1f\x7f-\x9f]|[$%](?=[$%]*\{)', escaped, text) + '"'
