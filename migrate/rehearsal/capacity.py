"""Capacity and its use. Each bucket holds one second's worth, and a full one admits anything, by debt."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

_SLOT_SECONDS = 0.1
_SLOTS = 36_000  # the last hour
_SWEEP_SECONDS = 2


class Buckets:
    """A bucket is just the time at which it will be full again, so full ones take no room."""

    def __init__(self) -> None:
        self._full_at: dict[Hashable, float] = {}
        self._sweep_at = 0.0

    def has_room(self, key: Hashable, units: float, rate: float, now: float) -> bool:
        """A rate of 0 is no limit."""
        lacking = self._full_at.get(key, now) - now
        return lacking <= 0 or not rate or lacking + units / rate <= 1

    def take(self, key: Hashable, units: float, rate: float, now: float) -> None:
        if not rate:
            return
        full_at = self._full_at.get(key, now)
        self._full_at[key] = (full_at if full_at > now else now) + units / rate
        if now > self._sweep_at:
            self._full_at = {key: full_at for key, full_at in self._full_at.items() if full_at > now}
            self._sweep_at = now + _SWEEP_SECONDS


@dataclass(slots=True)
class Usage:
    writes: int = 0
    write_units: int = 0
    reads: int = 0
    read_units: float = 0
    throttles: int = 0


@dataclass(slots=True)
class Charge:
    """What one write costs, where, and the rate at which that table takes it."""

    table: str
    rate: int
    partition: int
    units: int


class Capacity:
    """Admits requests against the limits of their connection, table and partition, and keeps the accounts."""

    def __init__(self, connection_requests: int, partition_write_units: int, partition_read_units: int) -> None:
        self._connection_requests = connection_requests
        self._partition_write_units, self._partition_read_units = partition_write_units, partition_read_units
        self._connections, self._table_writes, self._table_reads = Buckets(), Buckets(), Buckets()
        self._partition_writes, self._partition_reads = Buckets(), Buckets()
        self._usage: dict[str, Usage] = defaultdict(Usage)
        self._throttles = Counter(table=0, partition=0, connection=0, fault=0)
        self._timeline = Timeline()

    def admit_write(self, connection: int, charges: Sequence[Charge], now: float) -> bool:
        """A batch is admitted or throttled whole, and each of its members counts as a request."""
        totals = charges if len(charges) == 1 else _by_partition(charges)
        if not self._connections.has_room(connection, len(charges), self._connection_requests, now):
            return self.throttle_write("connection", charges, now)
        for charge in totals:
            if not self._table_writes.has_room(charge.table, charge.units, charge.rate, now):
                return self.throttle_write("table", charges, now)
            if not self._partition_writes.has_room(charge.partition, charge.units, self._partition_write_units, now):
                return self.throttle_write("partition", charges, now)
        self._connections.take(connection, len(charges), self._connection_requests, now)
        slot = self._timeline.slot(now)
        for charge in charges:
            units, usage = charge.units, self._usage[charge.table]
            self._table_writes.take(charge.table, units, charge.rate, now)
            self._partition_writes.take(charge.partition, units, self._partition_write_units, now)
            usage.writes += 1
            usage.write_units += units
            slot[0] += units
            slot[1] += units
        return True

    def throttle_write(self, cause: str, charges: Sequence[Charge], now: float) -> bool:
        self._timeline.slot(now)[0] += sum(charge.units for charge in charges)
        return self._throttle(cause, charges[0].table)

    def refund(self, charges: Sequence[Charge]) -> None:
        for charge in charges:
            self._usage[charge.table].writes -= 1
            self._usage[charge.table].write_units -= charge.units

    def admit_read(self, connection: int, table: str, rate: int, partitions: Sequence[int], requests: int) -> bool:
        """A read's cost is known only afterwards, so it needs room for the least that it can cost."""
        now = time.monotonic()
        if not self._connections.has_room(connection, requests, self._connection_requests, now):
            return self._throttle("connection", table)
        if not self._table_reads.has_room(table, requests, rate, now):
            return self._throttle("table", table)
        if not all(self._partition_reads.has_room(key, 1, self._partition_read_units, now) for key in partitions):
            return self._throttle("partition", table)
        self._connections.take(connection, requests, self._connection_requests, now)
        return True

    def charge_read(self, table: str, rate: int, partitions: Sequence[int], units: float) -> None:
        now = time.monotonic()
        self._table_reads.take(table, units, rate, now)
        for key in partitions:
            self._partition_reads.take(key, units / len(partitions), self._partition_read_units, now)
        self._usage[table].reads += 1
        self._usage[table].read_units += units

    def _throttle(self, cause: str, table: str) -> bool:
        self._throttles[cause] += 1
        self._usage[table].throttles += 1
        return False

    def to_json(self) -> dict[str, Any]:
        return {
            "write_units": sum(usage.write_units for usage in self._usage.values()),
            "read_units": sum(usage.read_units for usage in self._usage.values()),
            "throttles": self._throttles.total(),
            "throttles_by_cause": dict(self._throttles),
            "tables": {name: asdict(usage) for name, usage in sorted(self._usage.items())},
            "timeline": self._timeline.to_json(),
        }


def _by_partition(charges: Sequence[Charge]) -> list[Charge]:
    totals: dict[int, Charge] = {}
    for charge in charges:
        totals.setdefault(
            charge.partition, Charge(charge.table, charge.rate, charge.partition, 0)
        ).units += charge.units
    return list(totals.values())


class Timeline:
    """Write units offered and accepted, from the first write to the last."""

    def __init__(self) -> None:
        self._slots: deque[list[int]] = deque(maxlen=_SLOTS)
        self._ends_at = 0.0

    def slot(self, now: float) -> list[int]:
        if now >= self._ends_at:
            self._ends_at = self._ends_at or now
            missing = int((now - self._ends_at) / _SLOT_SECONDS) + 1
            self._slots.extend([0, 0] for _ in range(min(missing, _SLOTS)))
            self._ends_at += missing * _SLOT_SECONDS
        return self._slots[-1]

    def to_json(self) -> dict[str, Any]:
        age = time.monotonic() - self._ends_at + len(self._slots) * _SLOT_SECONDS
        return {
            "start": round(time.time() - age, 3) if self._slots else None,
            "step_seconds": _SLOT_SECONDS,
            "offered": [slot[0] for slot in self._slots],
            "accepted": [slot[1] for slot in self._slots],
        }
