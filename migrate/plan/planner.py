"""Making a plan for each table of the target, from a playbook and the source's schema."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from migrate.config.choices import UnknownTtl
from migrate.config.did_you_mean import did_you_mean
from migrate.config.playbook import Playbook, TableSettings
from migrate.cql.schema import Keyspace, Table
from migrate.errors import InputError
from migrate.keyspaces.quotas import RECORDS_TABLE
from migrate.keyspaces.rewrite import target_table
from migrate.plan.columns import rebuilt
from migrate.plan.loading import load_transform
from migrate.plan.outcome import describe
from migrate.plan.table_plan import TablePlan

if TYPE_CHECKING:
    from migrate.plan.transform import Transform


OnError = Callable[[str, InputError], None]


def _raise(_: str, error: InputError) -> None:
    raise error


def plan_tables(playbook: Playbook, keyspace: Keyspace, on_error: OnError = _raise) -> list[TablePlan]:
    """Return the plans that the playbook asks for. Each table's plan comes before those of its lookup tables.

    `on_error` is given the name of each table that the playbook does not fit. If it returns, that table is left out.
    """
    names = set(keyspace.tables)
    plans: dict[str, TablePlan] = {}
    # A source that was once a target has that table.
    for table in (keyspace.tables[name] for name in sorted(names - {RECORDS_TABLE})):
        try:
            plans = _with_plans(playbook, plans, _plans(playbook, _untransformed(playbook, table), names))
        except InputError as error:
            on_error(table.name, error)
    _refuse_unknown(playbook, keyspace.name, names, on_error)
    chosen = set(playbook.only_tables)
    return [plan for plan in plans.values() if not chosen or chosen & {plan.source.name, plan.short_name}]


def _with_plans(playbook: Playbook, by_target: dict[str, TablePlan], more: Iterator[TablePlan]) -> dict[str, TablePlan]:
    by_target = dict(by_target)
    for plan in more:
        if (other := by_target.setdefault(plan.target.name, plan)) is not plan:
            raise InputError(
                f"{playbook.where('tables')}: {other.short_name} and {plan.short_name} would both fill "
                f"{plan.target.full_name}, and their rows could merge. Give each a target table of its own."
            )
    return by_target


def _refuse_unknown(playbook: Playbook, keyspace: str, names: set[str], on_error: OnError) -> None:
    """Report each table that the playbook names, but that is neither in the keyspace nor a lookup table."""
    skipped = (entry for settings in playbook.tables.values() if settings.skip for entry in settings.transforms)
    names = names | {str(entry["lookup"].get("table")) for entry in skipped if "lookup" in entry}
    named = [(name, playbook.where("tables", name)) for name in playbook.tables]
    for name, place in [*named, *((name, playbook.where("only_tables")) for name in playbook.only_tables)]:
        if name not in names:
            on_error(name, InputError(f"{place}: {keyspace} has no table {name}. {did_you_mean(name, sorted(names))}"))


def _untransformed(playbook: Playbook, source: Table) -> TablePlan:
    settings = playbook.tables.get(source.name, TableSettings())
    if settings.unknown_ttl is UnknownTtl.DEFAULT and not source.default_ttl and not settings.skip:
        place = playbook.where("tables", source.name, "unknown_ttl")
        raise InputError(f"{place}: {source.name} has no default TTL. Set unknown_ttl to none or row.")
    mode, unknown_ttl = settings.mode or playbook.mode, settings.unknown_ttl or playbook.unknown_ttl
    return TablePlan(
        source,
        source,
        (),
        mode,
        unknown_ttl,
        playbook.settle_seconds,
        multi_region=bool(playbook.regions),
        secrets=playbook.origin.secrets,
    )


def _plans(playbook: Playbook, plan: TablePlan, names: set[str]) -> Iterator[TablePlan]:
    """Yield `plan` with the playbook's transforms for it, and then the plans of its lookup tables.

    The name of each lookup table is added to `names`.
    """
    name = plan.short_name
    settings = playbook.tables.get(name, TableSettings())
    if settings.skip:
        return
    if plan.lookup and (settings.mode or settings.unknown_ttl):
        raise InputError(
            f"{playbook.where('tables', name)}: a lookup table takes mode and unknown_ttl from the table that fills "
            f"it. Set them under {plan.source.name}."
        )
    branches: list[TablePlan] = []
    for index, entry in enumerate(settings.transforms):
        ((kind, options),) = entry.items()
        place = f"{playbook.where('tables', name, 'transforms', index)}: {kind}"
        transform, table = _load(playbook, kind, options, plan.target, place)
        extended = replace(plan, target=table, transforms=(*plan.transforms, (transform, table)))
        if kind == "filter" and (
            unfiltered := [each for each in branches if not _is_filtered(playbook, each.short_name)]
        ):
            raise InputError(
                f"{place}: the lookup {unfiltered[0].short_name} comes before it, and would copy the rows that it "
                "leaves out. Put the filter first. If the lookup should have other rows, give it a `filter` under "
                "its own name."
            )
        if not transform.branches:
            plan = extended
        elif table.name in names:
            raise InputError(f"{place}: there is already a table called {table.name}. Choose another name.")
        elif plan.traceable and (lacking := extended.keys_not_held):
            raise InputError(f"{place}: its entries could not name their rows. Put it before {lacking[0]} is hashed.")
        else:
            names.add(table.name)
            branches.append(replace(extended, lookup=table.name))
    yield replace(plan, target=target_table(plan.target, playbook.target_keyspace))
    for branch in branches:
        yield from _plans(playbook, branch, names)


def _is_filtered(playbook: Playbook, name: str) -> bool:
    """Return whether the playbook skips the table or gives it a filter of its own."""
    settings = playbook.tables.get(name, TableSettings())
    return settings.skip or any("filter" in entry for entry in settings.transforms)


def _load(playbook: Playbook, kind: str, options: dict[str, Any], table: Table, place: str) -> tuple[Transform, Table]:
    """Return one transform and the table that it turns `table` into. `place` locates it in the playbook."""
    try:
        transform = load_transform(kind, options, playbook.origin.path.parent if playbook.origin.path else Path())
        after = transform.schema_for(table)
        if not isinstance(after, Table):
            raise ValueError("`schema_for` must return a table.")
        return transform, rebuilt(after, after.columns)
    except ValueError as error:
        raise InputError(playbook.conceal(f"{place}: {error}")) from None
    except Exception as error:  # a user's own code can raise anything
        raise InputError(playbook.conceal(f"{place}: {describe(error)}. Correct the transform.")) from error
