"""A keyspace as a playbook leaves it, so that what the playbook remedies is no longer found."""

from collections.abc import Sequence
from dataclasses import replace

from migrate.config.playbook import Playbook
from migrate.cql.schema import Keyspace, Schema, Table
from migrate.keyspaces.rewrite import types_in_order
from migrate.keyspaces.rules import Context, Finding, Quotas, check, check_schema
from migrate.plan.table_plan import TablePlan

_NAME_RULE = "invalid-name"


def planned_schema(playbook: Playbook, source: Keyspace, plans: Sequence[TablePlan]) -> Schema:
    """Tables keep their names on the source, which are the ones that the playbook and its remedies use."""
    tables = {plan.source.name: _transformed(plan) for plan in plans}
    kept = {plan.source.name: {plan.origin(column.name) for column in plan.target.columns} for plan in plans}
    used = {each.name for wave in types_in_order(tables.values(), source.name) for each in wave}
    keyspace = replace(
        source,
        tables=tables,
        types={name: each for name, each in source.types.items() if name in used},
        indexes={
            name: index
            for name, index in source.indexes.items()
            if index.table in kept and all(target.column in kept[index.table] for target in index.targets)
        },
        views={name: view for name, view in source.views.items() if view.table in tables},
        triggers={name: trigger for name, trigger in source.triggers.items() if trigger.table in tables},
    )
    if playbook.only_tables:  # functions belong to no table
        keyspace = replace(keyspace, functions={}, aggregates={})
    return Schema({source.name: keyspace})


def planned_findings(playbook: Playbook, schema: Schema, plans: Sequence[TablePlan], quotas: Quotas) -> list[Finding]:
    """Names alone are judged as they will be on the target."""
    on_target = [(playbook.keyspace, None, Keyspace(playbook.target_keyspace))]
    names = [
        replace(finding, object=name, table=table)
        for name, table, subject in [*on_target, *((plan.name, plan.name, plan.target) for plan in plans)]
        for finding in check(subject, Context())
        if finding.rule == _NAME_RULE
    ]
    return names + [finding for finding in check_schema(schema, quotas) if finding.rule != _NAME_RULE]


def _transformed(plan: TablePlan) -> Table:
    return replace(plan.transforms[-1][1], name=plan.source.name) if plan.transforms else plan.source
