"""What `copy`, `sync` and `verify --repair` do before and after they write rows to the target."""

from migrate.config.choices import Mode
from migrate.errors import InputError
from migrate.load.gate import Gate
from migrate.load.transfer import Transfer
from migrate.load.unknown_expiry import why_ttl_choice_is_needed
from migrate.load.unused_objects import remove_unused_objects
from migrate.plan.table_plan import TablePlan
from migrate.state.life_cycle import Event
from migrate.steps.context import Migration
from migrate.steps.shared.regions import begin_next_region
from migrate.steps.shared.startup import recheck_plans
from migrate.target.default_ttl import fix_default_ttls


def open_gate(
    migration: Migration,
    transfer: Transfer,
    command: str,
    event: Event,
    *,
    yes: bool = False,
    saved_as: str | None = None,
) -> Gate:
    """Returns the gate that must permit each write, after the checks that apply to all three commands.

    After a rollback, tables that the application still seems to write to on the target are held back, unless `yes`.
    """
    for sentence in transfer.elsewhere.values():
        migration.notify_once(f"Left alone: {sentence}")
    sources = (pair.source for pair in transfer.pairs if pair.plan.mode is not Mode.AGE_OUT)
    if questions := list(dict.fromkeys(filter(None, map(why_ttl_choice_is_needed, sources)))):
        raise InputError("\n".join([*questions, "Nothing was written."]))
    gate = Gate(transfer, migration.source, command, event, yes=yes, saved_as=saved_as)
    if not yes and (returned := [pair for pair in transfer.pairs if transfer.journal.record(pair.name).handed_back]):
        from migrate.verify.passes import Passes  # only here, to spare a copy the import of DuckDB
        from migrate.verify.rollback.rollback_pass import unmerged_changes

        for name, cause in unmerged_changes(Passes(transfer), returned).items():
            gate.suspect_in_use(name, f"the application may still be using the target: {cause}")
    return gate


def finish_writing(migration: Migration, transfer: Transfer, gate: Gate, *, failed: bool) -> dict[str, TablePlan]:
    """Brings default TTLs in line and, unless the pass `failed`, removes offloaded objects whose rows are gone.

    It also begins to add the next Region, if one is due.

    Returns the playbook's plans for the source as it is now.
    """
    plans = recheck_plans(migration, transfer)
    written = [pair for pair in transfer.pairs if pair.name not in gate.holds]
    fix_default_ttls(transfer.target, [plans[pair.name] for pair in written], transfer.notify)
    if not failed:
        remove_unused_objects(transfer, written, cut_over=bool(transfer.elsewhere))
        begin_next_region(migration)
    return plans
