"""Finds the calls on Spring Data's repositories and templates that make a statement which Keyspaces refuses.

Repositories for every database have the same methods, and often the same names. So each name is traced to its class.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from migrate.assess.audit.placeholders import HOLE

_COUNT, _TRUNCATE = "SELECT count(*) FROM {table}", "TRUNCATE {table}"
_DERIVED = {r"count\w*By": _COUNT, r"(?:delete|remove)\w*By\w+In(?=\(|And)": "DELETE FROM {table} WHERE {x} IN ?"}
_REPOSITORY = re.compile(r"\binterface\s+(\w+)[^{;]{0,200}?\b(\w*Repository)<\s*(\w+)")
_ENTITY = re.compile(r"""@Table\b(?:\(\s*(?:value\s*=\s*)?"(\w+)")?(?s:.{0,500}?)\b(?:class|record)\s+(\w+)""")
_TEMPLATE = r"(?:Reactive|Async)?Cassandra(?:Admin)?(?:Template|Operations)"
_REFUSED_CALL = re.compile(r"deleteAll\(|\bcount|(?:delete|remove)\w*By")


class _Class(NamedTuple):
    path: Path
    table: str = ""  # for an entity that is mapped to Cassandra
    parent: str = ""  # for a repository, as is `entity`
    entity: str = ""


class SpringDataCalls:
    def __init__(self) -> None:
        self._classes: dict[str, list[_Class]] = defaultdict(list)
        self._repositories: set[str] = set()
        self._is_used = False

    def learn(self, path: Path, code: str) -> None:
        declared = {path.stem: _Class(path)} if path.suffix in (".java", ".kt", ".groovy") else {}
        if "springframework.data" in code:
            for name, parent, entity in _REPOSITORY.findall(code):
                declared[name] = _Class(path, parent=parent, entity=entity)
                self._repositories.add(name)
        if "springframework.data.cassandra" in code:
            self._is_used = True
            declared |= {name: _Class(path, table or name.lower()) for table, name in _ENTITY.findall(code)}
        for name, each in declared.items():
            self._classes[name].append(each)

    def may_be_in(self, code: str) -> bool:
        return self._is_used and bool(_REFUSED_CALL.search(code)) and any(name in code for name in self._repositories)

    def found_in(self, path: Path, code: str) -> Iterator[tuple[re.Match[str], str, str]]:
        """Yield each call, with its CQL and its table."""
        for name in sorted(self._repositories.intersection(re.findall(r"\w+", code))):
            repository = self._class(name, path, code)
            table = self._class(repository.entity, repository.path).table
            if "Cassandra" in repository.parent or (table and not repository.parent.startswith(("Jpa", "Mongo"))):
                table = table or repository.entity.lower()
                for match in _calls_on(code, name, r"(?:\.(deleteAll|count)\(\s*\)|::count\b)"):
                    yield match, _TRUNCATE if match[1] == "deleteAll" else _COUNT, table
                if repository.path == path:
                    yield from ((match, cql, table) for match, cql in _derived_queries(code))
        for match in _calls_on(code, _TEMPLATE, r"\.(truncate|count)\((?:[^;\n]*?(\w+)(?:\.|::)class)?"):
            entity = match[2] or HOLE
            table = self._class(entity, path, code).table or entity.lower()
            yield match, _TRUNCATE if match[1] == "truncate" else _COUNT, table

    def _class(self, name: str, user: Path, code: str = "") -> _Class:
        """Return the class that a file means by a name: the one that it imports, or else the nearest."""
        imported = re.search(rf"\bimport ([\w.]+)\.{name}\b", code)
        package = imported[1].replace(".", "/") if imported else "\0"

        def closeness(each: _Class) -> tuple[bool, int]:
            shared_folders = set(each.path.parents) & set(user.parents)
            return each.path.parent.as_posix().endswith(package), len(shared_folders)

        return max(self._classes.get(name, ()), key=closeness, default=_Class(user))


def _derived_queries(code: str) -> Iterator[tuple[re.Match[str], str]]:
    """The methods of a repository whose query comes from their name, and not from an annotation."""
    for pattern, cql in _DERIVED.items():
        for match in re.finditer(rf"(?<![\w.]){pattern}\w*\(", code):
            before = code[max(match.start() - 600, 0) : match.start()]
            if "Query(" not in re.split(r";|\{|\bfun (?!$)", before)[-1]:
                yield match, cql


def _calls_on(code: str, kind: str, call: str) -> Iterator[re.Match[str]]:
    """Find a call on each variable that is declared as `Kind name` or as `name: Kind`."""
    names = {first or second for first, second in re.findall(rf"\b{kind}\s+(\w+)|\b(\w+)\s*:\s*{kind}\b", code)}
    return re.finditer(rf"\b(?:{'|'.join(names)})\s*{call}", code) if names else iter(())
