"""Scanning the source again after a cut-over's check, to notice writes on a cluster that does not count them."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from migrate.load.transfer import TablePair
from migrate.plurals import counted
from migrate.state.fingerprints import FINGERPRINTS, HiddenExpiries
from migrate.state.units import Task
from migrate.verify import suspects
from migrate.verify.fingerprint_job import FingerprintJob
from migrate.verify.join import differing
from migrate.verify.passes import Passes, comparable
from migrate.verify.table_join import open_table_join
from migrate.verify.task_kinds import LAST_SCAN

_SECOND_SCAN = "second-look"


def changed_since_scan(passes: Passes, pairs: Sequence[TablePair]) -> dict[str, str]:
    """Return a reason for each table that changed since the verification's scan, or could not be read again.

    A row that differs from the first scan is looked up on the target, because a cell that has expired meanwhile is gone
    from both sides and is not a change.
    """
    journal, tasks = passes.journal, {pair.name: Task(_SECOND_SCAN, pair.name) for pair in pairs}
    for task in tasks.values():
        journal.clear(task)
    jobs = {tasks[pair.name]: FingerprintJob(pair.plan, comparable(pair)[0], HiddenExpiries.NONE) for pair in pairs}
    passes.scan("reading the source again", jobs)

    def changed_keys(pair: TablePair) -> Iterator[pa.Table]:
        with open_table_join(passes.transfer.engine) as join:
            join.register("first", journal.paths(Task(LAST_SCAN, pair.name), FINGERPRINTS, fetch=False))
            join.register("second", journal.paths(tasks[pair.name], FINGERPRINTS, fetch=False))
            query = differing("second", "first", hidden=False)
            yield from suspects.unseen(join.suspects(query, rekeyed="second" if pair.plan.rekeyed else None))

    findings = passes.settle(
        {pair.name: changed_keys(pair) for pair in pairs if not passes.errors[pair.name]}, comparable
    )
    found = {
        name: f"could not be read again: {errors[0]}".rstrip(".") for name, errors in passes.errors.items() if errors
    }
    for name, each in findings.items():
        if count := sum(map(len, each.rows())):
            found[name] = f"was written to during the check: {counted(count)} changed on the source"
    passes.discard_rechecks()
    for task in tasks.values():
        journal.clear(task)
    return found
