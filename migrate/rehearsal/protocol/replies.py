"""Builds the results and errors that the proxy sends to its clients."""

from collections.abc import Sequence
from typing import NamedTuple

from migrate.cql.types import CqlType
from migrate.keyspaces.rules.request_checks import Violation
from migrate.wire import frames, messages
from migrate.wire.frames import Consistency, Frame, Opcode
from migrate.wire.messages import ErrorCode, ResultKind, Rows

_ONE_TABLE, _MORE_PAGES, _NO_METADATA = 0x01, 0x02, 0x04
_TIMED_OUT = "Operation timed out - received only 0 responses."
_TYPE_CODES = {
    "bigint": 0x02,
    "blob": 0x03,
    "boolean": 0x04,
    "double": 0x07,
    "int": 0x09,
    "timestamp": 0x0B,
    "uuid": 0x0C,
    "text": 0x0D,
    "timeuuid": 0x0F,
    "inet": 0x10,
    "list": 0x20,
    "map": 0x21,
    "set": 0x22,
}


class ClientReply(NamedTuple):
    opcode: int
    body: bytes


class ColumnSpecs(NamedTuple):
    """Describes the columns of a result, or the bind markers of a prepared statement."""

    keyspace: str
    table: str
    types: Sequence[tuple[str, CqlType]]

    def encode(self) -> bytes:
        specs = (frames.string(name) + _type(type) for name, type in self.types)
        return frames.string(self.keyspace) + frames.string(self.table) + b"".join(specs)


class PageLayout(NamedTuple):
    """The column metadata of a page from the backend, kept so that other rows can be sent under it."""

    flags: int
    width: int
    columns: bytes

    @classmethod
    def of(cls, frame: Frame, page: Rows) -> "PageLayout":
        reader = messages.open_reply(frame)
        _kind, flags, width = reader.integer(), reader.integer(), reader.integer()
        if flags & _MORE_PAGES:
            reader.value()
        return cls(flags & ~_MORE_PAGES, width, frame.body[reader.at : len(frame.body) - len(page.payload) - 4])

    def page(self, count: int, cells: bytes, paging_state: bytes | None) -> ClientReply:
        """Builds a result with this metadata from `count` rows of encoded cells."""
        flags, state = (self.flags | _MORE_PAGES, frames.value(paging_state)) if paging_state else (self.flags, b"")
        head = frames.integer(flags) + frames.integer(self.width) + state
        return result(ResultKind.ROWS, head, self.columns, frames.integer(count), cells)


class RefusalError(Exception):
    """The service would answer the request with this error. The message never holds a cell's value.

    `rule` is the id of the rule under which `assess` and `audit` report the same problem, if there is one.
    """

    def __init__(
        self, message: str, fix: str, rule: str | None = None, code: int = ErrorCode.INVALID, details: bytes = b""
    ) -> None:
        super().__init__(message)
        self.fix, self.rule, self.code = fix, rule, code
        self.reply = error(code, message, details)


def refuse_if(violation: Violation | None) -> None:
    """Raises the refusal for what one of the `request_checks` found, if it found anything."""
    if violation:
        raise RefusalError(*violation)


def error(code: int, message: str, details: bytes = b"") -> ClientReply:
    return ClientReply(Opcode.ERROR, frames.integer(code) + frames.string(message[:2000]) + details)


def protocol_error(reason: object) -> ClientReply:
    return error(ErrorCode.PROTOCOL_ERROR, str(reason))


def unchanged(frame: Frame) -> ClientReply:
    """Returns the backend's reply as it is, except that any warnings are removed."""
    return ClientReply(frame.opcode, frame.body[messages.open_reply(frame).at :])


def unprepared(id: bytes) -> ClientReply:
    return error(ErrorCode.UNPREPARED, f"Prepared query with ID {id.hex()} not found", frames.short_bytes(id))


def result(kind: ResultKind, *parts: bytes) -> ClientReply:
    return ClientReply(Opcode.RESULT, frames.integer(kind) + b"".join(parts))


def rows(columns: ColumnSpecs, cells: Sequence[Sequence[bytes | None]], skip_metadata: bool = False) -> ClientReply:
    values = (frames.value(cell) for row in cells for cell in row)
    return result(ResultKind.ROWS, _metadata(columns, skip_metadata), frames.integer(len(cells)), *values)


def prepared(id: bytes, markers: ColumnSpecs, selected: ColumnSpecs, version: int) -> ClientReply:
    counts = frames.integer(_ONE_TABLE) + frames.integer(len(markers.types))
    if version >= 4:
        counts += frames.integer(0)  # no marker is named as the routing key
    return result(ResultKind.PREPARED, frames.short_bytes(id), counts, markers.encode(), _metadata(selected, False))


def _metadata(columns: ColumnSpecs, skip: bool) -> bytes:
    head = frames.integer(_NO_METADATA if skip else _ONE_TABLE) + frames.integer(len(columns.types))
    return head if skip else head + columns.encode()


def _type(type: CqlType) -> bytes:
    return frames.short(_TYPE_CODES[type.name]) + b"".join(map(_type, type.args))


_NONE_OF_TWO = frames.short(Consistency.LOCAL_QUORUM) + frames.integer(0) + frames.integer(2)

READY = ClientReply(Opcode.READY, b"")
VOID = result(ResultKind.VOID)
WRITE_TIMEOUT = error(ErrorCode.WRITE_TIMEOUT, _TIMED_OUT, _NONE_OF_TWO + frames.string("SIMPLE"))
READ_TIMEOUT = error(ErrorCode.READ_TIMEOUT, _TIMED_OUT, _NONE_OF_TWO + b"\0")
SERVER_ERROR = error(ErrorCode.SERVER_ERROR, "Internal Server Error")
REHEARSAL_OPTION = "KEYSPACES_MIGRATE_REHEARSAL"  # tells `replay` that it may write; drivers ignore it
SUPPORTED = ClientReply(
    Opcode.SUPPORTED,
    frames.counted(
        frames.string(name) + frames.counted(map(frames.string, choices))
        for name, choices in {"CQL_VERSION": ["3.4.4"], "COMPRESSION": [], REHEARSAL_OPTION: []}.items()
    ),
)
