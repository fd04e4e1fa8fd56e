"""How commands take turns with a keyspace's journal, which only one of them can hold at a time.

`follow` and a continuous `sync` would hold it for days. So they step aside when a command such as `cutover` asks, and
resume when that command has ended.
"""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from migrate import clock
from migrate.config.playbook import Playbook
from migrate.errors import AnotherRunError, MigrateError, PreemptedError
from migrate.state import live
from migrate.state.commands import LastCommand, read_last_command, save_last_command
from migrate.state.directory import Workspace
from migrate.state.journal import Journal, open_journal, read_journal

_STEP_ASIDE_SECONDS = 120  # how long a command waits for the other to release the journal
_TAKE_OVER_SECONDS = 10  # how long that one then waits for the command to take it
_POLL_SECONDS = 0.2

T = TypeVar("T")


@contextmanager
def locked_journal(
    workspace: Workspace, playbook: Playbook, command: str, *, steps_aside: bool = False
) -> Iterator[Journal]:
    """Holds the journal for one command, and records there how the command ends, for `status`."""
    with open_journal(workspace, playbook.keyspace) as journal:
        last, error = LastCommand(command, clock.now(), steps_aside), None
        save_last_command(journal, last)
        try:
            yield journal
        except (PreemptedError, GeneratorExit):
            raise
        except BaseException as raised:
            known = isinstance(raised, MigrateError)
            error = playbook.conceal(str(raised)) if known else f"It was ended by {type(raised).__name__}."
            raise
        finally:
            with suppress(MigrateError):  # a full disk must not hide what ended the command
                save_last_command(journal, replace(last, ended_at=clock.now(), error=error))


def taking_turns(
    workspace: Workspace, keyspace: str, notify: Callable[[str], None], turn: Callable[[], Iterator[T]]
) -> Generator[T]:
    """Yields from `turn`, which holds the journal, and starts it again each time that it has stepped aside."""
    stepped_aside = False
    while True:
        try:
            yield from turn()
            return
        except PreemptedError:
            notify("Stepping aside for another command, and carrying on when it has ended")
            stepped_aside = True
        except AnotherRunError:
            if not stepped_aside:
                raise
        _wait_for_other_command(workspace, keyspace)


def _wait_for_other_command(workspace: Workspace, keyspace: str) -> None:
    """Waits until the other command has taken the journal and released it."""
    give_up_at = time.monotonic() + _TAKE_OVER_SECONDS
    while not workspace.is_running(keyspace) and time.monotonic() < give_up_at:
        time.sleep(_POLL_SECONDS)
    while workspace.is_running(keyspace):
        time.sleep(_POLL_SECONDS)


def ask_to_step_aside(workspace: Workspace, keyspace: str, notify: Callable[[str], None]) -> None:
    """If `follow` or a continuous `sync` holds the journal, asks it to release that and waits until it has."""
    if keyspace not in workspace.keyspaces() or not workspace.is_running(keyspace):
        return
    with read_journal(workspace, keyspace) as journal:
        running, folder = read_last_command(journal), journal.folder
    if not running or not running.steps_aside or running.ended_at:
        return
    notify(f"Asking the running `{running.name}` to step aside. It carries on when this command ends")
    live.write_live_file(folder, replace(live.read_control(folder), step_aside=True))
    if workspace.mirror:
        workspace.mirror.push()
    give_up_at = time.monotonic() + _STEP_ASIDE_SECONDS
    while workspace.is_running(keyspace) and time.monotonic() < give_up_at:
        time.sleep(_POLL_SECONDS / 4)
