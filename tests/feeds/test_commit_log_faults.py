"""The feed and its reader on a log that the test writes. A real node supplies the ring and the schema."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import platformdirs
import pytest

from migrate import clock
from migrate.config.capabilities import CASSANDRA
from migrate.config.follow import FollowSettings
from migrate.errors import InputError
from migrate.feeds.api import Slice
from migrate.feeds.commit_log import open_commit_logs, reader
from tests.feeds.following import drain, following, key, number, take_until, wait_for
from tests.feeds.made_up_log import MadeUpLog, MadeUpSegment, entry, upsert
from tests.support.commit_logs import readers_in
from tests.support.nodes import drop_keyspaces


@pytest.fixture(scope="module")
def schema(source311):
    """Cassandra 3.11 tells none of its settings, so the playbook's are all that the feed has."""
    name = f"t{uuid.uuid4().hex[:12]}"
    source311.create_keyspace(name)
    ids = {"t": uuid.uuid4(), "wide": uuid.uuid4()}
    for table, primary_key in (("t", "a"), ("wide", "a, c")):
        columns = f"a int, c int, v text, PRIMARY KEY ({primary_key})"
        source311.session.execute(f"CREATE TABLE {name}.{table} ({columns}) WITH id = {ids[table]}")
    yield name, ids
    drop_keyspaces([source311], name)


class Rig:
    def __init__(self, node, schema, folder):
        self.node, (self.keyspace, self.ids), self.folder = node, schema, folder
        self.spool = folder / "spool"
        for table, table_id in self.ids.items():
            (folder / "data" / self.keyspace / f"{table}-{table_id.hex}").mkdir(parents=True)
        (folder / "hints").mkdir()
        self.sstables = folder / "data" / self.keyspace / f"t-{self.ids['t'].hex}"
        self.new_log()

    def new_log(self, **parameters):
        shutil.rmtree(self.folder / "commitlog", ignore_errors=True)
        self.log = MadeUpLog(self.folder / "commitlog", int(time.time() * 1000), **parameters)

    def entries(self, *numbers, value=b"x"):
        return b"".join(entry(upsert(self.ids["t"].bytes, number(each), value)) for each in numbers)

    def write(self, *numbers, value=b"x"):
        self.log.add(self.entries(*numbers, value=value))

    def follow(self, position=None, finished=True, **more):
        section = {"shell": [], "commitlog": str(self.log.folder), "spool": str(self.spool), **more}
        return following(self.node, self.keyspace, list(self.ids), section, position, finished)

    def leave_reader_running(self, **more):
        with self.follow(finished=False, **more) as feed:
            return drain(feed).position

    def kill_reader(self):
        (process,) = readers_in(self.spool)
        process.kill()
        wait_for(lambda: process not in readers_in(self.spool))


@pytest.fixture
def rig(source311, schema, tmp_path):
    yield (rig := Rig(source311, schema, tmp_path / "a node's földer"))
    shutil.rmtree(rig.spool, ignore_errors=True)  # which ends any reader


def rows(changes):
    return sorted(int.from_bytes(each[4:]) for each in changes.tables["t"].rows)


def causes(changes):
    return "\n".join(gap.cause for gap in changes.gaps)


def stands_still(feed, since):
    """Whether `complete_until` stays before this moment for a while."""
    return take_until(feed, lambda _: clock.now() > since + 0.5).complete_until < since


def test_a_write_behind_a_blank_space_holds_completeness_back_until_it_is_marked(rig):
    slow, quick = rig.entries(1, value=bytes(300_000)), rig.entries(2)
    with rig.follow() as feed:
        rig.log.current.put(quick, len(slow))
        assert stands_still(feed, clock.now())
        rig.log.current.put(slow)
        rig.log.current.mark(len(slow + quick))
        changes = drain(feed)
    assert (rows(changes), changes.gaps) == ([1, 2], [])


def test_segments_are_followed_through_rolls_deletions_and_a_crash_of_cassandra(rig):
    with rig.follow() as feed:
        rig.write(1)
        first = rig.log.current
        rig.log.roll()
        rig.write(2)
        assert rows(drain(feed)) == [1, 2]
        first.add(rig.entries(3))  # a slow writer
        first.path.unlink()
        rig.log.current.put(rig.entries(4))  # never marked
        old = list(rig.log.folder.iterdir())
        rig.log = MadeUpLog(rig.log.folder, rig.log.number + 60_000)
        for path in old:
            path.unlink()
        rig.write(5)
        changes = drain(feed)
        (process,) = readers_in(rig.spool)
        assert not any(map(_is_deleted, Path(f"/proc/{process.pid}/fd").iterdir()))
    assert (rows(changes), changes.gaps) == ([3, 4, 5], [])


def _is_deleted(descriptor):
    try:
        return str(descriptor.readlink()).endswith(".log (deleted)")
    except FileNotFoundError:
        return False


def test_damage_and_a_skipped_segment_are_named_gaps(rig):
    with rig.follow() as feed:
        rig.log.add(rig.entries(1) + rig.entries(2)[:-1] + b"?")
        rig.write(3)
        changes = drain(feed)
        assert rows(changes) == [1, 3]
        assert f"Node 127.0.0.1: {rig.log.current.path.name} is damaged" in causes(changes)

        rig.log.number += 1
        rig.log.roll()
        assert f"deleted the segments before {rig.log.spare.path.name}" in causes(drain(feed))

        # Nothing after a damaged marker can be found, so the gap must come after the segment's last write.
        damaged = rig.log.current
        damaged.put(b"\xff" * 8, -8)
        assert stands_still(feed, clock.now())
        damaged.put(rig.entries(4)[1:])
        for each in (5, 6):
            rig.log.roll()
            rig.write(each)
        assert f"{damaged.path.name} is damaged" in causes(drain(feed))


def test_no_write_is_lost_while_the_follower_or_the_reader_is_away(rig):
    position = rig.leave_reader_running()
    rig.write(1)
    gone = rig.log.current
    rig.log.roll()
    gone.path.unlink()
    with rig.follow(position, finished=False) as feed:
        assert rows(drain(feed)) == [1]
        wait_for(lambda: gone.path.name not in next(rig.spool.glob("*/state.json")).read_text())
        rig.kill_reader()
        rig.write(2)
        changes = drain(feed)
        assert (2 in rows(changes), changes.gaps) == (True, [])
    with rig.follow(position, finished=False) as feed:  # nothing was acknowledged
        changes = drain(feed)
        assert (rows(changes), changes.gaps) == ([1, 2], [])

    rig.kill_reader()
    rig.write(3)
    rig.log.current.path.unlink()
    with rig.follow(changes.position) as feed:
        assert "before it was read to its end" in causes(drain(feed))
    wait_for(lambda: not readers_in(rig.spool))
    assert list(rig.spool.iterdir()) == []

    with rig.follow(changes.position | {"ring": "another"}) as feed:
        said = causes(drain(feed))
    assert "no record of the earlier changes" in said
    assert "nodes, their tokens" in said


def test_the_spool_is_private_capped_and_emptied_and_a_backlog_comes_in_parts(rig):
    def spooled():
        try:
            return sum(path.stat().st_size for path in rig.spool.glob("*/spool-*"))
        except FileNotFoundError:
            return spooled()

    position = rig.leave_reader_running(spool_megabytes=4)
    rig.write(*range(30_000))
    with rig.follow(position, finished=False, spool_megabytes=4) as feed:
        written = clock.now()
        while not (first := feed.take(1, 100)).tables:
            pass
        assert len(rows(first)) < 5000
        assert first.complete_until < written
        rest = drain(feed)
        assert rows(first) + rows(rest) == list(range(30_000))
        assert {path.stat().st_mode & 0o077 for path in rig.spool.rglob("*")} == {0}
        feed.acknowledge(rest.position)
        wait_for(lambda: spooled() < 700_000)
    for _ in range(6):
        rig.write(*range(1000), value=bytes(1000))
    wait_for(lambda: max(int(path.name[6:]) for path in rig.spool.glob("*/spool-*")) > 7_000_000)
    assert spooled() <= 4 * 2**20
    with rig.follow(rest.position, spool_megabytes=4) as feed:
        assert "spool was full" in causes(drain(feed))


def test_an_abandoned_reader_removes_its_spool(rig):
    rig.leave_reader_running(abandon_hours=0.3 / 3600)
    wait_for(lambda: not readers_in(rig.spool))
    assert list(rig.spool.iterdir()) == []


@pytest.mark.parametrize("compressor", reader.COMPRESSORS)
def test_a_compressed_log_is_complete_only_as_of_a_sync_period_ago(rig, compressor):
    rig.new_log(compressionClass=compressor)
    with rig.follow(sync_seconds=60) as feed:
        rig.log.add(rig.entries(1, 2) + entry(upsert(bytes(16), number(3))))
        rig.log.current.put(b"\0\0\0\x40damaged")
        rig.log.current.mark(11)
        changes = take_until(feed, lambda total: total.gaps and total.complete_until)
    assert rows(changes) == [1, 2]
    assert "compressed section" in causes(changes)
    assert changes.complete_until < clock.now() - 60


def test_an_update_that_cannot_be_parsed_gives_its_partition_in_each_of_its_tables(rig):
    unknown, wide, flat = (upsert(each, number(7), columns=[b"?"])[1:] for each in (bytes(16), *_ids(rig, "wide", "t")))
    with rig.follow() as feed:
        rig.log.add(entry(b"\3" + unknown + wide + flat))
        changes = drain(feed)
    assert (rows(changes), changes.tables["wide"].slices, changes.gaps) == ([7], {Slice(key(7))}, [])


def _ids(rig, *tables):
    return [rig.ids[each].bytes for each in tables]


def test_streams_and_imports_are_gaps_and_flushes_and_compactions_are_not(rig):
    def transaction(kind, sstable):
        (log := rig.sstables / f"nb_txn_{kind}_{uuid.uuid4()}.log").write_text(
            f"ADD:[{rig.sstables}/{sstable}-,0,0][1]"
        )
        (rig.sstables / f"{sstable}-Data.db").touch()
        return log

    with rig.follow() as feed:
        transaction("flush", "nb-1-big").unlink()
        drain(feed)
        transaction("compaction", "nb-2-big")
        stream = transaction("stream", "nb-3-big")
        assert drain(feed).gaps == []
        stream.unlink()
        assert [gap.tables for gap in drain(feed).gaps] == [{"t"}]
        (rig.sstables / "nb-22-big-Data.db").touch()  # during the compaction
        assert [gap.tables for gap in drain(feed).gaps] == [{"t"}]


def test_hints_are_pending_while_their_file_is_there_unless_their_node_has_left(rig):
    (host_id,) = rig.node.session.execute("SELECT host_id FROM system.local").one()
    (rig.folder / "hints" / f"{uuid.uuid4()}-1700000000000-1.hints").touch()
    with rig.follow() as feed:
        drain(feed)
        assert feed.take(0, 1).pending_hints == []
        (file := rig.folder / "hints" / f"{host_id}-1700000000000-1.hints").touch()
        drain(feed)
        assert feed.take(0, 1).pending_hints == ["127.0.0.1 holds hints for 127.0.0.1"]
        file.unlink()
        drain(feed)
        assert feed.take(0, 1).pending_hints == []


def python36():
    found = platformdirs.user_cache_path("keyspaces-migrate") / "python/3.6/bin/python"
    if not found.exists() and os.environ.get("CI") != "true":
        pytest.skip("no Python 3.6; .ci/run installs one")
    return found


@pytest.mark.parametrize("run", ['exec sh -c "$*"', 'exec "$@"'], ids=["like ssh", "like docker exec"])
def test_python_3_6_runs_the_reader_through_either_kind_of_shell(rig, run):
    (python := rig.folder.parent / "old python").symlink_to(python36())
    script = f'test "$0" = to-127.0.0.1 || exit 9; echo Welcome; export LC_ALL=C; {run}'
    with rig.follow(shell=["sh", "-c", script, "to-{address}"], python=str(python)) as feed:
        rig.write(1)
        assert rows(drain(feed)) == [1]
        assert Path(readers_in(rig.spool)[0].exe()).name == "python3.6"
    assert list(rig.spool.iterdir()) == []


def test_a_reader_that_is_run_by_hand_takes_over(rig):
    position = rig.leave_reader_running()
    with subprocess.Popen([sys.executable, "-I", reader.__file__, next(rig.spool.iterdir())]) as by_hand:
        try:
            wait_for(lambda: [each.pid for each in readers_in(rig.spool)] == [by_hand.pid])
            rig.write(1)
            with rig.follow(position) as feed:
                changes = drain(feed)
            assert (rows(changes), changes.gaps, by_hand.wait(30)) == ([1], [], 0)
        finally:
            by_hand.kill()


def test_a_node_that_is_up_and_unread_holds_completeness_back_and_is_named(rig):
    (door := rig.folder / "open").touch()
    script = 'test -e "$0" || { echo "No route to host" >&2; exit 255; }; exec "$@"'
    with rig.follow(shell=["sh", "-c", script, str(door)]) as feed:
        door.unlink()
        rig.kill_reader()
        killed_at = clock.now()
        rig.write(1)
        problems = take_until(feed, lambda total: "No route to host" in str(total.problems)).problems
        assert problems[0].startswith("Cannot read the commit log of 127.0.0.1.")
        assert stands_still(feed, clock.now()) and feed.take(0, 1).complete_until < killed_at
        door.touch()
        changes = drain(feed)
    assert (rows(changes), changes.gaps, changes.problems) == ([1], [], [])


def test_what_cannot_be_followed_is_refused_by_name(rig):
    def refusal(**more):
        with pytest.raises(InputError) as caught, rig.follow(**more):
            pass
        return str(caught.value)

    assert "No Python 3.6 or later was found as python0" in refusal(shell=["env"], python="python0")
    assert "Cannot run no-such-shell on this machine" in refusal(shell=["no-such-shell"])
    assert "Set follow.commitlog" in refusal(commitlog=None)
    assert "holds no commit log" in refusal(commitlog=str(rig.folder / "data"))
    assert "/absent/" in refusal(data="/absent")
    rig.new_log(encCipher="AES/CBC/PKCS5Padding")
    assert "is encrypted" in refusal()
    rig.new_log(compressionClass="LZ4Compressor")
    assert "Set follow.sync_seconds" in refusal()
    MadeUpSegment(rig.log.folder, rig.log.number + 1, version=680)
    assert "version 680" in refusal()
    rig.log = MadeUpLog(rig.folder / "old", 1000)
    assert "from before the node last started" in refusal()
    assert list(rig.spool.iterdir()) == []


def test_a_keyspace_without_durable_writes_is_refused_and_stops_a_running_feed(rig):
    def alter(durable):
        rig.node.session.execute(f"ALTER KEYSPACE {rig.keyspace} WITH durable_writes = {durable}")

    with rig.follow() as feed:
        try:
            alter(False)
            altered_at = clock.now()
            changes = take_until(feed, lambda total: total.problems)
            assert "durable_writes = false" in changes.problems[0]
            assert stands_still(feed, altered_at)
            with pytest.raises(InputError, match="durable_writes = false"), rig.follow(spool=str(rig.folder / "2")):
                pass
        finally:
            alter(True)
        assert drain(feed).gaps


@pytest.mark.parametrize(
    ("local", "release", "name"),
    [
        ({"dse_version": "6.8.40"}, (4, 0, 0), "DSE 6.8.40"),
        ({"supported_features": "CDC"}, (3, 0, 8), "ScyllaDB"),
        ({"release_version": "2.2.19"}, (2, 2, 19), "Cassandra 2.2.19"),
    ],
)
def test_other_products_are_refused_by_name(local, release, name):
    source = SimpleNamespace(local=local, release=release, capabilities=CASSANDRA)
    with pytest.raises(InputError, match=f"The commit log of {name} cannot be read"):
        open_commit_logs(source, "shop", ["t"], FollowSettings(shell=()), "test", None)
