"""Scans one file for statements and settings, before it is decided which database they are for."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from migrate.assess.audit import dialect
from migrate.assess.audit.constants import SharedConstants
from migrate.assess.audit.coverage import Unread
from migrate.assess.audit.dialect import DatabaseHints
from migrate.assess.audit.driver_settings import driver_settings, may_hold_settings
from migrate.assess.audit.expressions import ProgramString, texts
from migrate.assess.audit.files import AuditedFile, read_source
from migrate.assess.audit.languages import Language, is_cql, is_script, language_of, language_of_text
from migrate.assess.audit.liquibase import is_changelog, read_changelog
from migrate.assess.audit.mappers import MapperCalls
from migrate.assess.audit.placeholders import substituted
from migrate.assess.audit.templates import read_template
from migrate.assess.audit.tokens import code_tokens, lex, markup_values, outside_strings, without_comments
from migrate.cql.schema import Located
from migrate.cql.script import read_text
from migrate.cql.syntax.lexer import CqlText
from migrate.errors import InputError

_WAIT = re.compile(r"(?i)sleep|(?<!a)wait|poll|delay|timeout\(|system_schema_mcs")
# A string that is only a call of an aggregate, as in `"max(" + column + ")"`.
_AGGREGATE = re.compile(
    r"""["'`](?:, ?)?((?i:count|min|max|sum|avg))\((?:["'`]|[^"'`()\n]{1,40}\)(?: (?i:as) \w+)?["'`])"""
)
_CQLSH = re.compile(r"""(?s)\bcqlsh\b[^\n]{0,200}?\s(?:-e|--execute)[ =]+(\\?["'])(?P<cql>.{1,5000}?)\1""")
_MINIFIED_LINE = 500  # no person writes lines of this mean length
_NO_HINTS = DatabaseHints(False, False)
_CASSANDRA, _OTHER_DATABASE = DatabaseHints(True, False), DatabaseHints(False, True)


@dataclass
class ScannedFile:
    source: AuditedFile
    evidence: DatabaseHints = _NO_HINTS
    unread: Unread | None = None
    script: str = ""  # the text of a script or a changelog, which is parsed only if it turns out to be Cassandra's
    strings: list[ProgramString] = field(default_factory=list)
    stray_lines: list[int] = field(default_factory=list)  # where a statement stands outside any string that was found
    mapped: list[Located] = field(default_factory=list)  # what the calls of a builder or a mapper send
    settings: list[Located] = field(default_factory=list)
    waits: list[int] = field(default_factory=list)  # lines on which the program seems to wait

    def read_script(self) -> list[Located]:
        read = read_changelog if is_changelog(self.script) else read_template
        return read(self.script, str(self.source.path)) if self.script else []


class ProjectScanner:
    """Scans files with what the others define: their constants, repositories and models."""

    def __init__(self, files: Iterable[AuditedFile]) -> None:
        constants, self._mappers = SharedConstants(), MapperCalls()
        self._aggregates: dict[Path, set[str]] = {}
        for file in files:
            if (language := language_of(file.path)) and not language.is_configuration:
                with suppress(InputError):  # reported when the file is scanned
                    code = read_source(file.path)
                    constants.learn(file.path, code)
                    self._mappers.learn(file.path, code)
                    names = [] if file.is_test else _AGGREGATE.findall(code)
                    if names and dialect.evidence_in(file.name, code) != _OTHER_DATABASE:
                        self._aggregates[file.path] = {name.lower() for name in names}
        self._constants = constants.values()
        openers = [name for name, text in self._constants.items() if dialect.may_hold_statements(f'"{text}"')]
        self._openers = frozenset(openers)

    def aggregates_for(self, path: Path, words: frozenset[str]) -> list[str]:
        """Return the aggregates that a file, or a class that these words name, has as strings to put into a SELECT."""
        files = (
            each for each in self._aggregates if each == path or (each.stem in words and each.suffix == path.suffix)
        )
        return sorted({name for each in files for name in self._aggregates[each]})

    def scan(self, file: AuditedFile) -> ScannedFile:
        """Raises InputError if the file cannot be read."""
        path = file.path
        if language := language_of(path):
            return self._scan_code(file, read_source(path), language)
        if file.is_named or is_cql(path):
            text = read_text(path)
            if language := language_of_text(text):
                return self._scan_code(file, read_source(path), language)
            is_other = not file.is_named and dialect.is_another_cql(text)
            return ScannedFile(file, _OTHER_DATABASE if is_other else _CASSANDRA, script=text)
        if is_script(path):
            text = read_source(path)
            return ScannedFile(file, dialect.evidence_in_script(file.name, text), script=text)
        return self._scan_unknown(file)

    def _scan_unknown(self, file: AuditedFile) -> ScannedFile:
        try:
            text = read_source(file.path)
        except InputError:  # an image, an archive or data
            return ScannedFile(file, unread=Unread.NOT_CODE)
        if language := language_of_text(text):
            return self._scan_code(file, text, language)
        if next(dialect.plain_statements(text), None) is None:
            return ScannedFile(file, unread=Unread.NOT_CODE)
        evidence = dialect.evidence_in_script(file.name, text)
        if evidence.cassandra and dialect.opens_statement(ProgramString(text, 1)):
            return ScannedFile(file, evidence, script=text)
        return ScannedFile(file, unread=Unread.OTHER_DATABASE if evidence.other else Unread.MAY_HOLD_CQL)

    def _scan_code(self, file: AuditedFile, text: str, language: Language) -> ScannedFile:
        if language.is_configuration and is_changelog(text):
            return ScannedFile(file, dialect.evidence_in_script(file.name, text), script=text)
        if language.name == "json" and file.is_test:  # recorded data, such as traces that quote statements
            return ScannedFile(file, unread=Unread.NOT_CODE)
        if language.name == "javascript" and not file.is_named and len(text) > _MINIFIED_LINE * (text.count("\n") + 10):
            return ScannedFile(file, unread=Unread.SKIPPED)
        has_settings = may_hold_settings(text)
        has_calls = not language.is_configuration and self._mappers.may_be_in(text)
        if not (has_settings or has_calls or dialect.may_hold_statements(text) or self._extends_an_opener(text)):
            return ScannedFile(file, dialect.evidence_in(file.name, text))
        lexed = lex(text, language)
        code = CqlText(without_comments(text, lexed), str(file.path))
        scanned = ScannedFile(file, waits=[code.line_at(match.start()) for match in _WAIT.finditer(code.text)])
        if language.is_markup:
            values = markup_values(lexed, language)
            found: Iterator[ProgramString] = (
                ProgramString(substituted(each.text, {}, ()), code.line_at(each.offset)) for each in values
            )
            scanned.strings = list(filter(dialect.opens_statement, found))
        else:
            tokens = code_tokens(lexed, language)
            scanned.strings = list(texts(tokens, code, language, self._constants, dialect.opens_statement))
            stray = dialect.plain_statements(outside_strings(code.text, lexed))
            scanned.stray_lines = sorted(set(map(code.line_at, stray)))
        scanned.strings = _with_cqlsh_commands(scanned.strings, code)
        statements = (each.text for each in scanned.strings if not dialect.may_be_english(each))
        scanned.evidence = dialect.evidence_in(file.name, code.text, statements)
        if has_calls:
            scanned.mapped = list(self._mappers.found_in(code, self._constants))
        if has_settings:
            scanned.settings = list(driver_settings(code, language.is_configuration, scanned.evidence.cassandra))
        return scanned

    def _extends_an_opener(self, text: str) -> bool:
        """Whether the code goes on from a constant that starts a statement, as in `INSERT_INTO + TABLE`."""
        return bool(self._openers) and not self._openers.isdisjoint(re.findall(r"\b([A-Z_]{3,}+)\s*\+", text))


def _with_cqlsh_commands(strings: list[ProgramString], code: CqlText) -> list[ProgramString]:
    """Add the statement of each `cqlsh -e '...'` that is inside a longer string, as in a container's command."""
    lines = {each.line for each in strings}
    commands = [
        ProgramString(substituted(match["cql"], {}, ()), line, "execute")
        for match in _CQLSH.finditer(code.text)
        if (line := code.line_at(match.start("cql"))) not in lines
    ]
    return sorted([*strings, *filter(dialect.opens_statement, commands)], key=lambda each: each.line)
