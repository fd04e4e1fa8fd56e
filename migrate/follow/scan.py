"""The scan that verifies a table while it is being followed. It writes no row, and hands its suspects to the
follower."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import compress

import pyarrow as pa

from migrate import clock
from migrate.cql.batch import TablePart
from migrate.follow.follower import Follower
from migrate.follow.key_index import KeyIndex
from migrate.follow.queue import Cause, Entries, Stage
from migrate.follow.tables import BacklogFile, FollowedTable
from migrate.load.gate import PlannedChanges
from migrate.state.counts import Count
from migrate.state.fingerprints import FINGERPRINTS, placeholder_key
from migrate.state.table_record import Followed
from migrate.state.units import COPY, Task
from migrate.verify.join import open_join, strays
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import Passes
from migrate.verify.row_states import SNAPSHOT
from migrate.verify.row_updates import WRITTEN
from migrate.verify.table_check import TableCheck
from migrate.verify.task_kinds import FOLLOW, LAST_SCAN
from migrate.verify.verification_scans import SOURCE_SCAN, TARGET_SCAN, TableInProgress, VerificationScans

_MOST_CATCH_UP_SECONDS = 60


def verify_by_scan(follower: Follower, names: Sequence[str]) -> dict[str, str]:
    """Scan both sides of these tables. Returns why, for each that is still not verified through no gap of the feed."""
    transfer, journal = follower.transfer, follower.transfer.journal
    passes, tables = Passes(transfer), [follower.tables[name] for name in names]
    for table in tables:
        with journal.editing(table.name) as record:
            if record.open_scans and record.open_scans.began_at <= table.followed.since:
                record.open_scans = None
    scanned = [TableInProgress(table.pair, TableCheck(table.name), has_baseline=True) for table in tables]
    scans = VerificationScans(passes, VerifyOptions(), for_repair=False, snapshot=True)
    scans.run(scanned)
    _catch_up(follower, names)
    problems = {name: str(errors[0]) for name in names if (errors := passes.errors[name])}
    with follower.store.rewriting:
        for table, scan in zip(tables, scanned, strict=True):
            if table.name not in problems and (why := _why_held(follower, table)):
                problems[table.name] = f"{table.name}: {why}."
            if table.name not in problems:
                _conclude(follower, table, scans, scan)
    follower.checkpoint()
    return problems


def _catch_up(follower: Follower, names: Sequence[str]) -> None:
    """Have the writes that the scans may have seen on record, so that they are not taken for somebody else's."""
    ended_at = clock.now()

    def waiting() -> str | None:
        is_behind = any(each.written_until < ended_at for each in follower.progress(names).tables)
        return "catching up after the scan" if is_behind and clock.now() < ended_at + _MOST_CATCH_UP_SECONDS else None

    follower.transfer.engine.wait_while(waiting)
    follower.checkpoint()


def _why_held(follower: Follower, table: FollowedTable) -> str | None:
    """Ask the gate about the differences that the feed does not account for."""
    journal, name, gate = follower.transfer.journal, table.name, follower.gate
    with open_join(journal.folder) as join:
        join.register("source", journal.paths(Task(SOURCE_SCAN, name), FINGERPRINTS))
        join.register("target", journal.paths(Task(TARGET_SCAN, name), FINGERPRINTS))
        join.register("baseline", journal.paths(Task(COPY, name), FINGERPRINTS))
        join.register("followed", journal.paths(Task(COPY, name), WRITTEN.update_kind), WRITTEN.update_schema)
        extra = sum(map(len, join.suspects(strays("target", "source", "baseline", "followed"))))
        # A row that the follower has written or deleted since is left out, by counting it as the same on both sides.
        followed = "FROM target SEMI JOIN followed USING (static, key)"
        on_source = f"(FROM source ANTI JOIN followed USING (static, key) UNION ALL {followed})"
        changes = PlannedChanges(*join.count_changes(on_source, "target"), deleting=True, whole=True)
    rows = journal.tally(Task(TARGET_SCAN, name)).counts[Count.READ]
    if extra and (why := gate.why_keep_extra(table.pair, extra, rows)):
        return why
    gate.holds.pop(name, None)
    return None if gate.admit({name: changes}) else gate.holds[name]


def _conclude(follower: Follower, table: FollowedTable, scans: VerificationScans, scan: TableInProgress) -> None:
    """Queue the suspects, keep the source's rows for a rollback, and record that the table is verified."""
    journal, name = follower.transfer.journal, table.name
    files = list(_queued(follower, table, scans.suspects(scan, unrecorded=table.pair.plan.rekeyed)))
    kept = Task(FOLLOW, name)
    with journal.replacing(journal.paths(kept, SNAPSHOT), []):
        journal.move_files(Task(LAST_SCAN, name), SNAPSHOT, kept)
    journal.replace_files(journal.paths(Task(LAST_SCAN, name), FINGERPRINTS))
    record_scan(follower, table, files, scan.check.began_at)


def record_scan(follower: Follower, table: FollowedTable, files: list[BacklogFile], began_at: float) -> None:
    """Hand over the files of a complete scan's suspects. The table is verified unless it has had a gap meanwhile."""

    def record() -> None:
        table.backlog.extend(files)
        healed = Followed(table.followed.since, began_at)
        table.followed = healed if healed.verified else replace(table.followed, verified_at=began_at)
        for queue in table.queues.values():
            queue.retry_failures()

    follower.call(record)


def _queued(follower: Follower, table: FollowedTable, suspects: Iterator[pa.Table]) -> Iterator[BacklogFile]:
    plan, journal = table.pair.plan, follower.transfer.journal
    for rows in suspects:
        for static in table.queues:
            own = rows.filter([each == (static and not plan.lookup) for each in rows["static"].to_pylist()])
            keys, rewrites = own["key"].to_pylist(), own["rewrite"].to_pylist()
            if plan.rekeyed:
                with closing(KeyIndex(journal, table.name, static=static and not plan.lookup)) as index:
                    keys = _source_keys(index, TablePart(plan.source, static), own)
            else:  # A row that a transform fails on has a stand-in key.
                keys = [on_source or key for on_source, key in zip(own["source_key"].to_pylist(), keys, strict=True)]
            entries = [
                Entries(list(compress(keys, rewrites)), Stage.WRITE, Cause.DIFFERS),
                Entries([key for key, rewrite in zip(keys, rewrites, strict=True) if not rewrite], Stage.CHECK),
            ]
            yield from follower.store.add_to_backlog(table.name, static, entries, math.inf)


def _source_keys(index: KeyIndex, part: TablePart, suspects: pa.Table) -> list[bytes]:
    """Return each suspect's key on the source, and add it to the index.

    A row that only the target has, and that the index does not know, gets a key that no row of the source can have.
    """
    keys: list[bytes] = suspects["key"].to_pylist()
    known = {key: owner for owner, key in index.of_target_keys(keys)}
    owners = [
        given or known.get(key) or placeholder_key(part, key)
        for key, given in zip(keys, suspects["source_key"].to_pylist(), strict=True)
    ]
    rivals = [(rival, key) for key, rival in zip(keys, suspects["rival_key"].to_pylist(), strict=True) if rival]
    index.add(pair for pair in [*zip(owners, keys, strict=True), *rivals] if not pair[1].startswith(b"\xff" * 4))
    return owners
