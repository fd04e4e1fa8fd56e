"""Says why a change of the source's schema cannot be carried to the target, and what gets its table going again."""

from collections.abc import Collection, Sequence
from shlex import quote
from typing import NamedTuple

from migrate.cluster.session import Session
from migrate.cql.schema import Keyspace
from migrate.errors import InputError
from migrate.plan.planner import plan_tables
from migrate.plan.table_plan import TablePlan
from migrate.plurals import some_of
from migrate.state.created import was_created
from migrate.state.life_cycle import State
from migrate.steps.context import Migration
from migrate.target.catalog import table_states
from migrate.target.schema_changes import tables_using


class UnfollowedChangeError(InputError):
    """A table cannot go on after a change. The message holds only our words and names, so it may go in an event."""

    def __init__(self, message: str, tables_to_reset: Collection[str] = ()) -> None:
        super().__init__(message)
        self.tables_to_reset = tables_to_reset  # by their names on the source


class ResetAdvice(NamedTuple):
    text: str
    tables: list[str]  # those that it resets, by their names on the source


def refuse_unfit_table(target: Session, plan: TablePlan) -> None:
    """Raises if Keyspaces would refuse the table as it is now, as when it has gained a vector column."""
    from migrate.target.refusals import refused_objects  # only here, since it brings all the rules with it

    if refused := refused_objects(target, [plan]):
        reasons = "\n".join(f"{each.reason}\n{each.remedy}" for each in refused)
        raise UnfollowedChangeError(f"{plan.name} has stopped. {reasons}\nThen run the same command again.")


def needs_reset(plan: TablePlan, obstacles: Sequence[str], advice: ResetAdvice) -> UnfollowedChangeError:
    return UnfollowedChangeError(
        f"{plan.name} has stopped, because {'; and '.join(obstacles)}. {advice.text} `sync` or `follow` then copies "
        "the rows again.",
        advice.tables,
    )


def reset_advice(migration: Migration, plan: TablePlan, existing: Keyspace, types: Collection[str]) -> ResetAdvice:
    """Says how to make a table anew on the target, along with these `types` and so every table that uses them."""
    recorded, states = migration.recorded(), table_states(migration.target, existing.name)
    whole = migration.playbook.model_copy(update={"only_tables": ()})
    by_target = {each.target.name: each for each in plan_tables(whole, migration.keyspace, lambda *_: None)}
    names = dict.fromkeys([plan.target.name, *tables_using(existing, types)])
    others = [
        f"{existing.name}.{name}"
        for name in names
        if name not in by_target or recorded.record(by_target[name].name).state is State.CUT_OVER
    ]
    plans = [plan] if others else [by_target[name] for name in names]
    foreign = [
        each.target.full_name
        for each in plans
        if (state := states.get(each.target.name)) and not was_created(migration.directory, each.target, state.id)
    ]
    sentences = []
    if others:
        sentences.append(
            f"The type must stay, because {some_of(others, 10)} cannot be reset. So first `cast` the columns of that "
            "type to text or blob in the playbook."
        )
    if foreign:
        sentences.append(f"First drop {', '.join(foreign)} on the target, which no `create` in this --dir has made.")
    flags = " ".join(f"--table {quote(each.short_name)}" for each in plans)
    what = "the tables that share the type" if len(plans) > 1 else "the table"
    sentences.append(f"Run `reset {flags} --yes`, which saves the target's rows and makes {what} anew.")
    return ResetAdvice(" ".join(sentences), [each.source.name for each in plans])
