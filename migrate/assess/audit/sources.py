"""Reads scripts and source files, and returns the statements in them that are sent to Cassandra."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from migrate.assess.audit import dialect
from migrate.assess.audit.coverage import Coverage, Unread
from migrate.assess.audit.driver_settings import with_defaults_judged
from migrate.assess.audit.expressions import ProgramString
from migrate.assess.audit.files import files_in
from migrate.assess.audit.languages import is_cql
from migrate.assess.audit.placeholders import UNRESOLVED, Reading, read_with_additions
from migrate.assess.audit.scanning import ProjectScanner, ScannedFile
from migrate.cql import statements as s
from migrate.cql.schema import Located, ScriptProblem
from migrate.cql.terms import FunctionCall, Identifier
from migrate.errors import InputError
from migrate.keyspaces.rules.application import PreparedStatement, UncheckedString, Unseen

_MOST_CAUSES = 5  # of the files that could not be read, how many get a note with the cause

# What one session sends, in order: statements, and anything else that a rule looks at.
StatementSequence = list[Located]


@dataclass
class FoundStatements:
    runs: list[StatementSequence] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    coverage: Coverage = field(default_factory=Coverage)
    test_files: set[str] = field(default_factory=set)


def read_paths(
    paths: Iterable[Path], is_known: Callable[[s.QualifiedName], bool], exclude: Sequence[str] = ()
) -> FoundStatements:
    """Find the CQL under these paths. `is_known` says whether the user's schema has a given table."""
    result = FoundStatements()
    files = files_in(paths, exclude, result.coverage)
    scanner, scanned = ProjectScanner(files), []
    for file in files:
        try:
            scanned.append(scanner.scan(file))
        except InputError as error:
            if file.is_named or is_cql(file.path):
                raise
            result.coverage.leave_out(file.path, Unread.UNREADABLE)
            result.notes.append(f"Skipped: {error}")
    del result.notes[_MOST_CAUSES:]
    chooser, settings = _StatementChooser(scanned, scanner, is_known), []
    for each in scanned:
        runs = list(filter(None, chooser.runs(each)))
        result.runs += runs
        if each.source.is_test:
            result.test_files.add(str(each.source.path))
        elif chooser.is_cassandras(each):
            settings += each.settings
        has_statements = each.script or not all(map(dialect.may_be_english, each.strings))
        if each.unread:
            result.coverage.leave_out(each.source.path, each.unread)
        elif has_statements and not runs and not chooser.is_cassandras(each):
            result.coverage.leave_out(each.source.path, Unread.OTHER_DATABASE)
        else:
            result.coverage.files_read += 1
    result.runs.append(list(with_defaults_judged(settings, _may_write(result.runs))))
    result.notes += result.coverage.notes
    return result


def _may_write(runs: list[StatementSequence]) -> bool:
    """An application is taken to write unless all that it sends was seen, and was reads."""
    kinds = s.Select | s.Write | s.BatchStatement | UncheckedString
    requests = [item for run in runs for item in run if isinstance(item, kinds)]
    return not requests or not all(isinstance(item, s.Select) for item in requests)


class _StatementChooser:
    """Decides which of the scanned statements are for Cassandra, by their files, their neighbours and their tables."""

    def __init__(
        self, files: list[ScannedFile], scanner: ProjectScanner, is_known: Callable[[s.QualifiedName], bool]
    ) -> None:
        self._scanner, self._is_in_schema = scanner, is_known
        self._folders = dialect.FolderHints((each.source.path, each.evidence) for each in files)
        self._own_tables: set[str] = set()
        self._foreign_tables: set[str] = set()
        for each in files:
            tables = self._own_tables if self.is_cassandras(each) else self._foreign_tables
            tables |= dialect.tables_created(each.script)
            for text in each.strings:
                is_foreign = each.evidence.other and not dialect.is_only_cql(text.text)
                (self._foreign_tables if is_foreign else tables).update(dialect.tables_created(text.text))

    def is_cassandras(self, file: ScannedFile) -> bool:
        return self._folders.uses_cassandra(file.source.path, file.evidence)

    def runs(self, file: ScannedFile) -> Iterator[StatementSequence]:
        """Group a file's statements into sequences.

        Strings that are passed straight to the driver are assumed to run in order, until the program seems to wait.
        Any other string is a sequence of its own.
        """
        sent: StatementSequence = []
        waits = file.waits[::-1]
        for text in file.strings:
            while waits and waits[-1] < text.line:
                waits.pop()
                yield sent
                sent = []
            items = self._string(text, file)
            if dialect.is_sent(text) and not text.receiver.startswith("@"):
                sent += items
            else:
                yield items
        yield sent
        yield from ([item] for item in file.mapped)
        if self.is_cassandras(file):
            yield self._script(file)
            yield [UncheckedString(file=str(file.source.path), line=line) for line in file.stray_lines]

    def _script(self, file: ScannedFile) -> StatementSequence:
        """Only its neighbours may say that a script is Cassandra's. If it does not parse, they are probably wrong."""
        items = file.read_script()
        is_broken = any(isinstance(item, ScriptProblem) and not item.is_prose for item in items)
        if is_broken and not file.evidence.cassandra:
            file.unread = Unread.OTHER_DATABASE
            return []
        return items

    def _string(self, text: ProgramString, file: ScannedFile) -> StatementSequence:
        path, is_cassandra = str(file.source.path), self.is_cassandras(file)
        is_certain = dialect.is_only_cql(text.text) and not dialect.may_be_english(text)
        if not is_certain:
            is_foreign = file.evidence.other and (not is_cassandra or dialect.is_sent_elsewhere(text))
            if is_foreign or dialect.is_only_sql(text.text):
                return []
        versions = filter(None, (text.text, text.alternative))
        readings = [
            each for version in versions for each in read_with_additions(version, text.additions, path, text.line)
        ]
        if not readings:
            is_plain = is_certain or (file.evidence.cassandra and not dialect.may_be_english(text))
            return [UncheckedString(file=path, line=text.line)] if is_plain and len(text.text.split()) > 2 else []
        tables = [table for each in readings for item in each.statements if (table := getattr(item, "table", None))]
        return list(self._items(readings, text, file)) if is_certain or self._is_meant(text, tables, file) else []

    def _is_meant(self, text: ProgramString, tables: list[s.QualifiedName], file: ScannedFile) -> bool:
        """Whether a string that parses, but could also be English or SQL, is meant for Cassandra."""
        names = {table.name.lower() for table in tables}
        is_given, is_own = any(map(self._is_in_schema, tables)), not names.isdisjoint(self._own_tables)
        if self._own_tables and self._foreign_tables and not (is_given or is_own):
            # The project has two databases, and this table is not one of those that it creates on Cassandra.
            is_nearby = file.evidence.cassandra or self._folders.has_cassandra(file.source.path.parent)
            if not is_nearby or not names.isdisjoint(self._foreign_tables):
                return False
        is_cassandra = self.is_cassandras(file)
        if is_cassandra and (dialect.is_lower_case_ddl(text) or not dialect.may_be_english(text)):
            return True
        is_sentence = text.text.lstrip()[:2].istitle() and dialect.may_be_english(text)
        return not is_sentence and (is_given or (is_cassandra and is_own))

    def _items(self, readings: list[Reading], text: ProgramString, file: ScannedFile) -> Iterator[Located]:
        unseen: dict[int | None, Unseen] = {}
        for statements, is_whole in readings:
            for statement in statements:
                if isinstance(statement, s.Select) and s.Selector(Identifier(UNRESOLVED)) in statement.selectors:
                    unseen.setdefault(statement.line, Unseen.COLUMNS)
                    functions = self._scanner.aggregates_for(file.source.path, text.names)
                    calls = (s.Selector(FunctionCall(name, (Identifier(UNRESOLVED),))) for name in functions)
                    yield replace(statement, selectors=(*statement.selectors, *calls))
                else:
                    yield statement
                if text.is_prepared:
                    yield PreparedStatement(statement)
            if statements and not is_whole:
                unseen[statements[-1].line] = Unseen.CLAUSES
        yield from (UncheckedString(what, file=str(file.source.path), line=line) for line, what in unseen.items())
