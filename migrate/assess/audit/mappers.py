"""Finds the calls of query builders and mappers that make a statement which Keyspaces refuses.

Each call is turned into the shortest CQL that shows what it does, so that the rules judge it as they do any other.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from migrate.assess.audit.placeholders import HOLE, read_string
from migrate.assess.audit.spring_data import SpringDataCalls
from migrate.cql.schema import Located
from migrate.cql.syntax.lexer import CqlText
from migrate.keyspaces.rules.application import UncheckedString, Unseen

_COUNT, _TRUNCATE, _INDEX = "SELECT count(*) FROM {table}", "TRUNCATE {table}", "CREATE INDEX ON {table} ({x})"
_AGGREGATE = "SELECT {function}({x}) FROM {table}"
_DELETE_IN = "DELETE FROM {table} WHERE {x} IN ?"
_PER_PARTITION = "SELECT * FROM {table} PER PARTITION LIMIT 1"
_STATIC = r"(?:(?<![\w.])(?<!void )(?<!fun )(?<!def )|(?:Query|Schema)Builder\s*\.)"  # a call with no object
_CHAIN = r"(?:[^;\n]|\n\s*(?=\.)){0,600}?"  # more calls on the same object


class _Library(NamedTuple):
    marks: tuple[str, ...]  # a file uses the library if it has one of these
    builds: str  # a pattern for the calls that start a statement
    table: str  # a pattern for a call that names the table, with a string or a constant after it
    calls: Mapping[str, str]  # the CQL for each pattern


_EXANDRA = "adapter: Exandra"  # Only one file of a project names its adapter for Ecto.
_LIBRARIES = (
    _Library(  # the DataStax driver for Java, versions 3 and 4
        ("driver.core.querybuilder", "api.querybuilder", "driver.core.schemabuilder"),
        _STATIC + r"(?:select(?:From)?|insertInto|update|delete(?:From)?|createTable|alterTable)\(",
        r"\b(?:selectFrom|from|deleteFrom|update|truncate|alterTable|onTable|alterType)\(",
        {
            r"\bcountAll\(\)": _COUNT,
            r"""\b(?:fcall|function|raw)\(\s*"(?P<function>(?i:count|min|max|sum|avg))\b""": _AGGREGATE,
            _STATIC + r"truncate\(": _TRUNCATE,
            r"\.perPartitionLimit\(": _PER_PARTITION,
            _STATIC + r"(?:delete(?:From)?|update)\(" + _CHAIN + r"\bin\(": _DELETE_IN,
            _STATIC + r"createIndex\(": _INDEX,
            _STATIC + r"dropIndex\(": "DROP INDEX {x}",
            r"\.dropColumns?\(": "ALTER TABLE {table} DROP {x}",
            r"\.renameColumn\(": "ALTER TABLE {table} RENAME {x} TO y",
            _STATIC + r"alterType\(": "ALTER TYPE {table} ADD {x} int",
            _STATIC + r"createMaterializedView\(": (
                "CREATE MATERIALIZED VIEW {x} AS SELECT * FROM {table} WHERE k IS NOT NULL PRIMARY KEY (k)"
            ),
        },
    ),
    _Library(
        ("springframework.data.cassandra",),
        r"\bCassandra(?:Repository|Template|Operations)\b(?!;|\n)",
        r"@Table\(",
        {r"@(?:Indexed|SASI|SaiIndexed)\b": _INDEX},
    ),
    _Library(
        ("gocqlx",),
        r"\bqb\.(?:Select|Insert|Update|Delete)\(",
        r"\bqb\.\w+\(",
        {
            r"\.CountAll\(\)": _COUNT,
            r"""\.\s*(?P<function>Count|Min|Max|Sum|Avg)\(["`]""": _AGGREGATE,
            r"\.\s*LimitPerPartition\(": _PER_PARTITION,
            r"\bqb\.(?:Delete|Update)\(" + _CHAIN + r"\bqb\.In(?:Named|Tuple|Lit)?\(": _DELETE_IN,
        },
    ),
    _Library(
        ("cqlengine",),
        r"\bclass \w+\((?:\w+\.)*\w*Model\)",
        r"__table_name__ = ",
        {r"\bcolumns\.\w+\([^\n]*\bindex=True": _INDEX},
    ),
    _Library(
        ("Cassandra.Data.Linq", "Cassandra.Mapping"),
        r"\bnew (?:Table<|Mapper\()|\.GetTable<",
        r"(?:\[Table|\.TableName)\(",
        {r"\.Count\(\)\s*\.Execute": _COUNT, r"\[SecondaryIndex\b|\.WithSecondaryIndex\(": _INDEX},
    ),
    _Library(
        ("Cequel::Record",), r"include Cequel::Record", r"table_name = ", {r"(?:\bindex:|:index =>) true": _INDEX}
    ),
    _Library(
        (_EXANDRA,),
        r"\bimport Ecto\.Query\b",
        r"\bschema ",
        {r"\bRepo\.aggregate\(": _COUNT, r"\bselect[:(][^\n]*?\b(?P<function>count|min|max|sum|avg)\(": _AGGREGATE},
    ),
    _Library(("outworkers.phantom",), r"\bextends Table\[", r"tableName = ", {r"\bwith Index\b": _INDEX}),
)
_ARGUMENTS = (
    r"""(?:(?:[\w."]+|\w+\(\)),\s*)?(?:value\s*=\s*)?(?:["'](?P<text>[\w.]+)["']|(?:\w+\.)*(?P<name>\w+))\s*[)\n]"""
)
_MODEL = re.compile(r"""\bclass (\w+)\([\w.]*Model\):(?:(?:\n[ \t].*|\n){0,30}?__table_name__ = ["'](\w+))?""")


class MapperCalls:
    """Learns a project's repositories and models from all its files, and then finds the calls in each."""

    def __init__(self) -> None:
        self._spring = SpringDataCalls()
        self._models: dict[str, str] = {}  # the table of each of cqlengine's models
        self._ecto_adapters: set[str] = set()

    def learn(self, path: Path, code: str) -> None:
        self._spring.learn(path, code)
        if "Ecto.Repo" in code:
            self._ecto_adapters.update(re.findall(r"adapter: [\w.]+", code))
        if "cqlengine" in code:
            for name, table in _MODEL.findall(code):
                self._models[name] = table or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()

    def may_be_in(self, code: str) -> bool:
        """A fast check that lets most files skip the slow lexer."""
        has_model = ".count()" in code and any(name in code for name in self._models)
        return has_model or bool(self._libraries(code)) or self._spring.may_be_in(code)

    def found_in(self, code: CqlText, constants: Mapping[str, str]) -> Iterator[Located]:
        """Yield a statement for each refused call in `code`, from which comments have already been removed."""
        used = self._libraries(code.text)
        calls = [*_library_calls(code.text, used, constants), *self._model_calls(code.text)]
        for match, cql, table in (*calls, *self._spring.found_in(Path(code.file or ""), code.text)):
            text = cql.format(table=table, x=HOLE, function=match.groupdict().get("function"))
            if reading := read_string(text, code.file or "", code.line_at(match.start())):
                yield from reading.statements
        if starts := [first.start() for library in used if (first := re.search(library.builds, code.text))]:
            yield UncheckedString(Unseen.BUILDER, file=code.file, line=code.line_at(min(starts)))

    def _libraries(self, code: str) -> list[_Library]:
        if self._ecto_adapters == {_EXANDRA} and ("Ecto.Query" in code or "Repo.aggregate" in code):
            code = _EXANDRA
        return [library for library in _LIBRARIES if any(mark in code for mark in library.marks)]

    def _model_calls(self, code: str) -> Iterator[tuple[re.Match[str], str, str]]:
        for model, table in self._models.items():
            for match in re.finditer(rf"\b{model}\.(?:objects|all|filter)\b{_CHAIN}\.count\(\)", code):
                yield match, _COUNT, table


def _library_calls(
    code: str, libraries: list[_Library], constants: Mapping[str, str]
) -> Iterator[tuple[re.Match[str], str, str]]:
    for library in libraries:
        tables = list(re.finditer(library.table + _ARGUMENTS, code))
        for pattern, cql in library.calls.items():
            for match in re.finditer(pattern, code):
                yield match, cql, _table_of(match, tables, constants)


def _table_of(call: re.Match[str], tables: list[re.Match[str]], constants: Mapping[str, str]) -> str:
    """Return the table that is named in the same chain of calls, or else the only one that the file declares."""
    for each in tables:
        start, end = sorted((each.start(), call.start()))
        is_declaration = len(tables) == 1 and not each[0][0].islower()
        if is_declaration or (end - start < 600 and not re.search(r";|(?<!\.)\n(?!\s*\.)", call.string[start:end])):
            return each["text"] or constants.get(each["name"], HOLE)
    return HOLE
