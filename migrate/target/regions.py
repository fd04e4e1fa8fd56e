"""The AWS Regions of a keyspace on the target: which it has, what they cost, and adding more.

Keyspaces fills a new Region by restoring each table there. That can take hours, during which rows can be read and
written but no DDL is taken.
"""

from collections.abc import Callable, Sequence

from migrate.cluster.channel import RefusedError
from migrate.cluster.session import Session
from migrate.config.playbook import Playbook, Step
from migrate.cql.ddl import literal
from migrate.cql.quoting import quote_name
from migrate.errors import IncompleteError
from migrate.keyspaces.multi_region import regions_at_creation, replicated_prices
from migrate.keyspaces.prices import Prices, list_prices
from migrate.keyspaces.rewrite import replication_in
from migrate.target.actions import Cost, CqlAction
from migrate.target.catalog import unfinished_regions
from migrate.target.waiting import DDL_SECONDS, LONG_DDL_SECONDS, gave_up_waiting, polls


def keyspace_regions(session: Session, keyspace: str) -> tuple[str, ...]:
    """Return the Regions of a multi-Region keyspace, and nothing for any other or one that does not exist."""
    if not session.capabilities.managed:
        return ()
    rows = session.query("SELECT replication FROM system_schema_mcs.keyspaces WHERE keyspace_name = %s", [keyspace])
    replication = dict(rows[0]["replication"] or {}) if rows else {}
    multi_region = replication.pop("class", "").endswith("NetworkTopologyStrategy") and len(replication) > 1
    return tuple(replication) if multi_region else ()


def billed_prices(session: Session, playbook: Playbook) -> Prices:
    """Return the list prices of a table in all the Regions that the keyspace has, or will have before the copy."""
    regions = {*keyspace_regions(session, playbook.target_keyspace), *regions_at_creation(playbook)}
    return replicated_prices(session.endpoint.region, sorted(regions))


def region_additions(session: Session, keyspace: str, wanted: Sequence[str], step: Step) -> list[CqlAction]:
    """Return a statement for each of the `wanted` Regions that the keyspace lacks. AWS documents adding one at a
    time."""
    if not wanted or not session.capabilities.managed:
        return []
    home = session.endpoint.region or ""
    regions = list(dict.fromkeys([home, *keyspace_regions(session, keyspace), *unfinished_regions(session, keyspace)]))
    additions = []
    for region in (each for each in wanted if each not in regions):
        regions.append(region)
        additions.append(
            CqlAction(
                step=step,
                subject=keyspace,
                summary=f"Add the Region {region}",
                cql=f"ALTER KEYSPACE {quote_name(keyspace)} WITH replication = {literal(replication_in(regions))} "
                "AND client_side_timestamps = {'status': 'ENABLED'};",
                cost=Cost(
                    f"${list_prices(region).restored_gb:.2f} once for each GB that is copied there, and then that "
                    "Region's writes and storage"
                ),
                permanent="A Region cannot be removed, and every table of the keyspace gets client-side timestamps",
            )
        )
    return additions


def send_addition(session: Session, addition: CqlAction, notify: Callable[[str], None]) -> None:
    """Begin to add a Region, and wait only until the target shows that it has begun."""
    keyspace = addition.subject
    before = keyspace_regions(session, keyspace)
    notify(f"{keyspace}: {addition.summary}")
    try:
        session.query(addition.cql)
    except RefusedError as error:
        raise IncompleteError(
            f"The target refused to add a Region to {keyspace}: {error.reply.message.rstrip('.')}. Check the Region's "
            "name and the IAM policy that `check` prints, and run `create` again."
        ) from None
    for _ in polls(DDL_SECONDS):
        if unfinished_regions(session, keyspace) or keyspace_regions(session, keyspace) != before:
            return
    raise gave_up_waiting(f"{keyspace} to list its new Region", DDL_SECONDS)


def wait_for_regions(session: Session, keyspace: str, notify: Callable[[str], None]) -> None:
    """Wait until every Region of the keyspace has all its tables."""
    said = ""
    for _ in polls(LONG_DDL_SECONDS):
        if not (unfinished := unfinished_regions(session, keyspace)):
            return
        if (line := f"Waiting for the Regions of {keyspace}: {describe(unfinished)}") != said:
            notify(said := line)
    raise gave_up_waiting(f"the Regions of {keyspace}", LONG_DDL_SECONDS)


def missing_regions(session: Session, playbook: Playbook) -> str | None:
    """Say which of the playbook's Regions do not have the keyspace's tables yet, or return None if all do."""
    if not playbook.regions or not session.capabilities.managed:
        return None
    present = {session.endpoint.region, *keyspace_regions(session, playbook.target_keyspace)}
    absent = {region: "not added" for region in playbook.regions if region not in present}
    missing = absent | unfinished_regions(session, playbook.target_keyspace)
    return f"{playbook.target_keyspace} is not ready in every Region: {describe(missing)}" if missing else None


def describe(statuses: dict[str, str]) -> str:
    return ", ".join(f"{region} is {status}" for region, status in statuses.items())
