"""Counts what became of the requests of each statement, and how long they took."""

import re
from collections import Counter
from dataclasses import dataclass, field
from math import ceil, log

from migrate.wire.messages import ErrorCode, RequestError

_THROTTLES = (ErrorCode.READ_TIMEOUT, ErrorCode.WRITE_TIMEOUT, ErrorCode.OVERLOADED)
_REFUSALS = (ErrorCode.SYNTAX_ERROR, ErrorCode.INVALID, ErrorCode.UNAUTHORIZED, ErrorCode.CONFIG_ERROR)
_STEP = 1.03  # between the bounds of the latency histogram
_SHORTEST_SECONDS = 1e-5
_MOST_SHAPES, _MOST_REASONS, _MOST_REMEMBERED = 1_000, 10, 100
_WORD = re.compile(r"\w+")
OTHERS = "(others)"


@dataclass
class StatementOutcomes:
    shape: str
    accepted: int = 0
    errors: Counter[str] = field(default_factory=Counter)  # by "refused", "throttled" and "failed"
    reasons: Counter[tuple[str, str]] = field(default_factory=Counter)  # by one of those, and the target's message
    reads: Counter[str] = field(default_factory=Counter)  # by "same", "different", "changing" and "not compared"
    examples: list[str] = field(default_factory=list)  # of reads that differ
    _latencies: Counter[int] = field(default_factory=Counter)
    _masked: dict[str, str] = field(default_factory=dict)

    @property
    def requests(self) -> int:
        return self.accepted + self.errors.total()

    def add_success(self, seconds: float) -> None:
        self.accepted += 1
        self._latencies[ceil(log(max(seconds / _SHORTEST_SECONDS, 1), _STEP))] += 1

    def add_error(self, error: RequestError, hidden: bytes | None) -> None:
        """`hidden` is all that the request holds, unless its values may be shown."""
        kind = "throttled" if error.code in _THROTTLES else "refused" if error.code in _REFUSALS else "failed"
        self.errors[kind] += 1
        if (message := self._masked.get(error.message)) is None:
            message = error.message if hidden is None else self._without_values(error.message, hidden)
            if len(self._masked) < _MOST_REMEMBERED:
                self._masked[error.message] = message
        is_listed = (kind, message) in self.reasons or len(self.reasons) < _MOST_REASONS
        self.reasons[kind, message if is_listed else OTHERS] += 1

    def latency_ms(self, quantile: float) -> float | None:
        """Return a quantile of the accepted requests' latency, rounded up by at most 3%."""
        left = quantile * self.accepted
        for step, count in sorted(self._latencies.items()):
            if (left := left - count) <= 0:
                return round(1000 * _SHORTEST_SECONDS * _STEP**step, 2)
        return None

    def _without_values(self, message: str, request: bytes) -> str:
        """A server can quote a value. So mask each word that has a digit or is in the request, but not in its shape."""
        shown, values = set(_WORD.findall(self.shape.lower())), request.lower()

        def masked(match: re.Match[str]) -> str:
            word, encoded = match[0], match[0].encode(errors="replace").lower()
            pattern = re.escape(encoded) if len(word) > 8 else rb"(?<![a-z])%b(?![a-z])" % re.escape(encoded)
            is_value = any(map(str.isdigit, word)) or re.search(pattern, values)
            return "?" if is_value and word.lower() not in shown else word

        return _WORD.sub(masked, message[:500])


@dataclass
class Outcomes:
    statements: dict[str, StatementOutcomes] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)  # by the kind of request
    seconds: float = 0
    logged_seconds: float = 0
    behind_seconds: float = 0  # the longest that a request was sent after its time

    def of(self, shape: str) -> StatementOutcomes:
        if (found := self.statements.get(shape)) is None:
            shape = shape if len(self.statements) < _MOST_SHAPES else OTHERS
            found = self.statements.setdefault(shape, StatementOutcomes(shape))
        return found
