"""The frames of the native protocol, and the notations such as [short] and [string] that their bodies are made of.

The functions at the end encode those notations, and `BodyReader` decodes them. The caller owns the socket.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct(">BBhBI")  # version, flags, stream, opcode, length of the body
RESPONSE = 0x80  # this bit of the version byte is set in frames from a server
MAX_BODY_BYTES = 256 * 1024 * 1024  # the protocol's own limit

COMPRESSED, TRACED, CUSTOM_PAYLOAD, WARNED = 0x01, 0x02, 0x04, 0x08


class Opcode(IntEnum):
    ERROR = 0x00
    STARTUP = 0x01
    READY = 0x02
    AUTHENTICATE = 0x03
    OPTIONS = 0x05
    SUPPORTED = 0x06
    QUERY = 0x07
    RESULT = 0x08
    PREPARE = 0x09
    EXECUTE = 0x0A
    REGISTER = 0x0B
    EVENT = 0x0C
    BATCH = 0x0D
    AUTH_CHALLENGE = 0x0E
    AUTH_RESPONSE = 0x0F
    AUTH_SUCCESS = 0x10


class Consistency(IntEnum):
    ANY = 0
    ONE = 1
    TWO = 2
    THREE = 3
    QUORUM = 4
    ALL = 5
    LOCAL_QUORUM = 6
    EACH_QUORUM = 7
    SERIAL = 8
    LOCAL_SERIAL = 9
    LOCAL_ONE = 10


class MalformedError(ValueError):
    """The other side broke the protocol. Its connection cannot be used again."""


class Frame(NamedTuple):
    version: int
    flags: int
    stream: int
    opcode: int
    body: bytes

    def encode(self) -> bytes:
        return HEADER.pack(self.version, self.flags, self.stream, self.opcode, len(self.body)) + self.body


class FrameSplitter:
    """Splits a stream of bytes into frames, wherever the pieces in which it arrives begin and end.

    `unwanted` is given the stream and length of a frame that has only begun to arrive. If it returns True, that frame
    is dropped without being held in memory.
    """

    def __init__(
        self, max_body_bytes: int = MAX_BODY_BYTES, unwanted: Callable[[int, int], bool] = lambda *_: False
    ) -> None:
        self._unwanted = unwanted
        self._skipping = 0
        self._max_body_bytes = max_body_bytes
        self._pieces: list[bytes] = []
        self._missing = 0

    def feed(self, data: bytes) -> Iterator[tuple[int, int, int, int, bytes]]:
        """Yield the fields of each whole `Frame`, as a plain tuple because that is three times as cheap."""
        if self._skipping:
            data, self._skipping = data[self._skipping :], max(self._skipping - len(data), 0)
        self._pieces.append(data)
        self._missing -= len(data)
        if self._missing > 0:
            return
        if len(self._pieces) > 1 and len(first := self._pieces[0]) >= HEADER.size:
            # The frame that was begun is complete. A page is large, so its body is put together with a single copy.
            cut = len(data) + self._missing
            body = b"".join([first[HEADER.size :], *self._pieces[1:-1], data[:cut]])
            self._pieces, self._missing = [data[cut:]], 0
            version, flags, stream, opcode, _ = HEADER.unpack_from(first)
            yield version, flags, stream, opcode, body
        data = b"".join(self._pieces)
        at, size, unpack = 0, len(data), HEADER.unpack_from
        while (end := at + 9) <= size:
            version, flags, stream, opcode, length = unpack(data, at)
            end += length
            if end > size and self._unwanted(stream, length):
                self._skipping, at, end = end - size, size, size
                break
            if length > self._max_body_bytes:
                raise MalformedError(f"a frame of {length:,} bytes is past the limit of {self._max_body_bytes:,}")
            if end > size:
                break
            yield version, flags, stream, opcode, data[at + 9 : end]
            at = end
        self._pieces = [data[at:]] if at < size else []
        self._missing = end - size


class BodyReader:
    """Reads the protocol's notations from a frame's body."""

    def __init__(self, body: bytes, at: int = 0) -> None:
        self.body = body
        self.at = at

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.body) - self.at:
            raise MalformedError("a frame ends too early")
        self.at += count
        return self.body[self.at - count : self.at]

    def byte(self) -> int:
        return self.take(1)[0]

    def short(self) -> int:
        return int.from_bytes(self.take(2))

    def integer(self) -> int:
        return int.from_bytes(self.take(4), signed=True)

    def short_bytes(self) -> bytes:
        return self.take(self.short())

    def value(self) -> bytes | None:
        length = self.integer()
        return None if length < 0 else self.take(length)

    def string(self) -> str:
        return self.short_bytes().decode(errors="replace")

    def long_string(self) -> str:
        return self.take(self.integer()).decode(errors="replace")

    def strings(self) -> list[str]:
        return [self.string() for _ in range(self.short())]


def short(number: int) -> bytes:
    return number.to_bytes(2)


def integer(number: int) -> bytes:
    return number.to_bytes(4, signed=True)


def short_bytes(data: bytes) -> bytes:
    return short(len(data)) + data


def value(data: bytes | None) -> bytes:
    return integer(-1) if data is None else integer(len(data)) + data


def string(text: str) -> bytes:
    return short_bytes(text.encode())


def long_string(text: str) -> bytes:
    return value(text.encode())


def counted(items: Iterable[bytes]) -> bytes:
    """Encode a list: its length in two bytes, and then the items."""
    items = list(items)
    return short(len(items)) + b"".join(items)


def string_map(entries: Mapping[str, str]) -> bytes:
    return counted(string(key) + string(text) for key, text in entries.items())
