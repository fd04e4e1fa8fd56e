"""Encodes the bodies of the requests that we send, and parses the bodies of the replies."""

import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from math import inf

from migrate.cql.cells import Cells
from migrate.errors import IncompleteError
from migrate.wire import frames
from migrate.wire.frames import BodyReader, Consistency, Frame, MalformedError, Opcode

VALUES, SKIP_METADATA, PAGE_SIZE, PAGING_STATE, NOW_IN_SECONDS = 0x01, 0x02, 0x04, 0x08, 0x100
_GLOBAL_TABLE, _MORE_PAGES, _NO_METADATA, _METADATA_CHANGED = 0x01, 0x02, 0x04, 0x08
_DEEPEST_TYPE = 200
_LAST_PAGE = struct.Struct(">iiii")  # without metadata: the kind of result, flags, columns and rows

# The most rows that we ask for in one page. The engine's largest grant, and the write units that a worker may have in
# flight, are derived from it.
MAX_PAGE_ROWS = 5_000
# A guardrail refuses a large page with the same code as a wrong statement. This one is right on every server, so
# asking it for such a page tells the two apart.
PAGE_SIZE_PROBE = "SELECT key FROM system.local"


def halved_page_sizes(rows: int) -> list[int]:
    """Return the sizes to try with PAGE_SIZE_PROBE, from `rows` down to one."""
    return [rows >> shift for shift in range(rows.bit_length())]


class ErrorCode(IntEnum):
    CONNECTION_LOST = -1  # not in the protocol: no reply came, so the request may or may not have been applied
    SERVER_ERROR = 0x0000
    PROTOCOL_ERROR = 0x000A
    BAD_CREDENTIALS = 0x0100
    UNAVAILABLE = 0x1000
    OVERLOADED = 0x1001
    BOOTSTRAPPING = 0x1002
    WRITE_TIMEOUT = 0x1100
    READ_TIMEOUT = 0x1200
    READ_FAILURE = 0x1300
    WRITE_FAILURE = 0x1500
    CDC_WRITE_FAILURE = 0x1600
    SYNTAX_ERROR = 0x2000
    UNAUTHORIZED = 0x2100
    INVALID = 0x2200
    CONFIG_ERROR = 0x2300
    ALREADY_EXISTS = 0x2400
    UNPREPARED = 0x2500


class ResultKind(IntEnum):
    VOID = 1
    ROWS = 2
    SET_KEYSPACE = 3
    PREPARED = 4
    SCHEMA_CHANGE = 5


class RequestError(Exception):
    """A request failed. Retry logic reads `code`, never the text."""

    alive: int | None = None  # for UNAVAILABLE, how many replicas the coordinator believes to be up
    overdue = False  # for CONNECTION_LOST, whether we gave up on a read that the server had taken

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class BrokenPageError(MalformedError, IncompleteError):
    """A page of rows is malformed. This is found only when its cells are read, which is too late for a retry."""

    def __str__(self) -> str:
        return f"A server sent rows that cannot be read ({self.args[0]}). Check any proxy on the way, and run again."


class PageTooLargeError(Exception):
    """A reply was larger than the request's `most_bytes`, and was dropped unread."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size


@dataclass(frozen=True)
class Prepared:
    """The ids that a server has given to a prepared statement."""

    id: bytes
    metadata_id: bytes | None  # from protocol v5 on


@dataclass(slots=True)
class Rows:
    """One page of a result. Only a missing `paging_state` means that it is the last: a page may be empty."""

    payload: memoryview
    count: int
    width: int
    paging_state: bytes | None
    metadata_changed: bool = False  # if so, the statement must be prepared again to get a new metadata id

    def cells(self) -> Cells:
        try:
            return Cells.unpack(self.payload, self.count, self.width)
        except ValueError as error:
            raise BrokenPageError(str(error)) from error

    def values(self) -> list[tuple[bytes | None, ...]]:
        """Return the rows as tuples. This suits small results: it is slower than `cells`, but loads no kernel."""
        reader = BodyReader(bytes(self.payload))
        try:
            return [tuple(reader.value() for _ in range(self.width)) for _ in range(self.count)]
        except MalformedError as error:
            raise BrokenPageError(str(error)) from error


@dataclass(frozen=True)
class ReadRequest:
    """The options of one SELECT. `as_of` is the Unix time that the server should take as now, and needs protocol v5."""

    values: Sequence[bytes | None] = ()
    page_size: int = MAX_PAGE_ROWS
    paging_state: bytes | None = None
    consistency: Consistency = Consistency.LOCAL_QUORUM
    as_of: int | None = None
    most_bytes: float = inf  # a larger page is dropped, and raises PageTooLargeError


_RESULT, _ROWS = int(Opcode.RESULT), int(ResultKind.ROWS)  # plain numbers are many times faster


def prepare_body(cql: str, version: int) -> bytes:
    return frames.long_string(cql) + (frames.integer(0) if version >= 5 else b"")


def execute_body(prepared: Prepared, read: ReadRequest, version: int) -> bytes:
    flags = VALUES | SKIP_METADATA | PAGE_SIZE
    options = [frames.counted(map(frames.value, read.values)), frames.integer(read.page_size)]
    if read.paging_state is not None:
        flags |= PAGING_STATE
        options.append(frames.value(read.paging_state))
    if read.as_of is not None:
        flags |= NOW_IN_SECONDS
        options.append(read.as_of.to_bytes(4))
    ids = [frames.short_bytes(id) for id in (prepared.id, prepared.metadata_id) if id is not None]
    return b"".join([*ids, frames.short(read.consistency), flags.to_bytes(4 if version >= 5 else 1), *options])


def open_reply(frame: Frame) -> BodyReader:
    """Return a reader at the start of the message, past any trace id, warnings and custom payload.

    If the reply is an error, this raises it as a RequestError.
    """
    reader = BodyReader(frame.body)
    if frame.flags & frames.TRACED:
        reader.take(16)
    if frame.flags & frames.WARNED:
        reader.strings()
    if frame.flags & frames.CUSTOM_PAYLOAD:
        for _ in range(reader.short()):
            reader.string()
            reader.value()
    if frame.opcode == Opcode.ERROR:
        error = RequestError(reader.integer(), reader.string())
        if error.code == ErrorCode.UNAVAILABLE:
            with suppress(MalformedError):  # the code alone is enough for a retry
                _level, _required, error.alive = reader.short(), reader.integer(), reader.integer()
        raise error
    return reader


def parse_error(frame: Frame) -> RequestError:
    """Return the error in a reply. One that cannot be read counts as a lost connection, since its outcome is
    unknown."""
    try:
        open_reply(frame)
    except RequestError as error:
        return error.with_traceback(None)
    except MalformedError as error:
        return RequestError(ErrorCode.CONNECTION_LOST, str(error))
    return RequestError(ErrorCode.CONNECTION_LOST, f"expected a result or an error, and got opcode {frame.opcode}")


def parse_prepared(frame: Frame) -> Prepared:
    reader = _open_result(frame, ResultKind.PREPARED)
    return Prepared(reader.short_bytes(), reader.short_bytes() if frame.version & ~frames.RESPONSE >= 5 else None)


def parse_marker_types(frame: Frame) -> list[int]:
    """Return the protocol's code for the type of each bind marker of a prepared statement, from protocol v4."""
    reader = _open_result(frame, ResultKind.PREPARED)
    reader.short_bytes()
    flags, count = reader.integer(), reader.integer()
    reader.take(2 * reader.integer())  # the markers that make the partition key
    return _column_types(reader, count, bool(flags & _GLOBAL_TABLE))


def lone_rows(replies: Mapping[int, Frame | RequestError], width: int) -> dict[int, bytes]:
    """Return the payloads of those replies that are plainly one whole row, or are empty if there is no row.

    Nearly every read by key has such a reply, so it is worth a shorter way than `parse_rows`.
    """
    size, each_flags = _LAST_PAGE.size, (_NO_METADATA, _NO_METADATA | _GLOBAL_TABLE)
    none, one = (tuple(_LAST_PAGE.pack(_ROWS, flags, width, count) for flags in each_flags) for count in (0, 1))
    return {
        at: body[size:]
        for at, reply in replies.items()
        if isinstance(reply, Frame) and not reply.flags and reply.opcode == _RESULT
        if ((body := reply.body).startswith(one) and len(body) > size) or body in none
    }


def parse_rows(frame: Frame) -> Rows:
    reader = _open_result(frame, ResultKind.ROWS)
    flags, width = reader.integer(), reader.integer()
    if width < 1:
        raise MalformedError("a result has no columns")
    paging_state = reader.value() if flags & _MORE_PAGES else None
    if flags & _MORE_PAGES and not paging_state:  # it would pass for the last page, or lead back to the first
        raise MalformedError("a page has more after it, and no paging state")
    if flags & _METADATA_CHANGED:
        reader.short_bytes()
    if not flags & _NO_METADATA:
        _column_types(reader, width, bool(flags & _GLOBAL_TABLE))
    count = reader.integer()
    if count < 0:
        raise MalformedError("a page has a negative number of rows")
    return Rows(memoryview(frame.body)[reader.at :], count, width, paging_state, bool(flags & _METADATA_CHANGED))


def _open_result(frame: Frame, kind: ResultKind) -> BodyReader:
    reader = open_reply(frame)
    if frame.opcode != Opcode.RESULT or reader.integer() != kind:
        raise MalformedError(f"expected a result of the kind {kind.name}")
    return reader


def _column_types(reader: BodyReader, count: int, one_table: bool) -> list[int]:
    """Read past the description of some columns, and return the code of each one's outermost type."""
    codes = []
    for index in range(count):
        for _ in range(1 if one_table and index else 3):  # keyspace, table, column
            reader.short_bytes()
        codes.append(_skip_type(reader))
    return codes


def _skip_type(reader: BodyReader, depth: int = 0) -> int:
    if depth > _DEEPEST_TYPE:
        raise MalformedError(f"a type nests more than {_DEEPEST_TYPE} deep")
    match code := reader.short():
        case 0x00:  # custom
            reader.short_bytes()
        case 0x20 | 0x21 | 0x22:  # list, map, set
            for _ in range(2 if code == 0x21 else 1):
                _skip_type(reader, depth + 1)
        case 0x30:  # user type
            reader.short_bytes()
            reader.short_bytes()
            for _ in range(reader.short()):
                reader.short_bytes()
                _skip_type(reader, depth + 1)
        case 0x31:  # tuple
            for _ in range(reader.short()):
                _skip_type(reader, depth + 1)
    return code
