"""What the journal remembers about `follow`, and about a write freeze that a cut-over has begun."""

from dataclasses import dataclass, field
from enum import StrEnum
from shlex import quote

from migrate.plurals import some_of
from migrate.state.journal import Journal
from migrate.state.life_cycle import State
from migrate.state.typed_json import from_json, to_json


@dataclass(frozen=True)
class FollowStatus:
    """How a keyspace stood at one moment while it was being followed."""

    at: float
    ready: bool = False
    lag_seconds: float | None = None  # of the changes that the feed reports
    predicted_freeze_seconds: float | None = None
    feed_delay_seconds: float = 0  # how long the feed usually takes to report a write
    pending_keys: int = 0
    gaps: list[str] = field(default_factory=list)  # those that no scan has healed yet
    waiting_for: list[str] = field(default_factory=list)  # why it is not ready
    backwards: bool = False


class FreezeStage(StrEnum):
    FROZEN = "frozen"  # the writers are stopped, or about to be
    RECORDING = "recording"  # the target may have been told of a go
    SWITCH_FAILED = "switch failed"


@dataclass(frozen=True)
class Freeze:
    """A write freeze that has not been ended yet. It holds no hook's command, since that could hold a secret."""

    tables: list[str]
    followed: list[str]  # the tables that the feed was being read for
    has_hooks: bool
    stage: FreezeStage = FreezeStage.FROZEN
    backwards: bool = False

    def has_go(self, journal: Journal) -> bool:
        return all((journal.record(name).state is State.CUT_OVER) != self.backwards for name in self.tables)

    def advice(self, journal: Journal) -> str:
        tables, side = some_of(self.tables, 10), "source" if self.backwards else "target"
        if not self.has_go(journal):
            return (
                f"The writers of {tables} may still be stopped, and no go is on record. `verify` or `follow`, given "
                "the playbook of the cut-over, runs its `unfreeze` hook."
            )
        command = "cutover --reverse" if self.backwards else "cutover"
        only = "".join(f" --table {quote(name.partition('.')[2])}" for name in self.tables)
        return (
            f"A go is on record for {tables}, but the application has not been seen to switch, and its writers may "
            f"still be stopped. If they have been stopped all this time, point it at the {side}, and say so with "
            f"`cutover --switched`. To stay where you are, run `{command} --undo{only}`, which runs `unfreeze`."
        )


def read_follow_status(journal: Journal) -> FollowStatus | None:
    stored = journal.facts().get("follow_status")
    return from_json(FollowStatus, stored) if stored else None


def save_follow_status(journal: Journal, status: FollowStatus | None) -> None:
    journal.set_facts(follow_status=status and to_json(status))


def read_freeze(journal: Journal) -> Freeze | None:
    stored = journal.facts().get("freeze")
    return from_json(Freeze, stored) if stored else None


def save_freeze(journal: Journal, freeze: Freeze | None) -> None:
    journal.set_facts(freeze=freeze and to_json(freeze))
    journal.persist()
