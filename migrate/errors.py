"""The errors that a user can act on, and the exit code of each.

Raise one of these with a message that says what happened, where, and what to do next. The command line prints the
message without a traceback. Any other exception is reported as a bug in the toolkit.
"""

from enum import IntEnum
from typing import Any


class ExitCode(IntEnum):
    """The exit status of a command. NEEDS_ATTENTION means that it finished and found blockers or differences."""

    CLEAN = 0
    NEEDS_ATTENTION = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


class MigrateError(Exception):
    """A failure that the user can act on, shown as its message alone."""

    exit_code = ExitCode.INCOMPLETE

    def __reduce__(self) -> tuple[Any, ...]:
        """Errors pass between processes pickled. Loading one skips `__init__`, whose arguments differ by subclass."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class InputError(MigrateError):
    """A flag, file or name that the user gave is wrong."""

    exit_code = ExitCode.BAD_INPUT


class AnotherRunError(InputError):
    """Another command is working on the same keyspace in the same directory."""


class PreemptedError(MigrateError):
    """The work stopped so that another command can use the directory. The work in flight has been saved."""


class IncompleteError(MigrateError):
    """The work could not be finished: the network, a login or a disk got in the way."""


class PausedError(IncompleteError):
    """A limit that the user set has been reached. Progress is saved, and a higher limit lets the work go on."""


class StoppedError(MigrateError):
    """The user asked to stop. Progress is saved, and the same command carries on."""

    exit_code = ExitCode.INTERRUPTED
