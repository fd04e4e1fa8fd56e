"""Finds the calls of query builders and mappers that make a statement which Keyspaces refuses.

Each call is turned into the shortest CQL that shows what it does, so that the rules judge it as they do any other.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from migrate.assess.audit.placeholders import HOLE, read_string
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
_REPOSITORY = re.compile(r"\binterface\s+(\w+)[^{;]{0,200}?\b(\w*Repository)<\s*(\w+)")
_ENTITY = re.compile(r"""@Table\b(?:\(\s*(?:value\s*=\s*)?"(\w+)")?(?s:.{0,500}?)\b(?:class|record)\s+(\w+)""")
_MODEL = re.compile(r"""\bclass (\w+)\([\w.]*Model\):(?:(?:\n[ \t].*|\n){0,30}?__table_name__ = ["'](\w+))?""")
_DERIVED = {r"count\w*By": _COUNT, r"(?:delete|remove)\w*By\w+In(?=\(|And)": _DELETE_IN}
_TEMPLATE = r"(?:Reactive|Async)?Cassandra(?:Admin)?(?:Template|Operations)"


class MapperCalls:
    """Learns a project's repositories and models from all its files, and then finds the calls in each."""

    def __init__(self) -> None:
        self._entities: dict[str, str] = {}  # the table of each class that Spring Data maps to Cassandra
        self._models: dict[str, str] = {}  # the same for cqlengine
        self._repositories: dict[str, tuple[str, str]] = {}  # the parent and the entity of each Spring Data repository
        self._ecto_adapters: set[str] = set()

    def learn(self, code: str) -> None:
        if "Ecto.Repo" in code:
            self._ecto_adapters.update(re.findall(r"adapter: [\w.]+", code))
        if "springframework.data" in code:
            self._repositories |= {name: (parent, entity) for name, parent, entity in _REPOSITORY.findall(code)}
        if "springframework.data.cassandra" in code:
            self._entities |= {name: table or name.lower() for table, name in _ENTITY.findall(code)}
        if "cqlengine" in code:
            for name, table in _MODEL.findall(code):
                self._models[name] = table or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()

    def may_be_in(self, code: str) -> bool:
        """A fast check that lets most files skip the slow lexer."""
        names = (*self._models, *self._repository_tables())
        return bool(self._libraries(code)) or any(name in code for name in names)

    def found_in(self, code: CqlText, constants: Mapping[str, str]) -> Iterator[Located]:
        """Yield a statement for each refused call in `code`, from which comments have already been removed."""
        used = self._libraries(code.text)
        for match, cql, table in (*_library_calls(code.text, used, constants), *self._object_calls(code.text)):
            text = cql.format(table=table, x=HOLE, function=match.groupdict().get("function"))
            if reading := read_string(text, code.file or "", code.line_at(match.start())):
                yield from reading.statements
        if starts := [first.start() for library in used if (first := re.search(library.builds, code.text))]:
            yield UncheckedString(Unseen.BUILDER, file=code.file, line=code.line_at(min(starts)))

    def _libraries(self, code: str) -> list[_Library]:
        if self._ecto_adapters == {_EXANDRA} and ("Ecto.Query" in code or "Repo.aggregate" in code):
            code = _EXANDRA
        return [library for library in _LIBRARIES if any(mark in code for mark in library.marks)]

    def _repository_tables(self) -> dict[str, str]:
        return {
            name: self._entities.get(entity, entity.lower())
            for name, (parent, entity) in self._repositories.items()
            if "Cassandra" in parent or (entity in self._entities and not parent.startswith(("Jpa", "Mongo")))
        }

    def _object_calls(self, code: str) -> Iterator[tuple[re.Match[str], str, str]]:
        """The calls on a repository, a template or a model, whose class says that they are for Cassandra."""
        for kind, table in self._repository_tables().items():
            for match in _calls_on(code, kind, r"(?:\.(deleteAll|count)\(\s*\)|::(count)\b)"):
                yield match, _TRUNCATE if match[1] == "deleteAll" else _COUNT, table
            if re.search(rf"\binterface\s+{kind}\b", code):
                for pattern, cql in _DERIVED.items():
                    for match in re.finditer(rf"(?<![\w.]){pattern}\w*\(", code):
                        if "Query(" not in re.split(r";|\{|\bfun (?!$)", code[: match.start()][-600:])[-1]:
                            yield match, cql, table
        for match in _calls_on(code, _TEMPLATE, r"\.(truncate|count)\((?:[^;\n]*?(\w+)(?:\.|::)class)?"):
            entity = match[2] or HOLE
            yield match, _TRUNCATE if match[1] == "truncate" else _COUNT, self._entities.get(entity, entity.lower())
        for model, table in self._models.items():
            for match in re.finditer(rf"\b{model}\.(?:objects|all|filter)\b{_CHAIN}\.count\(\)", code):
                yield match, _COUNT, table


def _calls_on(code: str, kind: str, call: str) -> Iterator[re.Match[str]]:
    """Find a call on each variable that is declared as `Kind name` or as `name: Kind`."""
    names = {first or second for first, second in re.findall(rf"\b{kind}\s+(\w+)|\b(\w+)\s*:\s*{kind}\b", code)}
    return re.finditer(rf"\b(?:{'|'.join(names)})\s*{call}", code) if names else iter(())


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
        between = call.string[min(each.start(), call.start()) : max(each.start(), call.start())]
        is_declaration = len(tables) == 1 and not each[0][0].islower()
        if is_declaration or (len(between) < 600 and not re.search(r";|(?<!\.)\n(?!\s*\.)", between)):
            return each["text"] or constants.get(each["name"], HOLE)
    return HOLE
