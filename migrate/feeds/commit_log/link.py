"""The link to one node's reader: a command run through the playbook's shell, which is run again whenever it ends."""

import base64
import fcntl
import json
import os
import select
import shlex
import subprocess
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from migrate import clock
from migrate.config.secrets import without_secrets
from migrate.feeds.commit_log import reader
from migrate.feeds.commit_log.reader import FRAME, GREETING

PING_SECONDS = 0.05
ANSWER_SECONDS = 30.0  # for the shell to log in, and for any sign of life afterwards
_MOST_QUEUED_BYTES = 2**20
_PIPE_BYTES = 2**19
_MOST_RETRY_SECONDS = 5.0
_NOT_FOUND = (126, 127)  # a shell's exit status for a command that it cannot run


@dataclass(frozen=True)
class ReaderPlan:
    """How to start the reader of one node, and what to ask of it."""

    shell: tuple[str, ...]
    python: str
    folder: str
    request: Mapping[str, Any]


class Notice(NamedTuple):
    """A frame from the reader."""

    kind: int
    body: bytes
    position: str  # after this frame
    plan: ReaderPlan


class _LinkError(Exception):
    """Why the link ended, with the remedy."""


class Link:
    """A thread that keeps the link up, pings the reader and queues its frames.

    It stops reading while the queue is full, so that a backlog stays in the node's spool.
    """

    def __init__(self, plan: ReaderPlan, position: str, news: threading.Event) -> None:
        self.plan = plan  # the link starts again when this is replaced by a different one
        self.saved = ""  # the position before which the reader may discard
        self.failure = ""  # why the last attempt ended, until another succeeds
        self.failures = 0  # in a row
        self.notices: deque[Notice] = deque()
        self._position, self._news = position, news
        self._bytes_queued = self._bytes_taken = 0  # each is changed by one thread only
        self._room, self._closing = threading.Event(), threading.Event()
        self._finished = False
        self._quote_python = True
        self._thread = threading.Thread(target=self._run, name="commit-log link", daemon=True)
        self._thread.start()

    def take(self) -> Notice | None:
        if not self.notices:
            return None
        notice = self.notices.popleft()
        self._bytes_taken += FRAME.size + len(notice.body)
        if not self._room.is_set():
            self._room.set()
        return notice

    def close(self, *, finished: bool) -> None:
        """Begin to close. If the work is `finished`, the reader is told to remove its spool and end."""
        self._finished = finished
        self._closing.set()

    def wait_until_closed(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        while not self._closing.is_set():
            plan = self.plan
            try:
                with self._connect(plan, {**plan.request, "position": self._position}) as connection:
                    self._relay(connection, plan)
            except _LinkError as error:
                self.failure = str(error)
                self.failures += 1
                self._news.set()
                self._closing.wait(min(0.05 * 2 ** min(self.failures, 10), _MOST_RETRY_SECONDS))
        if self._finished:
            with suppress(_LinkError), self._connect(self.plan, {"finish": True}) as connection:
                while True:  # until the command ends. A reader that cannot be reached ends when it is abandoned.
                    list(connection.receive(1.0))

    def _connect(self, plan: ReaderPlan, request: Mapping[str, Any]) -> "_Connection":
        # ssh hands its words to a remote shell and `docker exec` does not. No other word of the command needs quotes.
        python = shlex.quote(plan.python) if self._quote_python and plan.shell else plan.python
        return _Connection(plan, python, {**request, "version": reader.VERSION})

    def _relay(self, connection: "_Connection", plan: ReaderPlan) -> None:
        pinged, started = 0.0, False
        try:
            while not self._closing.is_set() and self.plan == plan:
                # All links ping at the same moments, so that the slowest of them moves on in whole steps.
                moment, elapsed = divmod(clock.now(), PING_SECONDS)
                if started and moment > pinged:
                    connection.send({"ping": moment * PING_SECONDS, "saved": self.saved})
                    pinged = moment
                if self._bytes_queued - self._bytes_taken > _MOST_QUEUED_BYTES:
                    self._room.clear()
                    self._room.wait(PING_SECONDS - elapsed)
                    connection.heard_at = time.monotonic()
                    continue
                for kind, body in connection.receive(PING_SECONDS - elapsed):
                    started = True
                    self._queue(kind, body, plan)
        finally:
            if not connection.greeted:
                self._quote_python = not self._quote_python

    def _queue(self, kind: int, body: bytes, plan: ReaderPlan) -> None:
        if kind == reader.REFUSAL:
            raise _LinkError(json.loads(body)["cause"])
        if kind == reader.START:
            self._position = "{epoch}:{offset}".format_map(json.loads(body))
            self.failure = ""
        elif kind == reader.PONG:
            self.failures = 0
        else:
            epoch, _, offset = self._position.partition(":")
            self._position = f"{epoch}:{int(offset) + FRAME.size + len(body)}"
        self._bytes_queued += FRAME.size + len(body)
        self.notices.append(Notice(kind, body, self._position, plan))
        if not self._news.is_set():
            self._news.set()


class _Connection:
    """One run of the shell command. Python reads its first line as a program, which holds the whole reader."""

    def __init__(self, plan: ReaderPlan, python: str, request: Mapping[str, Any]) -> None:
        self._plan = plan
        self.greeted = False
        self.heard_at = time.monotonic()
        self._unsent = _program(plan.folder, request)
        self._received, self._complaints = bytearray(), b""
        command = [*plan.shell, python, "-I", "-S", "-q", "-i", "-", "keyspaces-migrate-reader"]
        pipe = subprocess.PIPE
        try:
            # In a session of its own, so that Ctrl-C reaches only the follower, and ssh cannot ask for a password.
            self._process = subprocess.Popen(command, 0, None, pipe, pipe, pipe, start_new_session=True)
        except OSError as error:
            key = "follow.shell" if plan.shell else "follow.python"
            raise _LinkError(f"Cannot run {command[0]} on this machine: {error.strerror}. Check {key}.") from None
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input, self._output = self._process.stdin.fileno(), self._process.stdout.fileno()
        self._errors = self._process.stderr.fileno()
        os.set_blocking(self._input, False)
        if sys.platform == "linux":
            with suppress(OSError):  # this thread seldom gets its turn beside a busy one, and then should read a lot
                fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._poll = select.poll()
        for each in (self._output, self._errors):
            self._poll.register(each, select.POLLIN)

    def __enter__(self) -> "_Connection":
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def send(self, message: Mapping[str, Any]) -> None:
        """A message is dropped while the one before it is stuck, since the next says the same and more."""
        self._unsent = self._unsent or json.dumps(message).encode() + b"\n"
        self._flush()

    def receive(self, seconds: float) -> Iterator[tuple[int, bytes]]:
        self._flush()
        ready = dict(self._poll.poll(seconds * 1000))
        if self._errors in ready:
            self._read_complaints()
        if self._output not in ready:
            if time.monotonic() - self.heard_at > ANSWER_SECONDS:
                raise _LinkError(self._why_ended(f"gave no answer for {ANSWER_SECONDS:g} s"))
            return
        if not (data := os.read(self._output, _PIPE_BYTES)):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            if self._errors in dict(self._poll.poll(0)):
                self._read_complaints()
            raise _LinkError(self._why_ended("ended"))
        self._received += data
        if not self.greeted:
            before, greeting, after = self._received.partition(GREETING)
            self.greeted, self._received = bool(greeting), after if greeting else before[-2000:]
        if self.greeted:
            self.heard_at = time.monotonic()
            yield from self._whole_frames()

    def _whole_frames(self) -> Iterator[tuple[int, bytes]]:
        while len(self._received) >= FRAME.size:
            kind, length, checksum = FRAME.unpack_from(self._received)
            known = reader.ENTRIES <= kind <= reader.REFUSAL and length <= reader.MOST_SECTION_BYTES
            if known and len(self._received) < FRAME.size + length:
                return
            body = bytes(self._received[FRAME.size : FRAME.size + length])
            if not known or zlib.crc32(body) != checksum:
                raise _LinkError("follow.shell changed the reader's output. It must not ask for a terminal with -t.")
            del self._received[: FRAME.size + length]
            yield kind, body

    def _flush(self) -> None:
        if self._unsent:
            with suppress(BlockingIOError, BrokenPipeError):  # a command that has ended is noticed at its output
                self._unsent = self._unsent[os.write(self._input, self._unsent) :]

    def _read_complaints(self) -> None:
        if data := os.read(self._errors, 2**16):
            self._complaints = (self._complaints + data)[-2000:]
        else:
            self._poll.unregister(self._errors)

    def _why_ended(self, what: str) -> str:
        output = self._complaints or (b"" if self.greeted else self._received)
        lines = output.decode(errors="replace").replace(">>> ", "").strip().splitlines()
        said = "".join(filter(str.isprintable, without_secrets(lines[-1]))).rstrip(".") if lines else ""
        detail = f" ({said})" if said else ""
        if self.greeted:
            return f"The link to the reader {what}{detail}. Check the network and the node."
        if self._process.poll() in _NOT_FOUND:
            return (
                f"No Python 3.6 or later was found as {self._plan.python}{detail}. "
                "Install one on the node, or name it in follow.python."
            )
        return (
            f"The command in follow.shell {what} before the reader started{detail}. Check that it runs "
            f"{self._plan.python} on the node without a prompt, and passes its input on, as `docker exec -i` does."
        )


@cache
def _packed_source() -> str:
    return base64.b64encode(zlib.compress(Path(reader.__file__).read_bytes())).decode()


def _program(folder: str, request: Mapping[str, Any]) -> bytes:
    """One line for Python's prompt. Python 2 can parse it too, so that it can say what is wrong."""
    script = f"""
import base64, json, os, sys, traceback, zlib
if sys.version_info < (3, 6):
    os.write(2, ("it is Python %d.%d" % sys.version_info[:2]).encode())
    os._exit({_NOT_FOUND[0]})
try:
    scope = dict(__name__="reader")
    eval(compile(zlib.decompress(base64.b64decode("{_packed_source()}")), "reader.py", "exec"), scope)
    scope["attach"](*json.loads({json.dumps([folder, request])!r}))
except BaseException:
    traceback.print_exc()
os._exit(0)
"""
    return f"exec({script!r})\n".encode()
