"""Fixes that can be pasted as they are. Any advice in one is a comment in its language."""

import json
import re
from collections.abc import Iterable

from migrate.cql.ddl import comment, literal
from migrate.cql.schema import Table, UserType
from migrate.cql.statements import Name
from migrate.keyspaces.nearest import nearest_table
from migrate.keyspaces.rewrite import table_ddl, target_table


def cql(advice: str, statement: str) -> str:
    return f"{comment(advice)}\n{statement}"


def new_table(advice: str, table: Table) -> str:
    return cql(advice, table_ddl(nearest_table(target_table(table, table.keyspace))))


def enable(table: Name, custom_property: str) -> str:
    return f"ALTER TABLE {table.cql} WITH CUSTOM_PROPERTIES = {literal({custom_property: {'status': 'enabled'}})};"


def skip(table: Table, advice: str) -> str:
    return _playbook(table, f"{advice} Or leave the table behind, in the playbook:", "skip: true")


def rename(table: Table, name: str) -> str:
    return _playbook(
        table, "Rename it in the playbook, and in the application:", _transform(f"rename: {{table: {yaml_text(name)}}}")
    )


def leave_out(owner: Table | UserType, names: Iterable[str], advice: str) -> str:
    """Drops columns where the table can do without them, and otherwise skips it. A playbook cannot change a type."""
    if isinstance(owner, UserType):
        return f"{advice} Until then, drop the columns that use this type in the playbook."
    names = list(names)
    if any(column.name in names for column in owner.primary_key):
        return skip(owner, advice)
    entry = _transform(f"drop: {{columns: [{', '.join(map(yaml_text, names))}]}}")
    return _playbook(owner, f"{advice} To copy the rest of the table, in the playbook:", entry)


def _transform(entry: str) -> str:
    return f"transforms:\n      - {entry}"


def _playbook(table: Table, advice: str, setting: str) -> str:
    return f"{comment(advice, '#')}\ntables:\n  {yaml_text(table.name)}:\n    {setting}"


def yaml_text(name: str) -> str:
    if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name.lower() not in ("true", "false", "null"):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())
