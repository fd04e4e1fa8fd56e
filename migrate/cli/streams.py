"""Keeps the state of standard output and standard error from deciding how a command ends.

A reader such as `head` may close its pipe, a terminal may hang up, and a locale may lack a character. None of these
says anything about the migration, so the command goes on, and ends with its own exit code.
"""

import errno
import io
import os
import sys
from typing import Any

_READER_HAS_GONE = errno.EPIPE, errno.EIO, errno.ECONNRESET, errno.EBADF
_STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2


class _Output(io.FileIO):
    """Drops what nobody can read any more. A result that does not fit on the disk is still an error, once."""

    _failed = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno in _READER_HAS_GONE or self.fileno() == _STANDARD_ERROR or self._failed:
                return len(data)
            self._failed = True
            raise OSError(error.errno, error.strerror, "standard output") from None


def guard_standard_streams() -> None:
    # A descriptor that was closed at the start would be given to the next file or socket, and written to by mistake.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STANDARD_ERROR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _guarded(_STANDARD_OUTPUT, sys.stdout), _guarded(_STANDARD_ERROR, sys.stderr)


def _guarded(descriptor: int, stream: object) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, getattr(stream, "encoding", None), "backslashreplace", line_buffering=True)
