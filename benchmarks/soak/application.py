"""An application that writes to both sides, as the dual-writes runbook asks of one."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from threading import Event

from cassandra import DriverException, InvalidRequest
from cassandra.cluster import NoHostAvailable
from cassandra.connection import ConnectionException
from cassandra.protocol import ServerError

from benchmarks.soak.tables import COUNTERS, LISTS, TABLES, Table
from benchmarks.soak.writes import DELETE, Write, Writer

_THREADS = 4
_PAUSE_SECONDS = 0.01
_REPLY_SECONDS = 3
_RETRY_SECONDS = 180
TRANSIENT_ERRORS = (DriverException, NoHostAvailable, ConnectionException, ServerError)


@contextmanager
def dual_writing(source: Writer, target: Writer, rows: int, settle_seconds: float, seed: int) -> Iterator[Counter[str]]:
    """Writes until the block ends, and then finishes what is under way. The counts are filled in at that point."""
    stop, counts = Event(), Counter[str]()

    def work(number: int) -> Counter[str]:
        random, done = Random(f"{seed} {number}"), Counter[str]()
        while not stop.wait(_PAUSE_SECONDS):
            table = random.choice(TABLES)
            kind, writes = operation(table, random.randrange(table.size(rows) * 11 // 10), random)
            for write in writes:
                if table.has_counters:  # an increment that may have been applied cannot be sent again
                    _send(source, write, None)
                    _send(target, write, None)
                else:
                    _write_both(source, target, write, settle_seconds)
            done[kind] += 1
        return done

    with ThreadPoolExecutor(_THREADS) as threads:
        running = [threads.submit(work, number) for number in range(_THREADS)]
        try:
            yield counts
        finally:
            stop.set()
    for thread in running:
        counts.update(thread.result())


def earlier_traffic(rows: int, random: Random) -> Iterator[Write]:
    """What the application wrote before it began to write to both sides: one operation for every fifth row."""
    for table in TABLES:
        if not table.has_counters:
            for n in range(0, table.size(rows), 5):
                yield from operation(table, n, random)[1]


def operation(table: Table, n: int, random: Random) -> tuple[str, list[Write]]:
    """Choose a random write. Lists are not written, because a retry would double them, and counters are not deleted."""
    if table is COUNTERS:
        return "increments", list(table.update(table.key(n), random))
    kind = random.choice(("updates", "deletes") if table is LISTS else ("inserts", "updates", "deletes"))
    if kind == "deletes":
        return kind, [Write(table.name, DELETE, table.key(n), {})]
    return kind, list(table.row(n) if kind == "inserts" else table.update(table.key(n), random))


def _write_both(source: Writer, target: Writer, write: Write, settle_seconds: float) -> None:
    """The copy's guarantee assumes that a write reaches the source within `settle_seconds` of its timestamp, so one
    that fails or is slow there is stamped afresh. The target gets that timestamp however long it takes."""
    for _ in _attempts(write):
        now = time.time()
        timestamp = int(now * 1e6)
        if _send(source, write, timestamp) and time.time() - now < settle_seconds:
            break
    for _ in _attempts(write):
        if _send(target, write, timestamp):
            return


def _attempts(write: Write) -> Iterator[None]:
    deadline = time.monotonic() + _RETRY_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
    raise TimeoutError(f"The application could not get {write} through in {_RETRY_SECONDS} s.")


def _send(writer: Writer, write: Write, timestamp: int | None) -> bool:
    try:
        writer.session.execute(writer.bind(write, timestamp), timeout=_REPLY_SECONDS)
    except InvalidRequest:
        raise
    except TRANSIENT_ERRORS:
        return False
    return True
