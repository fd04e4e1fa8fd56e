"""The feed on nodes of its own, with other settings, repairs, imports and crashes."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack

import pytest
from cassandra import ConsistencyLevel
from cassandra.query import SimpleStatement

from migrate import clock
from migrate.errors import InputError
from migrate.rehearsal.local import NodeSpec, local_cluster, local_node
from migrate.rehearsal.local.java import fetch_jars, find_java
from migrate.rehearsal.local.jvm import _module_flags
from tests.feeds.following import drain, following, key, take_until
from tests.support.commit_logs import follow_section, readers_in, storage_of
from tests.support.nodes import driver_session, started
from tests.support.sessions import dead_port

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]
_EACH_SECOND = {"commitlog_sync_period_in_ms": 1000}


def _compressed(name):
    return {"commitlog_compression": [{"class_name": name}]}


_SPECS = {
    "5.0 lz4": NodeSpec(yaml=_EACH_SECOND | _compressed("LZ4Compressor") | {"storage_compatibility_mode": "NONE"}),
    "5.0 direct": NodeSpec(yaml=_EACH_SECOND | {"commitlog_disk_access_mode": "direct"}),
    "4.1 zstd": NodeSpec("4.1", yaml=_EACH_SECOND | _compressed("ZstdCompressor")),
    "3.11 snappy batch": NodeSpec("3.11", durable=True, yaml=_compressed("SnappyCompressor")),
}


def _create(session, factor=1):
    session.execute(
        f"CREATE KEYSPACE k WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': {factor}}}"
    )
    session.execute("CREATE TABLE k.t (a int PRIMARY KEY, v blob)")


def _write(session, numbers, size=1):
    for each in numbers:
        session.execute("INSERT INTO k.t (a, v) VALUES (%s, %s)", [each, os.urandom(size)])
    return {key(each) for each in numbers}


@pytest.mark.parametrize("name", _SPECS)
def test_logs_that_are_written_at_each_sync(name, tmp_path):
    spec = _SPECS[name]
    spec.yaml["commitlog_segment_size_in_mb"] = 1
    with started(local_node(spec)) as node, driver_session(node) as session:
        _create(session)
        told = {"shell": [], "spool": str(tmp_path)}  # from 4.0 on, the node tells the rest
        section = follow_section(tmp_path, node, sync_seconds=0) if spec.version == "3.11" else told
        with following(node, "k", ["t"], section) as feed:
            for numbers in (range(60), range(60, 63), range(63, 64)):  # the first fill several segments
                written = _write(session, numbers, 100_000)
                changes = drain(feed)
                assert (changes.tables["t"].rows, changes.gaps) == (written, [])


def _nodetool(node, port, *arguments):
    release = node.spec.release
    path = os.pathsep.join(map(str, fetch_jars(release.coordinates)))
    java = [find_java(release.javas, "nodetool").program, "-XX:TieredStopAtLevel=1", f"-Duser.home={node.folder}"]
    tool = [*_module_flags(), "-cp", path, "org.apache.cassandra.tools.NodeTool", "-h", "127.0.0.1", "-p", str(port)]
    done = subprocess.run([*java, *tool, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


def test_a_cluster_through_compaction_import_a_crash_and_repair(tmp_path):
    with dead_port() as jmx:
        pass
    spec = NodeSpec("4.1", heap="600m", durable=True, yaml={"hinted_handoff_enabled": False})
    with ExitStack() as stack:
        first, second = nodes = stack.enter_context(started(local_cluster(spec, 2)))
        first.stop()
        first._process._command[1:1] = [f"-Dcassandra.jmx.local.port={jmx}"]
        first._process._command.remove("-Dorg.apache.cassandra.disable_mbean_registration=true")
        first.start()
        session = stack.enter_context(driver_session(first))
        _create(session, 2)

        # While its file is missing, a node's machine cannot be reached.
        for node in nodes:
            (tmp_path / node.host).touch()
        shell = ["sh", "-c", 'test -e "$0" || exit 255; exec "$@"', f"{tmp_path}/{{address}}"]
        section = follow_section(tmp_path, *nodes, shell=shell, abandon_hours=0.2)
        same_log = section | {"commitlog": str(storage_of(first) / "commitlog")}
        with pytest.raises(InputError, match="found the commit log of"), following(first, "k", ["t"], same_log):
            pass

        feed = stack.enter_context(following(first, "k", ["t"], section))
        for each in (1, 2):
            insert = f"INSERT INTO k.t (a) VALUES ({each})"
            session.execute(SimpleStatement(insert, consistency_level=ConsistencyLevel.ALL))
            _nodetool(first, jmx, "flush", "k")
        _nodetool(first, jmx, "compact", "k")
        changes = drain(feed)
        assert (changes.tables["t"].rows, changes.writes, changes.gaps) == ({key(1), key(2)}, 4, [])

        (table,) = (storage_of(first) / "data" / "k").iterdir()
        shutil.copytree(table, copy := tmp_path / "k" / "t", ignore=shutil.ignore_patterns("backups"))
        _nodetool(first, jmx, "import", "k", "t", str(copy))
        assert [gap.tables for gap in drain(feed).gaps] == [{"t"}]

        (tmp_path / second.host).unlink()
        second.stop(kill=True)
        (spool,) = [
            each
            for each in (tmp_path / "spool").iterdir()
            if second.host in (each / "state.json").read_text().partition('"data"')[0]
        ]
        next(each for each in readers_in(tmp_path / "spool") if each.cwd() == str(spool)).kill()
        drain(feed)  # once the cluster has found that it is down
        written = _write(session, range(10, 20))
        changes = drain(feed)
        assert (changes.tables["t"].rows, changes.problems) == (written, [])
        with following(first, "k", ["t"], section, name="another") as another:
            drain(another)

        second.start()
        first._wait_for(f"(?s){second.host}\\S* is now DOWN.*{second.host}\\S* is now UP")
        back_at = clock.now()
        time.sleep(4)
        changes = take_until(feed, lambda total: total.problems)
        assert second.host in changes.problems[0]
        assert changes.complete_until < back_at
        (tmp_path / second.host).touch()
        assert all(second.host in gap.cause for gap in drain(feed).gaps)

        _nodetool(first, jmx, "repair", "--full", "k")
        assert any(second.host in gap.cause and gap.tables == {"t"} for gap in drain(feed).gaps)
