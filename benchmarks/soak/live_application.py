"""An application that writes to whichever side is live, and obeys the hooks of a cut-over."""

import shlex
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random

from benchmarks.soak.application import TRANSIENT_ERRORS, operation
from benchmarks.soak.tables import COUNTERS, EXPIRING, LISTS, PLAIN, TABLES, WIDE
from benchmarks.soak.writes import Writer

_THREADS = 2
_PAUSE_SECONDS = 0.02
_REPLY_SECONDS = 30  # longer than the nodes' own timeouts, so that no write is still under way once it has failed
# Keyspaces cannot report the expiry of an element or of a bare key, so a rollback could not carry those back.
_TABLES_ON_TARGET = PLAIN, WIDE, EXPIRING, COUNTERS


class LiveApplication:
    """`writers` are keyed by "source" and "target". The hooks talk to it through files in `folder`."""

    def __init__(self, writers: dict[str, Writer], rows: int, folder: Path, seed: int) -> None:
        self.counts = Counter[str]()
        self._writers, self._rows, self._folder, self._seed = writers, rows, folder, seed
        self._side, self._frozen = folder / "side", folder / "frozen"
        self._side.write_text("source")
        self._ignores_freeze = False

    @property
    def hooks(self) -> dict[str, str]:
        here = f"cd {shlex.quote(str(self._folder))}"
        return {
            "freeze": f"{here}; touch frozen; while ls writing-* >/dev/null 2>&1; do sleep 0.02; done",
            "switch": f'{here}; printf "$KEYSPACES_MIGRATE_TO" > side',
            "unfreeze": f"{here}; rm -f frozen",
        }

    def resume(self) -> None:
        """After a switch the application stays stopped, so that the two sides can be compared."""
        self._frozen.unlink(missing_ok=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._frozen.touch()
        while any(self._folder.glob("writing-*")):
            time.sleep(0.02)
        yield
        self.resume()

    @contextmanager
    def ignoring_the_freeze(self) -> Iterator[None]:
        """One of its threads goes on writing, and the `freeze` hook does not wait for that one."""
        self._ignores_freeze = True
        yield
        self._ignores_freeze = False

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        with ThreadPoolExecutor(_THREADS) as threads:
            working = [threads.submit(self._work, number, stop) for number in range(_THREADS)]
            try:
                yield
            finally:
                stop.set()
        for each in working:
            each.result()

    def _work(self, number: int, stop: threading.Event) -> None:
        random, writing = Random(f"{self._seed} {number}"), self._folder / f"writing-{number}"
        while not stop.wait(_PAUSE_SECONDS):
            if not (ignores_freeze := self._ignores_freeze and number == 0):
                writing.touch()
            try:
                if ignores_freeze or not self._frozen.exists():
                    self._write(self._side.read_text(), random)
            except TRANSIENT_ERRORS:  # Whether it was applied is unknown, which is part of the test.
                self.counts["failed"] += 1
            finally:
                writing.unlink(missing_ok=True)

    def _write(self, side: str, random: Random) -> None:
        writer = self._writers[side]
        if side == "source" and random.random() < 0.3:
            kind, cql = random.choice(list(self._special_writes(writer.keyspace, random).items()))
            writer.session.execute(cql, timeout=_REPLY_SECONDS)
        else:
            table = random.choice(TABLES if side == "source" else _TABLES_ON_TARGET)
            kind, writes = operation(table, random.randrange(table.size(self._rows) * 11 // 10), random)
            for write in writes:
                writer.session.execute(writer.bind(write), timeout=_REPLY_SECONDS)
        self.counts[kind] += 1

    def _special_writes(self, keyspace: str, random: Random) -> dict[str, str]:
        plain, listed = (random.randrange(table.size(self._rows)) for table in (PLAIN, LISTS))
        place, value = WIDE.key(random.randrange(WIDE.size(self._rows))), random.randrange(1000)
        rename = f"UPDATE {keyspace}.plain SET name = '{value}' WHERE id = {plain}"
        append = f"UPDATE {keyspace}.lists SET items = items + [{value}] WHERE id = {listed}"
        hours = f"device = {place['device']} AND day = {place['day']} AND hour = {place['hour']}"
        return {
            "conditional writes": f"{rename} IF EXISTS",
            "list appends": append,
            "batches": f"BEGIN BATCH {rename}; {append}; APPLY BATCH",
            "range deletes": f"DELETE FROM {keyspace}.wide WHERE {hours} AND step > {place['step']}",
        }
