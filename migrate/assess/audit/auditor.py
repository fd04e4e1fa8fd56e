"""Runs the rules on the statements that were found, with the table definitions and earlier statements that they
need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from migrate.assess.audit.causes import folded, with_places_of
from migrate.assess.audit.placeholders import UNRESOLVED
from migrate.assess.audit.select_costs import SelectCost, select_cost
from migrate.assess.audit.sources import StatementSequence
from migrate.cql import statements as s
from migrate.cql.catalog import build_schema
from migrate.cql.schema import PLACEHOLDER_KEYSPACE, Located, Schema, ScriptProblem, is_system_keyspace
from migrate.keyspaces.quotas import Quotas
from migrate.keyspaces.rules import Context, Finding, check, check_statement
from migrate.keyspaces.rules.application import DriverLevel, EarlyUse, UncheckedString, Unseen
from migrate.keyspaces.rules.lookups import indexes_used


class KnownSchemas:
    """Finds the definition of a statement's table, in the user's schema or else in the DDL of the audited files."""

    def __init__(self, given: Schema | None, changes: Iterable[s.SchemaChange] = ()) -> None:
        changes = list(changes)
        # A script that cleans up after itself leaves nothing behind, so the last resort is what it ever created.
        created = (each for each in changes if not isinstance(each, s.Drop | s.DropKeyspace))
        self._schemas = [*filter(None, [given]), build_schema(changes), build_schema(created)]

    def table_names(self) -> set[str]:
        """The tables of the user's schema, or else those that the audited files leave behind."""
        return {table.name for table in self._schemas[0].tables() if UNRESOLVED not in table.name}

    def holding(self, name: s.QualifiedName) -> Schema | None:
        """Return the first schema that has this table or view."""
        for schema in self._schemas:
            if name.keyspace and name.keyspace not in schema.keyspaces and PLACEHOLDER_KEYSPACE in schema.keyspaces:
                schema = Schema({**schema.keyspaces, name.keyspace: schema.keyspaces[PLACEHOLDER_KEYSPACE]})
            home = Context(schema).home(name)
            if name.name != UNRESOLVED and (name.name in home.tables or name.name in home.views):
                return schema
        return None

    def for_statement(self, statement: s.Statement) -> Schema | None:
        """Return the schema to check a statement against, or None if that would give false findings.

        That is so for DDL, whose effect is already in the schema, and for a WHERE clause that is only partly known.
        """
        members = statement.statements if isinstance(statement, s.BatchStatement) else (statement,)
        if any(UNRESOLVED in part.columns for each in members for part in getattr(each, "where", ())):
            return None
        on_a_table = s.Select | s.Write | s.Truncate | s.CreateIndex | s.CreateView
        names = (each.table for each in members if isinstance(each, on_a_table))
        return next(filter(None, map(self.holding, names)), None)


def with_keyspaces(run: StatementSequence, keyspace: str | None) -> StatementSequence:
    """Applies each USE to the statements after it."""
    placed: StatementSequence = []
    for item in run:
        if isinstance(item, s.Use) and UNRESOLVED not in item.keyspace:
            keyspace = item.keyspace
        placed.append(item.within(keyspace) if keyspace and isinstance(item, s.Statement) else item)
    return placed


class StatementAuditor:
    """Checks statements one after another, and collects the findings, the cost of each SELECT and what the target
    needs.
    """

    def __init__(self, schemas: KnownSchemas, quotas: Quotas) -> None:
        self._schemas, self._quotas = schemas, quotas
        self.statements = 0
        self.findings: list[Finding] = []
        self.reads: list[SelectCost] = []
        self.ttl_writes: set[s.QualifiedName] = set()
        self.index_uses: dict[str, bool] = {}
        self._tables_used: set[str] = set()
        self._partly_known: set[tuple[str | None, int | None]] = set()  # the places of statements that lack a clause
        # Where in `findings` each finding about a definition is. A schema and its first migration often repeat one.
        self._definitions: dict[tuple[str, str, str], int] = {}

    def run(self, run: StatementSequence) -> None:
        """Check the statements that one session sends in order, including what depends on that order."""
        self._partly_known = {
            (item.file, item.line)
            for item in run
            if isinstance(item, UncheckedString) and item.unseen is Unseen.CLAUSES
        }
        for item in (*run, *_early_uses(run), *_levels_of_writes(run)):
            self.item(item)

    def item(self, item: Located, quotation: str | None = None) -> None:
        """Check one item. `quotation` identifies a prepared statement, which has no file or line."""
        if isinstance(item, s.Statement):
            found = self._statement(item, quotation)
        else:
            found = check(item, Context(quotas=self._quotas))
        for finding in found:
            if isinstance(item, ScriptProblem) and not item.is_prose:  # the rule's own advice is for a schema
                finding = replace(finding, fix="Correct the statement. Until then it is not audited.")
            if quotation:
                finding = replace(finding, message=f"{finding.message} Prepared as: {quotation}")
            self._add(finding, item)

    def unused_tables(self) -> list[str]:
        """The known tables that no statement so far reads or writes."""
        return sorted(self._schemas.table_names() - self._tables_used)

    def _add(self, finding: Finding, item: Located) -> None:
        at = len(self.findings)
        if isinstance(item, s.SchemaChange) and UNRESOLVED not in (text := repr(item)):
            at = self._definitions.setdefault((text, finding.rule, finding.message), at)
        if at == len(self.findings):
            self.findings.append(finding)
        else:
            self.findings[at] = with_places_of(self.findings[at], [finding])

    def _statement(self, statement: s.Statement, quotation: str | None) -> list[Finding]:
        self.statements += 1
        schema = self._schemas.for_statement(statement)
        if isinstance(statement, s.Select) and not is_system_keyspace(statement.table.keyspace or ""):
            cost = select_cost(statement, Context(schema).table(statement.table), quotation)
            if cost not in self.reads[-1:]:  # the branches of one statement mostly cost the same
                self.reads.append(cost)
        self._note_needs(statement, Context(schema))
        # The missing clause could be ALLOW FILTERING, or the rest of the key.
        is_whole = (statement.file, statement.line) not in self._partly_known
        findings = folded(check_statement(statement, schema if is_whole else None, self._quotas))
        # Applications mostly leave the keyspace out, and the report files a finding under its table's full name.
        names = [statement.table] if isinstance(statement, s.Truncate) else [use.table for use in _members(statement)]
        full = {str(name): table.full_name for name in names if (table := Context(schema).table(name))}
        return [replace(each, table=full.get(each.table or "", each.table)) for each in findings]

    def _note_needs(self, statement: s.Statement, context: Context) -> None:
        """Records what the statement needs of the target, for the playbook that `assess` suggests."""
        for use in _members(statement):
            self._tables_used.add(use.table.name)
            if isinstance(use, s.Select):
                for index, exact in indexes_used(use, context.home(use.table)).items():
                    self.index_uses[index.full_name] = exact or self.index_uses.get(index.full_name, False)
            elif use.ttl:
                self.ttl_writes.add(use.table)


def _members(item: Located) -> tuple[s.Select | s.Write, ...]:
    if isinstance(item, s.BatchStatement):
        return item.statements
    return (item,) if isinstance(item, s.Select | s.Write) else ()


def _early_uses(run: StatementSequence) -> Iterator[EarlyUse]:
    """Yield the first read or write after each change to its table, unless the table's status is queried in between."""
    pending: dict[str, s.CreateTable | s.AlterTable | s.RestoreTable] = {}
    for item in run:
        if isinstance(item, s.CreateTable | s.AlterTable | s.RestoreTable):
            pending[item.table.name] = item
        for use in _members(item):
            if use.table.keyspace == "system_schema_mcs":
                pending.clear()
            elif change := pending.get(use.table.name):
                keyspaces = {use.table.keyspace, change.table.keyspace} - {None}
                if len(keyspaces) < 2:
                    del pending[use.table.name]
                    yield EarlyUse(use.table, change.line, file=use.file, line=use.line)


def _levels_of_writes(run: StatementSequence) -> Iterator[DriverLevel]:
    """Yield the first write after each CONSISTENCY ONE or LOCAL_ONE.

    Other bad levels are reported where they are set.
    """
    level = None
    for item in run:
        if isinstance(item, s.Command) and item.verb == "CONSISTENCY" and item.words:
            level = item.words[0]
        elif isinstance(item, s.Write | s.BatchStatement) and level in ("ONE", "LOCAL_ONE"):
            yield DriverLevel(level, for_writes=True, file=item.file, line=item.line)
            level = None
