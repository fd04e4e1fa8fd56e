"""Keeping the journal and the records on the target in agreement about which cluster the application uses.

A handover is a cut-over or a rollback, and both places count them. The one with the higher count is the newer. That
repairs the state after a command died between writing the two, or after one was run from another directory.
"""

import uuid
from collections.abc import Mapping

from migrate import clock
from migrate.state.journal import Journal
from migrate.state.life_cycle import State
from migrate.state.table_record import Identity
from migrate.target.records import TargetRecord, TargetRecords

ByTableId = dict[str, list[TargetRecord]]


def own_record(on_target: ByTableId, name: str, target_table_id: str) -> TargetRecord | None:
    """Return the record that this table of the target has for the plan called `name`."""
    return next((each for each in on_target.get(target_table_id, []) if each.table == name), None)


def reconcile(journal: Journal, records: TargetRecords, target_table_ids: Mapping[str, str]) -> ByTableId:
    """Bring whichever of the journal and the target is behind up to date, and return the target's records.

    `target_table_ids` is keyed by plan name.
    """
    on_target, behind = records.read(), {}
    with journal.transaction():
        for name, table_id in target_table_ids.items():
            theirs = own_record(on_target, name, table_id)
            with journal.editing(name) as record:
                if record.identity and record.identity.target_table_id != table_id:
                    continue  # the journal is about another target, which the caller refuses
                if theirs and theirs.handovers > record.handovers:
                    handed_over = theirs.state in (State.CUT_OVER, State.ROLLED_BACK)
                    record.enter(theirs.state if handed_over else State.COPIED, theirs.since)
                    record.handovers, record.identity = theirs.handovers, record.identity or theirs.identity
                    record.doubtful, record.handed_back = True, theirs.state is not State.CUT_OVER
                    record.truncations = record.current_as_of = record.followed = None
                    if theirs.writer != journal_id(journal):  # or else it is our own, from a command that died
                        record.cut_over_rows = None
                elif record.identity and record.handovers > (theirs.handovers if theirs else 0):
                    behind[name] = record.identity
                record.began_at = record.began_at or (theirs.began_at if theirs else None)
                if theirs and record.identity and theirs.writer != journal_id(journal):
                    record.doubtful, record.followed = True, None
    publish(journal, records, on_target, behind)
    return on_target


def publish(journal: Journal, records: TargetRecords, on_target: ByTableId, tables: Mapping[str, Identity]) -> None:
    """Write the journal's state of these tables to the target where it has changed, and update `on_target` to match."""
    changed = []
    for name, identity in tables.items():
        record, theirs = journal.record(name), own_record(on_target, name, identity.target_table_id)
        ours = TargetRecord(
            name,
            record.identity or identity,
            record.state,
            record.since or clock.now(),
            record.handovers,
            journal_id(journal),
            record.began_at,
        )
        if theirs is None or (
            theirs.handovers <= ours.handovers and _compared_fields(theirs) != _compared_fields(ours)
        ):
            changed.append(ours)
    if changed:
        journal.persist()
        records.write(changed)
    for ours in changed:
        table_id = ours.identity.target_table_id
        on_target[table_id] = [*(each for each in on_target.get(table_id, []) if each.table != ours.table), ours]


def _compared_fields(record: TargetRecord) -> tuple[object, ...]:
    return record.identity, record.handovers, record.writer


def journal_id(journal: Journal) -> str:
    """Return the random id by which records on the target refer to this journal. The first call creates it."""
    if "id" not in journal.facts():
        journal.set_facts(id=uuid.uuid4().hex)
    return str(journal.facts()["id"])
