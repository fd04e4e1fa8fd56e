"""Checks statements against the service's rules and the present schema, and remembers the outcome for each."""

from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from migrate.cql.schema import Schema
from migrate.cql.statements import Statement
from migrate.keyspaces.quotas import Quotas
from migrate.keyspaces.rules import all_rules, check_statement, refusal
from migrate.keyspaces.rules.request_checks import DOUBTFUL_RULES
from migrate.rehearsal.protocol.replies import RefusalError
from migrate.rehearsal.schema.catalog import SchemaCatalog, TableEntry
from migrate.rehearsal.statements.parsed import ParsedStatement
from migrate.rehearsal.statements.refusals import RefusalLog

Plan = TypeVar("Plan")


class RuleChecker:
    """Applies the same rules that `assess` and `audit` use."""

    def __init__(self, catalog: SchemaCatalog, quotas: Quotas, log: RefusalLog) -> None:
        self.catalog = catalog
        self.quotas = quotas
        self._log = log

    def check(self, statement: Statement, outline: str, schema: Schema | None = None) -> None:
        """Raises RefusalError if the service is documented to refuse the statement.

        A statement that the documentation merely does not cover passes, and is logged as doubtful under its `outline`.
        """
        schema = schema or self.catalog.schema
        findings = check_statement(statement, schema, self.quotas)
        refusing = next((each for each in findings if all_rules()[each.rule].error_code is not None), None)
        if refusing and (answer := refusal(statement, schema, self.quotas)):
            raise RefusalError(answer.text, refusing.fix, refusing.rule, answer.code)
        for finding in findings:
            if finding.rule in DOUBTFUL_RULES:
                self._log.add_doubtful(outline, finding.message, finding.fix)


class PlanCache(Generic[Plan]):
    """Checks and plans a read or a write once, and again only after its table has changed."""

    def __init__(self, checker: RuleChecker, make_plan: Callable[[ParsedStatement, TableEntry], Plan]) -> None:
        self._checker, self._make_plan = checker, make_plan
        self._plans: WeakKeyDictionary[ParsedStatement, tuple[TableEntry, Plan]] = WeakKeyDictionary()

    def get(self, parsed: ParsedStatement) -> Plan:
        """Raises RefusalError if the table is not ready, or if the service refuses the statement."""
        entry, cached = self._checker.catalog.usable(parsed.tables[0]), self._plans.get(parsed)
        if cached is None or cached[0] is not entry:
            self._checker.check(parsed.statement, parsed.outline)
            cached = self._plans[parsed] = entry, self._make_plan(parsed, entry)
        return cached[1]
