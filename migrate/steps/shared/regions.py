"""Adding the playbook's other Regions to the target's keyspace, before the copy or once it is complete."""

from migrate.config.choices import AddRegions
from migrate.config.playbook import Step
from migrate.errors import IncompleteError
from migrate.keyspaces.multi_region import check_regions
from migrate.keyspaces.prices import list_prices
from migrate.plan.planner import plan_tables
from migrate.steps.context import Migration
from migrate.target.actions import CqlAction
from migrate.target.catalog import unfinished_regions
from migrate.target.regions import keyspace_regions, missing_regions, region_additions, send_addition, wait_for_regions


def count_other_regions(migration: Migration) -> None:
    """Has `max_cost` count each write in every Region that the keyspace has now."""
    target = migration.target
    others = set(keyspace_regions(target, migration.playbook.target_keyspace)) - {target.endpoint.region}
    migration.spending.replica_unit_price = sum(list_prices(each).million_writes for each in others) / 1e6


def regions_are_due(migration: Migration) -> bool:
    """Whether the keyspace should have all its Regions by now. Tables that --table leaves out count too."""
    playbook = migration.playbook
    if playbook.add_regions is AddRegions.BEFORE_COPY:
        return True
    recorded, plans = (
        migration.recorded(),
        plan_tables(playbook.model_copy(update={"only_tables": ()}), migration.keyspace),
    )
    return all(recorded.record(plan.name).copied for plan in plans)


def add_regions(migration: Migration, additions: list[CqlAction]) -> None:
    """Sends each statement in turn, and waits until every Region has the keyspace's tables."""
    target, keyspace = migration.target, migration.playbook.target_keyspace
    for addition in additions:
        wait_for_regions(target, keyspace, migration.notify)
        send_addition(target, addition, migration.notify)
    wait_for_regions(target, keyspace, migration.notify)


def begin_next_region(migration: Migration) -> None:
    """Under `add_regions: after_copy`, begins to add one Region if every table is copied and none is being added.

    It waits for nothing, and a refusal is only reported, so rows keep moving. `cutover` insists on every Region.
    """
    playbook, target, keyspace = migration.playbook, migration.target, migration.playbook.target_keyspace
    if playbook.add_regions is not AddRegions.AFTER_COPY or not missing_regions(target, playbook):
        return
    check_regions(playbook, target.endpoint.region)
    if not regions_are_due(migration):
        return
    try:
        if not unfinished_regions(target, keyspace):
            for addition in region_additions(target, keyspace, playbook.regions, Step.COPY)[:1]:
                send_addition(target, addition, migration.notify_once)
    except IncompleteError as error:
        migration.notify_once(str(error))
    else:
        if missing := missing_regions(target, playbook):
            migration.notify_once(f"{missing}. `create` adds what is missing, and waits for it.")
