"""`follow` through everything that can go wrong with it, then a cut-over and a rollback."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random

import psutil

from benchmarks.soak.environment import SoakEnvironment
from benchmarks.soak.following import SPOOL_MEGABYTES, FollowedMigration, followed_migration
from benchmarks.soak.measured import Measured, independent_read
from benchmarks.soak.tables import PLAIN
from benchmarks.soak.writes import SET, Write, Writer

FOLLOW = "follow"
_IMPORTED_ROWS = 200
_HINTS_LISTED_SECONDS = 20  # A node lists its hints for another within ten seconds of seeing that one up.


def follow_scenario(soak: SoakEnvironment) -> Iterator[Measured]:
    """The kills come after the gaps, because the scan that heals a gap would also hide a change that a kill had
    lost."""
    with followed_migration(soak, FOLLOW) as followed:
        followed.start()
        followed.wait_until_ready()
        yield followed.settled_read("the copy")
        yield _causing_a_scan(followed, "a full spool", _fill_spool)
        yield _causing_a_scan(followed, "an imported SSTable and a repair", _import_and_repair)
        yield followed.settled_read("the gaps")
        yield from _no_gos(followed)
        yield _kills(followed)
        yield followed.settled_read("the kills")
        yield followed.cut_over("cutover")
        followed.running.finish()
        yield independent_read(FOLLOW, "independent read after the go", soak.compare(followed.keyspace))

        followed.start("--reverse")
        followed.application.resume()
        followed.wait_until_ready()
        time.sleep(10)
        yield followed.cut_over("rollback", "--reverse")
        followed.running.finish()
        yield independent_read(FOLLOW, "independent read after the rollback", soak.compare(followed.keyspace))
        yield Measured(FOLLOW, "application", dict(followed.application.counts))


def _causing_a_scan(followed: FollowedMigration, step: str, cause: Callable[[FollowedMigration], None]) -> Measured:
    table = f"{followed.soak.keyspace}.{PLAIN.name}"
    before = followed.scan_times()[table]
    cause(followed)
    followed.wait_until(lambda each: each["ready"] and followed.scan_times()[table] != before, f"a scan after {step}")
    return Measured(FOLLOW, step, {"healed": 1})


def _fill_spool(followed: FollowedMigration) -> None:
    soak, size = followed.soak, 50_000
    followed.kill()
    writer, random = Writer(soak.source_session, soak.keyspace), Random(0)
    for n in range(2 * SPOOL_MEGABYTES * 2**20 // size):
        write = Write(PLAIN.name, SET, PLAIN.key(n % 20), {"payload": random.randbytes(size)})
        soak.source_session.execute(writer.bind(write))
    followed.start()


def _import_and_repair(followed: FollowedMigration) -> None:
    """The rows are imported on one node, so the repair has to stream them to the others."""
    soak = followed.soak
    session, scratch = soak.source_session, f"{soak.keyspace}_import"
    session.execute(
        f"CREATE KEYSPACE {scratch} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 3}}"
    )
    session.execute(f"CREATE TABLE {scratch}.{PLAIN.name} {PLAIN.definition}")
    rows = (write for n in range(10**9, 10**9 + _IMPORTED_ROWS) for write in PLAIN.row(n))
    Writer(session, scratch).in_batches(rows, counters=False)
    soak.nodetool("flush", scratch)
    (files,) = (soak.source.folder / "data" / "data" / scratch).iterdir()
    folder = soak.scratch / soak.keyspace / PLAIN.name  # Cassandra skips files in a folder of any other name.
    soak.nodetool("import", soak.keyspace, PLAIN.name, shutil.copytree(files, folder))
    soak.nodetool("repair", "--full", soak.keyspace)


def _no_gos(followed: FollowedMigration) -> Iterator[Measured]:
    """The restart of a node is among these, since it is what leaves hints."""
    soak, last = followed.soak, followed.soak.nodes[-1]
    soak.nodetool("pausehandoff")
    last.restart(kill=True)
    time.sleep(_HINTS_LISTED_SECONDS)
    yield followed.cut_over("a pending hint", go=False, naming="holds hints")
    soak.nodetool("resumehandoff")
    followed.wait_until_ready()
    yield followed.settled_read("a node's restart")

    reader = followed.readers()[0]
    reader.suspend()
    yield followed.cut_over("a dead reader", go=False, naming="commit log")
    with suppress(psutil.NoSuchProcess):
        reader.kill()
    followed.wait_until_ready()

    with followed.application.ignoring_the_freeze():
        yield followed.cut_over("a writer that ignores the freeze", go=False, naming="was written to")
    followed.wait_until_ready()


def _kills(followed: FollowedMigration) -> Measured:
    """Each kill hits the follower, one reader, or the follower and every reader."""
    random, before = Random(followed.soak.options.seed), followed.scan_times()
    counts = {"follower": 0, "readers": 0}
    for number in range(followed.soak.options.kills):
        followed.wait_until(lambda each: each["lag_seconds"] and each["predicted_freeze_seconds"], "a running `follow`")
        time.sleep(random.uniform(0, 3))
        readers = [[], followed.readers()[:1], followed.readers()][number % 3]
        for reader in readers:
            with suppress(psutil.NoSuchProcess):
                reader.kill()
        counts["readers"] += len(readers)
        if number % 3 != 1:
            followed.kill()
            followed.start()
            counts["follower"] += 1
    followed.wait_until_ready()
    rescanned = [f"{name} was scanned again" for name, at in followed.scan_times().items() if at != before[name]]
    return Measured(FOLLOW, "kills", counts, len(rescanned), rescanned)
