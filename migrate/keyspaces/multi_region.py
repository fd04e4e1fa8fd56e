"""What a playbook's `regions` mean for its tables and its bill, by the rules of multi-Region keyspaces.

Every table there has client-side timestamps, can get TTL only when it is created, and cannot have a customer managed
key. Each Region stores every row and is billed for every write.
"""

from collections.abc import Iterable
from dataclasses import astuple, replace

from migrate.config.choices import AddRegions
from migrate.config.playbook import Playbook
from migrate.config.service_settings import ServiceSettings
from migrate.cql.schema import Table
from migrate.errors import InputError
from migrate.keyspaces.limits import COLUMNS_PER_WRITE_WITH_TTL
from migrate.keyspaces.prices import Prices, list_prices

NO_LATER_TTL = "A multi-Region table gets its TTL settings only when it is created"


def regions_at_creation(playbook: Playbook) -> tuple[str, ...]:
    """Return the Regions to create the keyspace in, or nothing if it starts in the target's Region alone."""
    return playbook.regions if playbook.add_regions is AddRegions.BEFORE_COPY else ()


def gets_ttl_by_default(playbook: Playbook, table: Table, *names: str) -> bool:
    """Whether to turn TTL on for a multi-Region table, which the playbook knows by these names, without being asked.

    It cannot be turned on at the first expiring cell, as it is elsewhere. It costs nothing for rows that have no TTL,
    but it lowers the limit on the columns in a write, so a table that is wider than that is left without.
    """
    sections = [playbook, *(playbook.tables[name] for name in names if name in playbook.tables)]
    chosen = any("enable_ttl" in each.model_fields_set for each in sections)
    return not chosen and not table.has_counters and len(table.regulars) <= COLUMNS_PER_WRITE_WITH_TTL


def check_regions(playbook: Playbook, home: str | None) -> None:
    """Raise an InputError if the playbook's `regions` do not suit a target in the Region `home`."""
    if playbook.regions and home not in playbook.regions:
        raise InputError(
            f"{playbook.where('regions')}: the target is in {home}, which is not among the regions. List every Region "
            "of the keyspace, including the target's own. A rehearsal target takes its Region from --region."
        )


def refuse_own_keys(playbook: Playbook) -> None:
    """Raise an InputError if the playbook names an encryption key. Call it if the keyspace is to be multi-Region."""
    tables = [(("tables", name), each) for name, each in playbook.tables.items() if not each.skip]
    sections: list[tuple[tuple[str, ...], ServiceSettings]] = [((), playbook), *tables]
    for keys, section in sections:
        if section.encryption_key:
            raise InputError(
                f"{playbook.where(*keys, 'encryption_key')}: a multi-Region table cannot have a customer managed key. "
                "Remove encryption_key, or keep the keyspace in one Region."
            )


def replicated_prices(home: str | None, regions: Iterable[str]) -> Prices:
    """Return the list prices of a table in all these Regions together. Reads and restores happen only in `home`."""
    own = list_prices(home)
    each = [own, *(list_prices(region) for region in regions if region != home)]
    summed = Prices(*map(sum, zip(*map(astuple, each), strict=True)))
    return replace(summed, million_reads=own.million_reads, restored_gb=own.restored_gb)
