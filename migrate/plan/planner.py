"""From a playbook and the source's schema to a plan for each table."""

from migrate.config.choices import UnknownTtl
from migrate.config.playbook import Playbook, TableSettings
from migrate.config.suggest import did_you_mean
from migrate.cql.schema import Keyspace, Table
from migrate.errors import InputError
from migrate.keyspaces.rewrite import target_table
from migrate.plan.table_plan import TablePlan
from migrate.plan.transform import Transform, load_transform


def plan_tables(playbook: Playbook, keyspace: Keyspace) -> list[TablePlan]:
    named = [(name, playbook.where("tables", name)) for name in playbook.tables]
    for name, place in [*named, *((name, playbook.where("only_tables")) for name in playbook.only_tables)]:
        if name not in keyspace.tables:
            raise InputError(f"{place}: {keyspace.name} has no table {name}. {did_you_mean(name, keyspace.tables)}")
    plans: dict[str, TablePlan] = {}
    for name, table in sorted(keyspace.tables.items()):
        settings = playbook.tables.get(name, TableSettings())
        if settings.skip:
            continue
        plan = _plan(playbook, table, settings)
        if (other := plans.setdefault(plan.target.name, plan)) is not plan:
            raise InputError(
                f"{playbook.where('tables')}: {other.source.name} and {name} would both fill {plan.target.full_name}, "
                "and their rows could merge. Give each a target table of its own."
            )
    return [plan for plan in plans.values() if not playbook.only_tables or plan.source.name in playbook.only_tables]


def _plan(playbook: Playbook, source: Table, settings: TableSettings) -> TablePlan:
    if settings.unknown_ttl is UnknownTtl.DEFAULT and not source.default_ttl:
        place = playbook.where("tables", source.name, "unknown_ttl")
        raise InputError(f"{place}: {source.name} has no default TTL. Set unknown_ttl to none or row.")
    table = source
    transforms: list[tuple[Transform, Table]] = []
    for index, entry in enumerate(settings.transforms):
        ((name, options),) = entry.items()
        try:
            transform = load_transform(name, options)
            table = transform.schema_for(table)
        except ValueError as error:
            raise InputError(f"{playbook.where('tables', source.name, 'transforms', index)}: {name}: {error}") from None
        transforms.append((transform, table))
    return TablePlan(
        source,
        target_table(table, playbook.target_keyspace),
        tuple(transforms),
        settings.mode or playbook.mode,
        settings.unknown_ttl or playbook.unknown_ttl,
        playbook.settle_seconds,
    )
