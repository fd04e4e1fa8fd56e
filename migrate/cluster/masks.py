"""Guards against the two dangers of dynamic data masking.

A login without the UNMASK permission reads masks in place of values, and gets no error, so masks would be copied. And
the target has no masks, so its readers would see values that the source hides.
"""

from collections.abc import Iterator, Mapping, Sequence

from migrate.cluster.channel import RefusedError
from migrate.cluster.session import Session
from migrate.cql.quoting import quote_name, quote_text
from migrate.cql.schema import Column, Table
from migrate.errors import ExitCode, InputError, MigrateError
from migrate.plan.table_plan import TablePlan
from migrate.wire.messages import ErrorCode


class UnmaskingError(MigrateError):
    """Masked values would be readable on the target, and nobody has agreed to that."""

    exit_code = ExitCode.NEEDS_ATTENTION


def refuse_unmasking(plans: Sequence[TablePlan], acknowledged: Mapping[str, Sequence[str]]) -> None:
    """The target has no masks, so a masked column moves only if the playbook acknowledges that for its table."""
    accepted = set(acknowledged.get("column-mask", ()))
    exposed = [plan for plan in plans if _masked_columns(plan) and accepted.isdisjoint((plan.name, plan.short_name))]
    if exposed:
        from migrate.keyspaces.rules.remedy import yaml_value  # only here, since it brings all the rules with it

        columns = [f"{plan.name} ({', '.join(each.name for each in _masked_columns(plan))})" for plan in exposed]
        names = yaml_value([plan.short_name for plan in exposed])
        raise UnmaskingError(
            f"These columns are masked on the source, and every reader of the target would see their real values: "
            f"{'; '.join(columns)}. No row was written. Leave them behind with the playbook's `drop` transform or "
            f"`skip`, or accept this by adding `acknowledged: {{column-mask: {names}}}` to the playbook."
        )


def refuse_masks(source: Session, plans: Sequence[TablePlan]) -> None:
    if problems := list(mask_problems(source, plans)):
        raise InputError("\n".join(problems))


def mask_problems(source: Session, plans: Sequence[TablePlan]) -> Iterator[str]:
    """Yield a message for each table whose masks would be copied. A table without masks costs no query."""
    user = source.endpoint.user
    if user is None:  # a cluster that asks for no login has no permissions
        return
    for plan in plans:
        table, masked = plan.source, _masked_columns(plan)
        if not masked or (_granted(source, user, table) and _in_effect(source, table, masked)):
            continue
        problem = (
            f"{table.full_name}: {user} would read masks in place of the values of "
            f"{', '.join(column.name for column in masked)}. Have an administrator run "
            f"`GRANT UNMASK ON {table.cql_name} TO {quote_text(user)}`, and wait for the nodes' permission caches to "
            "expire (2 s by default)."
        )
        if not any(column in table.primary_key for column in masked):
            problem += " Or leave those columns behind, with the playbook's `drop` transform."
        yield problem


def _masked_columns(plan: TablePlan) -> list[Column]:
    """The source's masked columns whose values the plan moves."""
    kept = {plan.origin(column.name) for column in plan.target.columns}
    return [column for column in plan.source.columns if column.masked and column.name in kept]


def _granted(source: Session, user: str, table: Table) -> bool:
    """Whether the user has UNMASK or is a superuser, also through a role or a grant on the table's keyspace."""
    try:
        if source.query(f"LIST UNMASK PERMISSION ON {table.cql_name} OF {quote_text(user)}"):
            return True
    except RefusedError as error:
        # These are Cassandra's only ways to tell a user that it checks no permissions, or took no notice of the login.
        if "AllowAllAuthorizer" in error.reply.message or "anonymous" in error.reply.message:
            return True
        raise
    return any(role["super"] for role in source.query(f"LIST ROLES OF {quote_text(user)}"))


def _in_effect(source: Session, table: Table, masked: Sequence[Column]) -> bool:
    """Whether the grant has reached the permission cache that reads use, which lags behind the list of grants.

    A filter on a masked column is authorized from that same cache before its null is refused, so this reads no row.
    """
    for column in masked:
        try:
            source.query(f"SELECT * FROM {table.cql_name} WHERE {quote_name(column.name)} = null ALLOW FILTERING")
        except RefusedError as error:
            if error.reply.code == ErrorCode.UNAUTHORIZED:
                return False
            if not error.invalid:
                raise
    return True
