"""Keeping each target table's default TTL the same as its plan's.

The toolkit gives every cell that it writes its own expiry. The default decides when the application's rows expire
once it writes to the target, so a wrong one loses rows or keeps them for ever.
"""

from collections.abc import Callable, Sequence

from migrate.cluster.session import Session
from migrate.errors import IncompleteError
from migrate.keyspaces.multi_region import NO_LATER_TTL
from migrate.plan.table_plan import TablePlan
from migrate.target.actions import CqlAction
from migrate.target.catalog import DELETING, TableState, table_states
from migrate.target.ddl import send_changes
from migrate.target.regions import keyspace_regions
from migrate.target.settings import default_ttl_words, set_default_ttl


class FixedDefaultTtlError(IncompleteError):
    """The target has refused to change the default TTL of a multi-Region table."""


def default_ttl_mismatches(session: Session, plans: Sequence[TablePlan]) -> dict[str, str]:
    """Return a sentence for each existing table whose default TTL is not the planned one, by plan name."""
    return {
        plan.name: (
            f"{plan.target.full_name} has {default_ttl_words(state.default_ttl)} on the target, but going by the "
            f"source and the playbook it should have {default_ttl_words(plan.target.default_ttl)}."
        )
        for plan, state in _differing(session, plans)
    }


def default_ttl_changes(session: Session, plans: Sequence[TablePlan]) -> list[CqlAction]:
    """Return the statements that give those tables their planned default TTL."""
    return [set_default_ttl(plan.target, state) for plan, state in _differing(session, plans)]


def fix_default_ttls(session: Session, plans: Sequence[TablePlan], notify: Callable[[str], None]) -> None:
    """Correct the default TTLs, and wait for the change. Do not pass the plans of tables that are cut over."""
    changes = default_ttl_changes(session, plans)
    for change in changes:
        notify(f"{change.subject}: {change.summary}")
    if refused := send_changes(session, changes):
        answers = [f"  {change.cql} It answered: {answer}" for change, answer in refused.items()]
        error = IncompleteError
        advice = "Let the target's login alter tables, or run each statement yourself. Then run this command again."
        if keyspace_regions(session, changes[0].keyspace):
            error = FixedDefaultTtlError
            advice = (
                f"{NO_LATER_TTL}. Change the source's default TTL back, or start each table over with `reset --table` "
                "and copy it."
            )
        raise error("\n".join(["The target refused to change a default TTL:", *answers, advice]))


def _differing(session: Session, plans: Sequence[TablePlan]) -> list[tuple[TablePlan, TableState]]:
    states = table_states(session, plans[0].target.keyspace) if plans else {}
    return [
        (plan, state)
        for plan in plans
        if (state := states.get(plan.target.name))
        and state.status != DELETING
        and state.default_ttl != plan.target.default_ttl
    ]
