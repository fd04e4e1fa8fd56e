"""Fault injection: makes some reads and writes fail in the ways that they can fail on the service."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from math import inf
from random import Random
from typing import Protocol

from migrate.clock import Clock
from migrate.config.did_you_mean import did_you_mean
from migrate.errors import InputError
from migrate.rehearsal.protocol import replies
from migrate.rehearsal.protocol.replies import ClientReply
from migrate.rehearsal.protocol.requests import Bindings
from migrate.rehearsal.timing import WALL_CLOCK
from migrate.wire.messages import ErrorCode


class Fault(StrEnum):
    THROTTLE = "throttle"  # a timeout, and nothing was done
    WRITE_TIMEOUT = "write_timeout"  # a timeout, though the write was applied
    SERVER_ERROR = "server_error"  # half of these writes were applied
    READ_TIMEOUT = "read_timeout"
    EMPTY_PAGE = "empty_page"
    SHORT_PAGE = "short_page"
    DROP = "drop"  # the connection is closed
    LOST_REPLY = "lost_reply"  # the write was applied, and is never answered


# How a single share, such as 0.05, is divided among the kinds of fault. The weights add up to about one for writes, and
# also for reads. A dropped connection fails every request in flight, and a lost reply stalls its client until a
# timeout, so those two are kept rare enough for a busy client to make progress.
_RARE = {Fault.DROP: 1 / 500, Fault.LOST_REPLY: 1 / 5000}
_OF_WRITES = {Fault.THROTTLE: 0.5, Fault.WRITE_TIMEOUT: 0.25, Fault.SERVER_ERROR: 0.25, **_RARE}
_OF_READS = {
    **dict.fromkeys((Fault.READ_TIMEOUT, Fault.SERVER_ERROR, Fault.EMPTY_PAGE, Fault.SHORT_PAGE), 0.25),
    Fault.DROP: _RARE[Fault.DROP],
}
# What the client gets instead of the real reply to a write that was applied. None means no reply at all.
REPLY_AFTER_WRITE = {
    Fault.WRITE_TIMEOUT: replies.WRITE_TIMEOUT,
    Fault.SERVER_ERROR: replies.SERVER_ERROR,
    Fault.LOST_REPLY: None,
}
_UNAUTHORIZED = replies.error(
    ErrorCode.UNAUTHORIZED, "User arn:aws:iam::000000000000:user/rehearsal has no permissions."
)

UNCONFIGURED = replies.error(ErrorCode.INVALID, "unconfigured table")


class FaultableClient(Protocol):
    """What a fault needs from a client's connection."""

    def reply(self, stream: int, reply: ClientReply) -> None: ...
    def drop(self) -> None: ...


class Faults:
    """Decides which request gets which fault. Every setting may be changed while requests are being served."""

    def __init__(self, shares: str | None = None, seed: int = 0, clock: Clock = WALL_CLOCK) -> None:
        self._clock = clock
        self.random = Random(seed)
        self.counts: Counter[str] = Counter()
        self.max_page_rows: float = inf  # a page with more rows times out
        # Given a read's bound values, this says whether the read times out.
        self.fail_reads: Callable[[list[bytes | None]], bool] | None = None
        self._denied_until = self._unconfigured_until = 0.0
        self._queued: dict[Fault, int] = {}
        self.set(shares)

    def set(self, shares: str | None) -> None:
        """Sets a share of all requests, such as `0.05`, or one for each kind, such as `throttle=0.02,drop=0.0001`."""
        self._shares = parse_shares(shares) if shares else {}

    def inject(self, kind: str, count: int = 1) -> None:
        """Gives this kind of fault to the next `count` requests that it can apply to."""
        self._queued = {**self._queued, Fault(kind): count}

    def deny(self, seconds: float = inf) -> None:
        """Answers every read and write with Unauthorized for this many seconds."""
        self._denied_until = self._clock.monotonic() + seconds

    def forget_tables(self, seconds: float = inf) -> None:
        """Answers every write, and the preparing of one, with Invalid, like a host that has not heard of a table
        yet."""
        self._unconfigured_until = self._clock.monotonic() + seconds

    def is_unconfigured(self) -> bool:
        """Whether `forget_tables` applies to the present request, which is then counted."""
        if forgotten := self._clock.monotonic() < self._unconfigured_until:
            self.counts["unconfigured"] += 1
        return forgotten

    @property
    def denying(self) -> bool:
        return self._clock.monotonic() < self._denied_until

    @property
    def can_fail_writes(self) -> bool:
        return bool(self._shares or self._queued or self.denying) or self._clock.monotonic() < self._unconfigured_until

    def shortened(self, page_size: int) -> int:
        """Picks a smaller page size on a logarithmic scale, so that very short pages are common."""
        return int(page_size ** self.random.random())

    def is_too_large(self, page_rows: int) -> bool:
        if too_large := page_rows > self.max_page_rows:
            self.counts["large_page"] += 1
        return too_large

    def apply(self, client: FaultableClient, stream: int, read: Bindings | None) -> tuple[bool, Fault | None]:
        """Picks a fault for a request and carries it out. `read` has the values of a read, and is None for a write.

        Returns whether the request proceeds to the backend, and its fault. A request that does not proceed has already
        been answered, or its connection has been dropped.
        """
        if self.denying:
            client.reply(stream, _UNAUTHORIZED)
            return False, None
        if read is None and self.is_unconfigured():
            client.reply(stream, UNCONFIGURED)
            return False, None
        fault = self.pick(is_write=read is None)
        if read and self.fail_reads and self.fail_reads(read.values()):
            fault = Fault.READ_TIMEOUT
        if fault is None:
            return True, None
        self.counts[fault.value] += 1
        match fault:
            case Fault.DROP:
                client.drop()
            case Fault.THROTTLE:
                client.reply(stream, replies.WRITE_TIMEOUT)
            case Fault.READ_TIMEOUT:
                client.reply(stream, replies.READ_TIMEOUT)
            case Fault.SERVER_ERROR if read or self.random.random() < 0.5:
                client.reply(stream, replies.SERVER_ERROR)
            case _:
                return True, fault
        return False, fault

    def pick(self, is_write: bool) -> Fault | None:
        """Returns the fault for the next request, if any. Those queued by `inject` come before random ones."""
        if not (self._shares or self._queued):
            return None
        kinds, draw = _OF_WRITES if is_write else _OF_READS, self.random.random()
        for fault in kinds:
            if self._queued.get(fault):
                self._queued[fault] -= 1
                return fault
        for fault in kinds:
            draw -= self._shares.get(fault, 0)
            if draw < 0:
                return fault
        return None


def parse_shares(text: str) -> dict[Fault, float]:
    """Parses the value of `--faults` into the probability of each kind of fault."""
    if "=" not in text:
        return {fault: _share(text) * weight for fault, weight in (_OF_WRITES | _OF_READS).items()}
    shares = {}
    for pair in text.split(","):
        name, _, share = pair.partition("=")
        name = name.strip().lower().replace("-", "_")
        if name not in list(Fault):
            raise InputError(f"--faults knows no kind {name!r}. {did_you_mean(name, [kind.value for kind in Fault])}")
        shares[Fault(name)] = _share(share)
    return shares


def _share(text: str) -> float:
    try:
        if 0 <= (share := float(text)) <= 1:
            return share
    except ValueError:
        pass
    raise InputError(f"--faults takes shares from 0 to 1, as in 0.05 or throttle=0.02,drop=0.0001, not {text!r}.")
