"""The rules of multi-Region keyspaces. The backend keeps one copy of the rows, so the other Regions are only names."""

from collections.abc import Iterable
from dataclasses import replace

from migrate.cql.statements import Options
from migrate.keyspaces.rules import inspection
from migrate.rehearsal.protocol.replies import RefusalError
from migrate.rehearsal.schema.catalog import TableEntry
from migrate.rehearsal.schema.settings import ObjectSettings

_NO_OWN_KEY = "A multi-Region table cannot have a customer managed key", "Use AWS_OWNED_KMS_KEY."


def regions_of(keyspace: ObjectSettings) -> list[str]:
    """Returns the Regions of a multi-Region keyspace, and none for any other."""
    return list(inspection.data_centres(keyspace.replication))


def check_own_region(keyspace: ObjectSettings, region: str) -> None:
    if keyspace.replication and region not in regions_of(keyspace):
        raise RefusalError(f"A multi-Region keyspace must include this Region, {region}", "Add it to the replication.")


def added_regions(before: ObjectSettings, options: Options, region: str, tables: Iterable[TableEntry]) -> list[str]:
    """Returns the Regions that the options of an ALTER KEYSPACE add, or raises RefusalError."""
    if "replication" not in options:
        return []
    multi_region = inspection.strategy(options["replication"]) == "NetworkTopologyStrategy"
    old = regions_of(before) or [region]
    new = list(inspection.data_centres(options["replication"])) if multi_region else [region]
    if not set(old) <= set(new):
        raise RefusalError("A Region cannot be removed from a keyspace", "List the present Regions too.")
    added = [each for each in new if each not in old]
    if added and str(inspection.nested(options, "client_side_timestamps", "status")).upper() != "ENABLED":
        fix = "Add AND CLIENT_SIDE_TIMESTAMPS = {'status': 'ENABLED'}."
        raise RefusalError("Adding a Region needs client-side timestamps", fix)
    if added and any(_has_own_key(each.settings) for each in tables):
        raise RefusalError(*_NO_OWN_KEY)
    return added


def replicated(table: ObjectSettings) -> ObjectSettings:
    """Returns a table's settings in a multi-Region keyspace, where client-side timestamps are always on."""
    if _has_own_key(table):
        raise RefusalError(*_NO_OWN_KEY)
    return replace(table, properties=table.properties | {"client_side_timestamps": {"status": "enabled"}})


def check_altered(entry: TableEntry, options: Options, after: ObjectSettings) -> None:
    """Refuses the changes that a table can take only in a single-Region keyspace."""
    default_ttl = inspection.whole_number(options.get("default_time_to_live", entry.table.default_ttl))
    if after.is_enabled("ttl") and not entry.ttl_enabled:
        raise RefusalError("TTL cannot be turned on for a multi-Region table", "Turn it on in CREATE TABLE.")
    if default_ttl != entry.table.default_ttl:
        raise RefusalError("The default TTL of a multi-Region table cannot be changed", "Set it in CREATE TABLE.")
    if _has_own_key(after):
        raise RefusalError(*_NO_OWN_KEY)


def _has_own_key(table: ObjectSettings) -> bool:
    return bool(table.value("encryption_specification", "kms_key_identifier"))
