"""The result of `replay`, with its exit code and JSON."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, field
from math import isinf
from typing import TYPE_CHECKING, Any

from migrate.errors import ExitCode
from migrate.formatting import duration
from migrate.plurals import counted

if TYPE_CHECKING:
    from migrate.querylog.files import Unread
    from migrate.replay.outcomes import Outcomes, StatementOutcomes

_ERRORS = ("refused", "throttled", "failed")
_READS = ("same", "different", "changing", "not compared")
_NOTICEABLE_SECONDS = 1


@dataclass
class ReplayResult:
    outcomes: Outcomes
    speed: float
    compares: bool
    unread: list[Unread]
    unconfirmed: int = 0  # reads that differed at the first look, and got no second
    errors: list[str] = field(default_factory=list)
    is_interrupted: bool = False

    @property
    def statements(self) -> list[StatementOutcomes]:
        """Those with trouble come first, and then the most used."""
        used = (each for each in self.outcomes.statements.values() if each.requests)
        return sorted(
            used, key=lambda each: (-each.errors.total() - each.reads["different"], -each.requests, each.shape)
        )

    @property
    def requests(self) -> int:
        return sum(each.requests for each in self.statements)

    @property
    def totals(self) -> Counter[str]:
        return sum((each.errors + each.reads for each in self.statements), Counter[str]())

    @property
    def tally(self) -> str:
        totals = self.totals
        return ", ".join(
            [f"{counted(self.requests, 'request')} sent", *(f"{totals[kind]:,} {kind}" for kind in _ERRORS)]
        )

    @property
    def exit_code(self) -> ExitCode:
        if self.is_interrupted:
            return ExitCode.INTERRUPTED
        if self.errors:
            return ExitCode.INCOMPLETE
        totals, is_damaged = self.totals, any(not each.is_harmless for each in self.unread)
        trouble = any(totals[kind] for kind in (*_ERRORS, "different")) or self.unconfirmed or is_damaged
        return ExitCode.NEEDS_ATTENTION if trouble or not self.requests else ExitCode.CLEAN

    @property
    def notes(self) -> list[str]:
        outcomes, notes = self.outcomes, [str(each) for each in self.unread]
        if outcomes.skipped:
            notes.append(
                f"Not sent: {', '.join(f'{kind} ({count:,})' for kind, count in outcomes.skipped.most_common())}."
            )
        if outcomes.skipped["writes"]:
            notes.append("Writes go only to the rehearsal target, or to a keyspace that --scratch-keyspace names.")
        if outcomes.behind_seconds > _NOTICEABLE_SECONDS and not isinf(self.speed):
            notes.append(
                f"The replay fell up to {duration(outcomes.behind_seconds)} behind the log, so the target got a lower "
                "rate than was asked for. The target, the source or this machine was too slow."
            )
        if self.unconfirmed:
            notes.append(f"{counted(self.unconfirmed, 'read')} differed at first and got no second look. Run `verify`.")
        if self.is_interrupted:
            notes.append("It was interrupted. A replay does not resume: the same command starts from the beginning.")
        return notes

    def to_json(self) -> dict[str, Any]:
        outcomes, totals = self.outcomes, self.totals
        return {
            "requests": self.requests,
            **{kind: totals[kind] for kind in _ERRORS},
            "skipped": dict(+outcomes.skipped),
            "seconds": round(outcomes.seconds, 3),
            "logged_seconds": round(outcomes.logged_seconds, 3),
            "behind_seconds": None if isinf(self.speed) else round(outcomes.behind_seconds, 3),
            "reads": self._reads(totals),
            "statements": [self._statement(each) for each in self.statements],
            "unread": [asdict(each) for each in self.unread],
            "notes": self.notes,
            "errors": self.errors,
        }

    def _reads(self, counts: Counter[str]) -> dict[str, int] | None:
        return {kind.replace(" ", "_"): counts[kind] for kind in _READS} if self.compares else None

    def _statement(self, own: StatementOutcomes) -> dict[str, Any]:
        return {
            "statement": own.shape,
            "requests": own.requests,
            **{kind: own.errors[kind] for kind in _ERRORS},
            "latency_ms": {"p50": own.latency_ms(0.5), "p99": own.latency_ms(0.99), "max": own.latency_ms(1)},
            "reasons": [{"kind": kind, "message": text, "count": n} for (kind, text), n in own.reasons.most_common()],
            "reads": self._reads(own.reads),
            "examples": own.examples,
        }
