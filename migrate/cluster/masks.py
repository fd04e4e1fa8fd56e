"""Dynamic data masking: a login without the UNMASK permission reads masks in place of values, and gets no error."""

from collections.abc import Iterator, Sequence

from migrate.cluster.channel import RefusedError
from migrate.cluster.session import Session
from migrate.cql.quoting import quote_name, quote_text
from migrate.cql.schema import Column, Table
from migrate.errors import InputError
from migrate.plan.table_plan import TablePlan
from migrate.wire.messages import ErrorCode


def refuse_masks(source: Session, plans: Sequence[TablePlan]) -> None:
    if problems := list(mask_problems(source, plans)):
        raise InputError("\n".join(problems))


def mask_problems(source: Session, plans: Sequence[TablePlan]) -> Iterator[str]:
    """One for each table from which masks would be copied. A table without masked columns costs no query."""
    user = source.endpoint.user
    if user is None:  # a cluster that asks for no login has no permissions
        return
    for plan in plans:
        table, kept = plan.source, {plan.origin(column.name) for column in plan.target.columns}
        masked = [column for column in table.columns if column.masked and column.name in kept]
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


def _granted(source: Session, user: str, table: Table) -> bool:
    """Both lists take in the roles that the user has been granted. The first also covers the table's keyspace."""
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
    """A grant is listed at once, but reads go by a cache. Filtering on a masked column is authorized from that cache
    too, before the null is refused, so this reads no row."""
    for column in masked:
        try:
            source.query(f"SELECT * FROM {table.cql_name} WHERE {quote_name(column.name)} = null ALLOW FILTERING")
        except RefusedError as error:
            if error.reply.code == ErrorCode.UNAUTHORIZED:
                return False
            if not error.invalid:
                raise
    return True
