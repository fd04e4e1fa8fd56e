"""Heuristics that tell CQL from English text, log messages and the SQL of other databases, which can look the same."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from migrate.assess.audit.expressions import ProgramString
from migrate.assess.audit.placeholders import HOLE

_OBJECTS = r"keyspace|table|columnfamily|type|index|custom|materialized|function|aggregate|trigger|role|user|or"
_STRING_END = rf"""(?:["'`$%#<\\{HOLE}]|\{{\S)"""  # where a string ends, or a placeholder starts
_OPENING = rf"""select\s+(?:(?:distinct|json)\s+)?(?:\*|\w*(?:{_STRING_END}|\s*[,(]|[.\[]\S|\s+(?:from|as)\b))
    | update\s+(?:[\w.]*{_STRING_END}|\S+\s+(?:set\b|using\b|{_STRING_END}))
    | delete\s+(?:from\b|\w*(?:{_STRING_END}|\s*,|[.\[]\S|\s+from\b))
    | (?-i:SELECT)\s | (?:select|update|delete|insert|truncate)(?:\\n|["'`]\s*[+."'])
    | insert\s+into\b | truncate\s | begin\s+(?:\w+\s+)?batch\b
    | (?:create|alter|drop)\s+(?:{_OBJECTS})\b | (?:grant|revoke)\s+\w+\s+(?:permissions?\s+)?on\b"""
_FLAGS = re.IGNORECASE | re.VERBOSE

_OPENS_A_STRING = re.compile(rf"""["'`=:>({{\[|\n\\/-]n?[ \t]*+(?=[a-dgirs-u])(?:{_OPENING})""", _FLAGS)
_OPENS = re.compile(
    rf"(?:\s|--[^\r\n]*+|//[^\r\n]*+|/\*[^*]*\*/)*+(?={_OPENING}|(?:use|consistency)\s+[^\s;]+\s*(?:;|\Z))(\w+)", _FLAGS
)
# Statements as people write them in capitals, which English and code are not.
_PLAINLY_A_STATEMENT = re.compile(
    r"""\b(?: SELECT\s[^;]{1,500}?\sFROM | INSERT\s+INTO | DELETE\s+FROM | UPDATE\s+\S+\s+(?:SET|USING) | TRUNCATE
    | (?:CREATE|ALTER|DROP)\s+(?:KEYSPACE|TABLE|TYPE|INDEX|CUSTOM\s+INDEX|MATERIALIZED\s+VIEW) )[ \t]+[\w"$%{#]""",
    re.VERBOSE,
)
# A sentence would start with a capital, or go on with an article or an outcome.
_LOWER_CASE_DDL = re.compile(
    r"""\s*(?:truncate\s+table|(?:create|alter|drop)\s+(?:table|keyspace|type|(?:custom\s+)?index|materialized\s+view))
    \s+(?!(?:fail\w*|errors?|done|ok|succe\w*|complete\w*|statements?|query|command|test)\W*\Z)""",
    re.VERBOSE,
)
_HOLDS_A_QUERY = re.compile(r"(?i)q|\w*(?:query|queries|[cs]ql|stmt|statement|ddl)\w*")
_PUNCTUATED = re.compile(r"[*=] | ;\s*$ | \b(?:values|key|in|count|min|max|sum|avg)\s*\( | \sin\s+[?:]", _FLAGS)
_ONLY_CQL = re.compile(
    r"""\b(?: allow\s+filtering | using\s+(?:ttl|timestamp) | keyspace\s | apply\s+batch | per\s+partition\s+limit
    | (?:writetime|ttl|token)\s*\( | (?:frozen|map|list|set)\s*< | clustering\s+order | timeuuid )
    | \)\s*if\s+not\s+exists""",
    _FLAGS,
)
_ONLY_SQL = re.compile(
    r"""\b(?: join\s+\S+\s+(?:\w+\s+){0,2}on | having | union\s+(?:all\s+)?select | auto_?increment | returning
    | on\s+(?:conflict|duplicate) | foreign\s+key | varchar\s*\( | serial\s+primary | not\s+null\s*[,)]
    | not\s+null\s+(?:default|primary|unique) | (?:drop|add|alter|modify|rename)\s+column | (?:add|drop)\s+constraint
    | unique\s+index | engine\s*= | information_schema | (?:create|drop)\s+database | \w\s+cascade )
    | \(\s*select\s | [=(,]\s*(?:\$[0-9]|@\w)""",
    _FLAGS,
)
_NOT_CODE = re.compile(r"'[^']*'|(?:--|//|#)[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_ANOTHER_CQL = re.compile(
    r"(?im)^\s*(?:(?:match|merge|create)\s*\(\w*[:)]|create\s+constraint\b|load\s+csv\b|library\s+\S+\s+version\b)"
)
_CREATED = re.compile(r"""(?i)create\s+table\s+(?:if\s+not\s+exists\s+)?(?:\S+\.)?["`]?(\w+)""")
_CASSANDRA = ("cassandra", "cql", "datastax", "scylla", "cdrs", "xandra", "cequel", "qbits.alia")
_OTHER_DATABASES = """
    sqlite psycopg postgres asyncpg mysql mariadb sqlalchemy django.db duckdb pyodbc jdbc java.sql.connection
    java.sql.prepared .jpa javax.persistence jakarta.persistence hibernate batis androidx.room database/sql jackc/pgx
    sqlx gorm.io diesel sqlclient npgsql dapper entityframework 'pg' "pg" knex sequelize typeorm prisma activerecord
    pdo:: pqxx oracledb clickhouse bigquery snowflake spark.sql influx elasticsearch weaviate hasql
    postgrex pgmoon epgsql mssql sqlserver cockroach redshift neo4j mongodb
    """.split()  # noqa: SIM905
_MESSAGE_FUNCTIONS = re.compile(
    r"""(?:trace|debug|info|information|warn|warning|error|fatal|critical|severe|panic|log|e?print|puts|echo|cout|cerr)
    (?:f|w|ln)? | log[A-Z]\w+ | writeline | \w*(?:exception|error) | raise | fail | wrapf? | expect | it | test
    | describe | @\w*doc | testcase | @?displayname | _ | t | gettext
    | assert(?:_?(?:equals?|not_?equals?|in|that|contains))? | equals(?:IgnoreCase)? | contains | includes
    | (?:starts?|ends?)_?with | has(?:prefix|suffix)""",
    _FLAGS,
)
_SHOWN_TO_PEOPLE = re.compile(r"(?i)class(?:name)?|help|usage|description|title|label|tooltip|placeholder")
_SENDS = re.compile(r"(?i)exec|query|prepare|cql|statement|stmt")
_SENDS_SQL = re.compile(
    r"(?i)(?:\w*cursor|cur|\w*jdbc\w*|pg\w*|\w*sql\w*|postgres\w*|entitymanager|conn\w*|db|tx|pool|knex|sequelize)\."
)


class DatabaseHints(NamedTuple):
    """Whether a file's name, imports or statements point to Cassandra, and whether they point to another database."""

    cassandra: bool
    other: bool


def evidence_in(name: str, text: str, strings: Iterable[str] = ()) -> DatabaseHints:
    words, strings = f"{name} {text}".lower(), list(strings)
    return DatabaseHints(
        any(word in words for word in _CASSANDRA) or any(map(is_only_cql, strings)),
        any(word in words for word in _OTHER_DATABASES) or any(map(is_only_sql, strings)),
    )


def evidence_in_script(name: str, text: str) -> DatabaseHints:
    """Judge a `.sql` file, which is for one database: by its path, or else by which dialect more of its code is in."""
    by_name = evidence_in(name, "")
    if by_name.cassandra != by_name.other:
        return by_name
    code = _NOT_CODE.sub(" ", text)
    lead = len(_ONLY_CQL.findall(code)) - len(_ONLY_SQL.findall(code))
    by_words = evidence_in("", re.sub(r"\bdbms\b.*", "", text))  # Liquibase's `dbms` limits only one change
    is_other = lead < 0 or (lead == 0 and (by_words.other or is_only_sql(code)))
    return DatabaseHints(not is_other and (lead > 0 or by_words.cassandra), is_other)


def is_another_cql(text: str) -> bool:
    """Whether a `.cql` file is in Neo4j's Cypher or in the Clinical Quality Language, which use that suffix too."""
    return _ANOTHER_CQL.search(_NOT_CODE.sub(" ", text)) is not None


def tables_created(text: str) -> set[str]:
    return {name.lower() for name in _CREATED.findall(text)}


class FolderHints:
    """Decides for a file that names no database, such as a class of constants, by the nearest files that do."""

    def __init__(self, evidence: Iterable[tuple[Path, DatabaseHints]]) -> None:
        # For each folder, how many more of its files point to Cassandra than to other databases.
        self._cassandra_majority: Counter[Path] = Counter()
        for path, found in evidence:
            if found.cassandra or found.other:
                self._cassandra_majority.update(dict.fromkeys(path.parents, found.cassandra - found.other))

    def has_cassandra(self, folder: Path) -> bool:
        """Whether more of a folder's files point to Cassandra than to other databases."""
        return self._cassandra_majority.get(folder, 0) > 0

    def uses_cassandra(self, path: Path, found: DatabaseHints) -> bool:
        if found.cassandra or found.other:
            return found.cassandra
        return next(
            (self._cassandra_majority[folder] >= 0 for folder in path.parents if folder in self._cassandra_majority),
            True,
        )


def may_hold_statements(text: str) -> bool:
    """A fast check that lets most files skip the slow lexer."""
    return _OPENS_A_STRING.search(text) is not None


def opens_statement(text: ProgramString) -> bool:
    """Whether a string starts like a statement, and is not a message, a label or something to compare with."""
    is_message = _MESSAGE_FUNCTIONS.fullmatch(text.receiver.rpartition(".")[2])
    return bool(_OPENS.match(text.text)) and not (is_message or _SHOWN_TO_PEOPLE.fullmatch(text.variable))


def may_be_english(text: ProgramString) -> bool:
    """Whether a string could be prose. "Select one from list" parses as CQL, and so does the CSS "truncate flex"."""
    opening = _OPENS.match(text.text)
    is_plain = opening and (opening[1].isupper() or (opening[1].islower() and _HOLDS_A_QUERY.fullmatch(text.variable)))
    return not (is_plain or _PUNCTUATED.search(text.text) or is_sent(text))


def is_lower_case_ddl(text: ProgramString) -> bool:
    """Whether a string starts as `drop table users` does. If it also parses, it is not prose."""
    return _LOWER_CASE_DDL.match(text.text) is not None


def plain_statements(text: str) -> Iterator[int]:
    """Yield the offset of each statement in capitals. This needs no lexer, so it finds what one has passed over."""
    return (match.start() for match in _PLAINLY_A_STATEMENT.finditer(text))


def is_sent(text: ProgramString) -> bool:
    """Whether a string is passed to a function with a name such as `execute` or `prepare`."""
    owner, _, function = text.receiver.rpartition(".")
    return _SENDS.search(function) is not None or owner.endswith("Statement")


def is_sent_elsewhere(text: ProgramString) -> bool:
    """Whether a string is passed to a SQL cursor, a JDBC template or the like, in a file that uses two databases."""
    return _SENDS_SQL.match(text.receiver) is not None


def is_only_cql(text: str) -> bool:
    return _ONLY_CQL.search(text) is not None


def is_only_sql(text: str) -> bool:
    return _ONLY_SQL.search(re.sub(r"'[^']*'", "''", text)) is not None
