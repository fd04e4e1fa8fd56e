"""The playbook's `hooks` section, which holds the shell commands that the toolkit runs at given moments."""

from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field

from migrate.config.document import Section


class Hook(StrEnum):
    """The keys of `Hooks` that hold a command."""

    FREEZE = "freeze"
    SWITCH = "switch"
    UNFREEZE = "unfreeze"
    STARTED = "started"
    STALLED = "stalled"
    RECOVERED = "recovered"
    READY = "ready"
    FAILED = "failed"


def _runnable(command: str) -> str:
    if not command.strip() or "\0" in command:
        raise ValueError("should be a shell command, as in ./notify.sh. Remove the key if nothing is to be run.")
    return command


ShellCommand = Annotated[str, AfterValidator(_runnable)]


class Hooks(Section):
    """Shell commands, which run in the playbook's folder. The shell expands their variables."""

    freeze: ShellCommand | None = None
    """Stops the application's writes at the start of a cut-over."""
    switch: ShellCommand | None = None
    """Points the application at the target after a go."""
    unfreeze: ShellCommand | None = None
    """Lets the application write again."""
    started: ShellCommand | None = None
    """Runs when a command that moves rows starts."""
    stalled: ShellCommand | None = None
    """Runs when rows stop moving."""
    recovered: ShellCommand | None = None
    """Runs when a stall ends."""
    ready: ShellCommand | None = None
    """Runs when the target has caught up, so that a cut-over can begin."""
    failed: ShellCommand | None = None
    """Runs when a command that moves rows ends without having finished."""
    timeout_seconds: Annotated[float, Field(gt=0, le=86_400)] = 30
    """How long the started, stalled, recovered, ready and failed hooks may each run."""

    def command(self, hook: Hook) -> str | None:
        command: str | None = getattr(self, hook)
        return command
