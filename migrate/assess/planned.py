"""Applies a playbook's transforms to the schema, so that the rules report only what the playbook does not fix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

from migrate.config.did_you_mean import did_you_mean
from migrate.config.playbook import Playbook
from migrate.cql.parser import parse_statement
from migrate.cql.schema import Index, Keyspace, Schema, Table, View
from migrate.cql.statements import Select
from migrate.errors import InputError
from migrate.keyspaces.rules import Context, Finding, Quotas, all_rules, check, check_schema, inspection
from migrate.keyspaces.rules.lookups import index_key
from migrate.keyspaces.rules.view_filters import Filter, view_filters

if TYPE_CHECKING:
    from migrate.plan.table_plan import TablePlan

_NAME_RULE, _INDEX_RULE = "invalid-name", "secondary-index"


def planned_table(plan: TablePlan) -> Table:
    """Return the table after its transforms, but under its name in the playbook, which is the name that remedies use.

    A column counts as masked if the column that it comes from is masked, whatever the transforms did to it.
    """
    if not plan.transforms:
        return plan.source
    table, masked = plan.transforms[-1][1], {column.name for column in plan.source.columns if column.masked}
    columns = tuple(replace(column, masked=plan.origin(column.name) in masked) for column in table.columns)
    return replace(table, name=plan.short_name, columns=columns)


def buckets_of(plan: TablePlan) -> int:
    """Return the number of partitions over which `shard` spreads each partition of the source."""
    return prod(int(options["buckets"]) for _, options in _transforms_named(plan, "shard"))


def planned_keyspace(source: Keyspace, plans: Sequence[TablePlan], others: Iterable[Table] = ()) -> Keyspace:
    """Return the keyspace with the planned tables, and with each of `others` that has no plan."""
    tables = {table.name: table for table in (*others, *map(planned_table, plans))}
    kept = {plan.short_name: {plan.origin(column.name) for column in plan.target.columns} for plan in plans}
    used = {name for table in tables.values() for name in inspection.user_types(table)}
    left = without_replaced(source, plans)

    def has_columns(index: Index) -> bool:
        return index.table not in kept or all(target.column in kept[index.table] for target in index.targets)

    return replace(
        source,
        tables=tables,
        types={name: each for name, each in source.types.items() if name in used},
        indexes={name: each for name, each in left.indexes.items() if each.table in tables and has_columns(each)},
        views={name: view for name, view in left.views.items() if view.table in tables},
        triggers={name: trigger for name, trigger in source.triggers.items() if trigger.table in tables},
    )


def without_replaced(source: Keyspace, plans: Sequence[TablePlan]) -> Keyspace:
    """Return the keyspace without the indexes and views whose queries a planned lookup table can answer."""
    lookups: dict[str, list[_PlannedLookup]] = defaultdict(list)
    for plan in plans:
        if plan.base_table:
            lookups[plan.source.name].append(_PlannedLookup(plan))
    return replace(
        source,
        indexes={
            name: index
            for name, index in source.indexes.items()
            if not any(each.replaces_index(index) for each in lookups[index.table])
        },
        views={
            name: view
            for name, view in source.views.items()
            if not any(each.replaces_view(view) for each in lookups[view.table])
        },
    )


def planned_schema(playbook: Playbook, source: Keyspace, plans: Sequence[TablePlan]) -> Schema:
    keyspace = planned_keyspace(source, plans)
    if playbook.only_tables:  # functions belong to no table
        keyspace = replace(keyspace, functions={}, aggregates={})
    return Schema({source.name: keyspace})


def check_planned(source: Keyspace, planned: Keyspace, quotas: Quotas) -> list[Finding]:
    """Run every rule on the planned keyspace except the rule on names.

    An index is checked against the source's column. Once a vector is cast to a list, its index would wrongly look
    replaceable by a lookup.
    """
    indexed = Keyspace(source.name, tables=source.tables, indexes=planned.indexes, views=source.views)
    indexes = [each for each in check(indexed, Context()) if each.rule == _INDEX_RULE] if planned.indexes else []
    others = check_schema(Schema({source.name: replace(planned, indexes={})}), quotas)
    return indexes + [each for each in others if each.rule != _NAME_RULE]


def planned_findings(playbook: Playbook, source: Keyspace, plans: Sequence[TablePlan], quotas: Quotas) -> list[Finding]:
    """Return the findings that remain under the playbook. Names are checked as they will be on the target."""
    on_target = [(playbook.keyspace, None, Keyspace(playbook.target_keyspace))]
    names = [
        replace(finding, object=name, table=table)
        for name, table, subject in [*on_target, *((plan.name, plan.name, plan.target) for plan in plans)]
        for finding in check(subject, Context())
        if finding.rule == _NAME_RULE
    ]
    found = check_planned(source, planned_schema(playbook, source, plans).keyspaces[source.name], quotas)
    return names + [each for each in found if not (playbook.regions and each.rule == "several-data-centres")]


def acknowledgements(playbook: Playbook) -> frozenset[tuple[str, str]]:
    """Return the blockers that the playbook acknowledges, as pairs of a rule id and an object.

    Each object is listed with and without its keyspace, because findings on objects outside a keyspace have none.
    """
    allowed = [rule.id for rule in all_rules().values() if rule.acknowledgeable]
    for rule in playbook.acknowledged:
        if rule not in allowed:
            cause = "what it finds needs a remedy" if rule in all_rules() else "there is no such rule"
            place = playbook.where("acknowledged", rule)
            raise InputError(f"{place}: {rule} cannot be acknowledged: {cause}. {did_you_mean(rule, allowed)}")
    named = [(rule, name) for rule, names in playbook.acknowledged.items() for name in names]
    return frozenset([*named, *((rule, f"{playbook.keyspace}.{name}") for rule, name in named)])


class _PlannedLookup:
    """A lookup table's key, order, columns and own filters, with columns under their names on the source."""

    def __init__(self, plan: TablePlan) -> None:
        self._source = plan.source
        place, options = _transforms_named(plan, "lookup")[-1]
        before, table = replace(plan, transforms=plan.transforms[:place]), plan.transforms[place][1]
        self._by, self._each = tuple(map(before.origin, options["by"])), options["each"] or ""
        self._clustering = tuple(before.origin(column.name) for column in table.clustering_key)
        self._descending = {before.origin(column.name) for column in table.clustering_key if column.descending}
        self._filters = [options for at, options in _transforms_named(plan, "filter") if at > place]
        self._columns = {plan.origin(column.name) for column in plan.target.columns}

    def replaces_index(self, index: Index) -> bool:
        return index_key(index, self._source) == (self._by, self._each) and not self._filters

    def replaces_view(self, view: View) -> bool:
        selected = set(view.selected or dict(inspection.members(self._source)))
        same_key = (view.partition_key, view.clustering_key, "") == (self._by, self._clustering, self._each)
        if not (same_key and selected <= {*self._columns, *self._by, *self._clustering}):
            return False
        filters = view_filters(view, self._source)
        same_rows = filters is not None and _conditions(filters) == _conditions(self._filters)
        return same_rows and self._descending == view.descending


def _conditions(filters: Iterable[Filter]) -> set[object]:
    """Return the conditions of some filters in a form that does not depend on spacing, letter case or order."""
    found: set[object] = set()
    for options in filters:
        select = parse_statement(f"SELECT * FROM t WHERE {options.get('where') or options['unless']}")
        assert isinstance(select, Select)
        found |= set(select.where) if options.get("where") else {frozenset(select.where)}
    return found


def _transforms_named(plan: TablePlan, name: str) -> list[tuple[int, dict[str, Any]]]:
    """Return the position and options of each transform of one kind in the plan."""
    return [(place, each.model_dump()) for place, (each, _) in enumerate(plan.transforms) if each.name == name]
