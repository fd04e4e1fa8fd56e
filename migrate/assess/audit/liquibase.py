"""Reads the changes in a Liquibase changelog, in XML, YAML or JSON, as the CQL that they run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from xml.parsers import expat

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from migrate.assess.audit.placeholders import HOLE, read_string, substituted
from migrate.assess.audit.templates import read_template
from migrate.cql.schema import Located
from migrate.cql.script import with_semicolons
from migrate.keyspaces.rules.application import UncheckedString, Unseen

_CHANGES = {
    "createIndex": "CREATE INDEX ON {tableName} ({unknown})",
    "dropIndex": "DROP INDEX {indexName}",
    "dropColumn": "ALTER TABLE {tableName} DROP {columnName}",
    "renameColumn": "ALTER TABLE {tableName} RENAME {oldColumnName} TO {newColumnName}",
    "modifyDataType": "ALTER TABLE {tableName} ALTER {columnName} TYPE blob",
    "dropTable": "DROP TABLE {tableName}",
}
_UNCHECKED = frozenset({"createTable", "addColumn", "createView", "renameTable", "delete", "update", "customChange"})


@dataclass
class _Element:
    name: str
    line: int
    attributes: dict[str, str]
    dbms: str = ""  # the databases that it or its changeset is limited to
    text: list[str] = field(default_factory=list)
    text_line: int = 0


def is_changelog(text: str) -> bool:
    return (
        re.search(r"""<(?:\w+:)?databaseChangeLog\b|^[ \t{]*"?databaseChangeLog"?\s*:""", text, re.MULTILINE)
        is not None
    )


def read_changelog(text: str, file: str) -> list[Located]:
    try:
        elements = _xml_elements(text) if text.lstrip().startswith("<") else _yaml_elements(text)
    except (expat.ExpatError, YAMLError, RecursionError):
        return [UncheckedString(file=file, line=1)]
    return [item for each in elements if not each.dbms or "cassandra" in each.dbms for item in _change(each, file)]


def _change(element: _Element, file: str) -> Iterator[Located]:
    if cql := _CHANGES.get(element.name):
        values = {name: substituted(element.attributes.get(name, HOLE), {}, ()) for name in re.findall(r"{(\w+)}", cql)}
        reading = read_string(cql.format_map(values), file, element.line)
        yield from reading.statements if reading else [UncheckedString(file=file, line=element.line)]
    elif element.name in _UNCHECKED:
        yield UncheckedString(Unseen.CHANGE, file=file, line=element.line)
    elif element.name in ("sql", "rollback", "sqlCheck") and element.text:
        script = with_semicolons("".join(element.text), element.attributes.get("endDelimiter", ";"))
        yield from read_template("\n" * (element.text_line - 1) + script, file)


def _xml_elements(text: str) -> list[_Element]:
    parser = expat.ParserCreate()
    elements: list[_Element] = []
    inside = [_Element("", 0, {})]

    def start(name: str, attributes: dict[str, str]) -> None:
        dbms = attributes.get("dbms", inside[-1].dbms)
        elements.append(_Element(name.rpartition(":")[2], parser.CurrentLineNumber, attributes, dbms))
        inside.append(elements[-1])

    def characters(data: str) -> None:
        if inside[-1].text or data.strip():
            inside[-1].text_line = inside[-1].text_line or parser.CurrentLineNumber
            inside[-1].text.append(data)

    parser.StartElementHandler, parser.CharacterDataHandler = start, characters
    parser.EndElementHandler = lambda _: inside.pop()
    parser.Parse(text, True)
    return elements


def _yaml_elements(text: str) -> list[_Element]:
    elements: list[_Element] = []
    seen: set[int] = set()

    def visit(node: Any, element: _Element) -> None:
        if id(node) in seen:  # an alias, which could make a small file stand for a huge one
            return
        seen.add(id(node))
        if isinstance(node, SequenceNode):
            for item in node.value:
                visit(item, replace(element, name=""))
        elif isinstance(node, MappingNode):
            scalars = {str(key.value): value for key, value in node.value if isinstance(value, ScalarNode)}
            element.attributes = {name: value.value for name, value in scalars.items()}
            element.dbms = element.attributes.get("dbms", element.dbms)
            if sql := scalars.get("sql"):
                element.name, element.text = "sql", [sql.value]
                element.text_line = sql.start_mark.line + 1 + (sql.style in ("|", ">"))
            elements.append(element)
            for key, value in node.value:
                visit(value, _Element(str(key.value), key.start_mark.line + 1, {}, element.dbms))

    visit(YAML(typ="safe", pure=True).compose(text), _Element("", 1, {}))
    return elements
