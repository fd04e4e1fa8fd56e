"""The statements that create a keyspace, a type and a table on the target, and the one that drops a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from migrate.cluster.session import Session
from migrate.config.playbook import Step
from migrate.config.service_settings import ON_DEMAND, ServiceSettings
from migrate.cql.ddl import literal
from migrate.cql.schema import Table, UserType
from migrate.keyspaces.prices import Prices, list_prices
from migrate.keyspaces.rewrite import keyspace_ddl, replication_in, table_ddl, type_ddl
from migrate.plan.table_plan import TablePlan
from migrate.target import settings
from migrate.target.actions import Cost, CqlAction

_USUAL_REPLICAS = 3
_DEFAULTS = ServiceSettings()


def keyspace_statement(
    session: Session, keyspace: str, tags: Mapping[str, str] = _DEFAULTS.tags, regions: Sequence[str] = ()
) -> CqlAction:
    """Return the CREATE KEYSPACE statement.

    On Cassandra every data centre gets replicas, because after a rollback the application may read from any of them.
    """
    if not session.capabilities.managed:
        nodes = Counter(node.data_center for node in session.members)
        replicas = {name: str(min(count, _USUAL_REPLICAS)) for name, count in sorted(nodes.items())}
        cql = keyspace_ddl(keyspace, {"class": "NetworkTopologyStrategy", **replicas})
    else:
        cql = keyspace_ddl(keyspace, replication_in(regions))
        cql = f"{cql.removesuffix(';')} AND tags = {literal(tags)};" if tags else cql
    plain = CqlAction(step=Step.CREATE, subject=keyspace, summary="Create the keyspace", cql=cql)
    if not regions or not session.capabilities.managed:
        return plain
    return replace(
        plain,
        summary=f"Create the keyspace in {', '.join(regions)}",
        cost=Cost("each Region bills every write, and stores every row"),
        permanent="A Region cannot be removed",
    )


def type_statement(user_type: UserType) -> CqlAction:
    return CqlAction(step=Step.CREATE, subject=user_type.full_name, summary="Create the type", cql=type_ddl(user_type))


def table_statement(
    session: Session, plan: TablePlan, wanted: ServiceSettings = _DEFAULTS, prices: Prices | None = None
) -> CqlAction:
    """Return the CREATE TABLE statement, with the settings that the plan needs and the playbook asks for."""
    table = plan.target
    plain = CqlAction(step=Step.CREATE, subject=table.full_name, summary="Create the table", cql=table_ddl(table))
    if not session.capabilities.managed:
        return plain
    properties: settings.Properties = {}
    costs, permanent = [], []
    capacity, dollars = wanted.capacity or ON_DEMAND, None
    if capacity.provisioned:
        properties |= settings.capacity_property(capacity)
        costs.append(str(capacity))
        dollars = settings.hourly(capacity.units, prices or list_prices(session.endpoint.region))
    if wanted.encryption_key:
        properties |= settings.key_property(wanted.encryption_key)
        costs.append(settings.KEY_COST)
    if wanted.enable_ttl:
        properties["ttl"] = settings.ENABLED
    if wanted.enable_ttl or table.default_ttl:
        costs.append(settings.TTL_COST)
        permanent.append(f"It has TTL on, and {settings.TTL_STAYS}")
    if plan.client_timestamps or (plan.multi_region and not table.has_counters):
        properties["client_side_timestamps"] = settings.ENABLED
        costs.append("the storage of each cell's timestamp")
        permanent.append("Client-side timestamps cannot be turned off")
    tagged = replace(table, options={**table.options, "tags": wanted.tags}) if wanted.tags else table
    return replace(
        plain,
        cql=table_ddl(tagged, properties),
        cost=Cost("; also ".join(costs), dollars, "hour") if costs else None,
        permanent=". ".join(permanent),
    )


def drop_statement(table: Table, step: Step) -> CqlAction:
    cql = f"DROP TABLE IF EXISTS {table.cql_name};"
    return CqlAction(step=step, subject=table.full_name, summary="Drop the table", cql=cql)
