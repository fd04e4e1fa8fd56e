"""Records, in the journal and on the target, that the application has changed sides."""

from collections.abc import Callable, Collection
from pathlib import Path

from migrate.cluster.session import Session
from migrate.cluster.truncation import truncations
from migrate.load.transfer import Transfer
from migrate.state.life_cycle import Event
from migrate.state.recorded_columns import with_columns_of
from migrate.state.recorded_transforms import recorded_transforms
from migrate.state.table_record import CutOverRows
from migrate.target.handover import journal_id, publish
from migrate.target.records import TargetRecords
from migrate.verify.rollback import cut_over_rows


def record_handover(
    source: Session,
    transfer: Transfer,
    event: Event,
    rows: CutOverRows | None = None,
    *,
    yes: bool = False,
    marked: Collection[Path] = (),
    also: Callable[[str], None] = lambda _: None,
) -> None:
    """Applies `event` to each of the transfer's tables. `rows` says where a rollback will find their cut-over rows.

    The order matters if the process dies. The target is told first that it is live, and last that it is not, so its
    tables are protected whenever `status` says that the application uses them. `yes` means that the user has given up
    the target's changes. `also` is called with each table's name, in the transaction that changes its state.
    `marked` are the files that `mark_carried_back` has already read.
    """
    journal, playbook, pairs = transfer.journal, transfer.playbook, transfer.pairs
    records = TargetRecords(transfer.target, playbook.target_keyspace)
    identities = {pair.name: pair.identity for pair in pairs}
    to_target = event not in (Event.ROLL_BACK, Event.UNDO_CUT_OVER)
    truncated = truncations(transfer.target if to_target else source) or {}
    with journal.transaction():
        journal_id(journal)
        for pair in pairs:
            with journal.editing(pair.name) as record:
                if event is Event.CUT_OVER or record.identity is None:
                    record.identity, record.base_table = pair.identity, pair.plan.base_table
                    record.columns = with_columns_of(pair.plan, record.columns)
                    record.transforms = recorded_transforms(playbook, pair.plan, journal.folder)
                record.cut_over_rows = rows or record.cut_over_rows
            if not to_target:
                cut_over_rows.mark_carried_back(journal, pair.name, marked)
    journal.persist()
    with journal.transaction():
        for pair in pairs:
            also(pair.name)
            with journal.editing(pair.name) as record:
                record.advance(event)
                record.truncations = truncated.get(
                    pair.identity.target_table_id if to_target else pair.identity.source_table_id
                )
                record.current_as_of = record.carried_back_as_of = record.problem = record.followed = None
                record.doubtful |= not to_target
                record.undid_rollback &= event is not Event.CUT_OVER
                record.restored, record.handed_back = False, not (to_target or yes)
        if to_target:
            publish(journal, records, records.read(), identities)
    if not to_target:
        publish(journal, records, records.read(), identities)
