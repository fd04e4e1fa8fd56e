"""The changes that Cassandra's own CommitLogReader finds, through LogKeys.java."""

import json
import os
import subprocess
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

from migrate.feeds.api import Bound, Slice, TableChanges
from migrate.rehearsal.local import NodeSpec
from migrate.rehearsal.local.java import fetch_jars, find_java
from migrate.rehearsal.local.jvm import _module_flags
from migrate.rehearsal.local.spec import LOOPBACK, NodeAddress, cassandra_yaml
from tests.support.commit_logs import storage_of
from tests.support.strategies import pack_cells

_QUICK = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


@contextmanager
def kept_segments(node, folder):
    """Link each segment as it appears, since any DROP on a shared node has it deleted. Yields their folder."""
    (kept := folder / "segments").mkdir()
    done = threading.Event()

    def link():
        for path in sorted((storage_of(node) / "commitlog").iterdir())[-2:]:
            with suppress(FileExistsError, FileNotFoundError):
                (kept / path.name).hardlink_to(path)

    def keep_linking():
        while not done.wait(0.02):
            link()

    link()
    (thread := threading.Thread(target=keep_linking)).start()
    try:
        yield kept
    finally:
        done.set()
        thread.join()


def _class_path(release, classes):
    return os.pathsep.join(map(str, [classes, *fetch_jars(release.coordinates)]))


def read_with_cassandra(version, classes, writes, segments):
    if not (classes / "LogKeys.class").exists():
        oldest = NodeSpec("3.11").release
        compiler = find_java(oldest.javas, "The test").program.resolve().with_name("javac")
        options = [*(f"-J{flag}" for flag in _QUICK), "-proc:none", "-cp", _class_path(oldest, classes), "-d", classes]
        subprocess.run([compiler, *options, Path(__file__).with_name("LogKeys.java")], check=True)
    lines, keyspace = list(writes.types), writes.creates[0].split()[2].partition(".")[0]
    for create, (name, table) in zip(writes.creates, writes.tables.items(), strict=True):
        names = [each.name for each in table.partition + table.clustering] + ["last"] * (table.descending is not None)
        lines += [create, f"INSERT INTO {keyspace}.{name} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"]
    folder = segments.parent
    (folder / "schema.cql").write_text("\n".join(lines))
    (folder / "logback.xml").write_text('<configuration><root level="OFF"/></configuration>')
    spec = NodeSpec(version)
    (folder / "cassandra.yaml").write_text(json.dumps(cassandra_yaml(spec, NodeAddress(LOOPBACK, 9042, 7000))))
    release = spec.release
    java = find_java(release.javas, "The test")
    flags = [*_QUICK, *(_module_flags() if java.version > 8 else []), "-Dlogback.configurationFile=logback.xml"]
    flags += [f"-Dcassandra.config={(folder / 'cassandra.yaml').as_uri()}", f"-Dcassandra.storagedir={folder / 'tool'}"]
    command = [java.program, *flags, f"-Djava.io.tmpdir={folder}", "-cp", _class_path(release, classes), "LogKeys"]
    arguments = [keyspace, "schema.cql", folder, *sorted(segments.iterdir())]
    done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and "KEY," in done.stdout, done.stderr[:1500] + done.stderr[-1500:]
    return _changes(
        writes.tables, [line.split(",")[1:] for line in done.stdout.splitlines() if line.startswith("KEY,")]
    )


def _changes(tables, lines):
    found, start = defaultdict(TableChanges), None
    for name, key, kind, *values in lines:
        table, changes, values = tables[name], found[name], tuple(map(bytes.fromhex, values))
        partition = pack_cells(_components(bytes.fromhex(key)) if len(table.partition) > 1 else [bytes.fromhex(key)])
        if kind in ("CLUSTERING", "DELETED") or table.descending is None:
            changes.rows.add(partition + pack_cells(values))
            changes.deleted |= {partition + pack_cells(values)} if kind != "CLUSTERING" else set()
        elif kind in ("STATIC", "PARTITION"):
            changes.statics.add(partition)
            changes.slices |= {Slice(partition)} if kind == "PARTITION" else set()
        else:
            if "_END" in kind:
                changes.slices.add(Slice(partition, start, Bound(values, "INCL_END" in kind)))
            start = Bound(values, "INCL_START" in kind)
    return found


def _components(key):
    while key:
        end = 2 + int.from_bytes(key[:2])
        yield key[2:end]
        key = key[end + 1 :]
