"""Chooses values of a clustering column at which to cut a partition, without knowing which values it holds.

Each type is given a row of digits that sorts as Cassandra sorts the type. A cut tries every digit at the first place
where the two bounds leave room, so each cut settles about one byte or character.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from migrate.cql.types import CqlType
from migrate.cql.values import join_members, split_members

Digits = tuple[int, ...]

MOST_DIGITS = 256  # values that agree on this many bytes or characters cannot be told apart
_MOST_POINTS = 256
_ASCII, _FIRST_SURROGATE, _SURROGATES, _CODE_POINTS = 0x80, 0xD800, 0x800, 0x110000


@dataclass(frozen=True)
class _Order:
    """Where `digits(a) < digits(b)`, a sorts before b. `value` gives a valid value at or near any digits."""

    digits: Callable[[bytes], Sequence[int]]
    value: Callable[[Digits], bytes]
    base: int = 256

    def of(self, value: bytes) -> Digits:
        return tuple(self.digits(value)) if value else ()  # an empty value of any type sorts first


def split_points(type: CqlType, low: bytes | None, high: bytes | None) -> list[bytes]:
    """Return ascending values that lie strictly between the bounds. There are none if the type leaves no room."""
    if (order := _order(type)) is None:
        return []
    least = order.value(())
    start, end = order.of(low or least), None if high is None else order.of(high)
    for place in range(min(len(start) + 1, MOST_DIGITS)):
        first = start[place] + 1 if place < len(start) else 0
        bounded = end is not None and end[:place] == start[:place]
        stop = order.base if end is None or not bounded else end[place] + 1 if place < len(end) else 0
        values = (order.value((*start[:place], digit)) for digit in _some(range(first, stop)))
        by_digits = {order.of(value): value for value in values}
        if inside := sorted(digits for digits in by_digits if start < digits and (end is None or digits < end)):
            return [by_digits[digits] for digits in inside]
    return [least] if not low and (low is None or start) and (end is None or start < end) else []


def _some(digits: range) -> range:
    """Thin out the characters of Unicode. Most keys are ASCII, so that comes first and the rest stays in one piece."""
    if len(digits) <= _MOST_POINTS:
        return digits
    return range(digits.start, _ASCII + 1) if digits.start <= _ASCII else digits[:: len(digits) // _MOST_POINTS + 1]


def _padded(digits: Sequence[int], size: int) -> bytes:
    return bytes(digits[:size]).ljust(size, b"\0")


def _flip_sign(value: bytes) -> bytes:
    return bytes([value[0] ^ 0x80]) + value[1:]


def _signed(size: int) -> _Order:
    return _Order(_flip_sign, lambda digits: _flip_sign(_padded(digits, size)))


def _unsigned(size: int) -> _Order:
    return _Order(bytes, lambda digits: _padded(digits, size))


def _floating(layout: str) -> _Order:
    """The bits of a negative number count downwards. Every NaN is the same value, and the largest."""

    def digits(value: bytes) -> bytes:
        value = struct.pack(layout, math.nan) if math.isnan(struct.unpack(layout, value)[0]) else value
        return bytes(byte ^ 0xFF for byte in value) if value[0] & 0x80 else _flip_sign(value)

    def value(digits: Digits) -> bytes:
        bits = _padded(digits, struct.calcsize(layout))
        if bits[0] & 0x80:
            return _flip_sign(bits)
        bits = bytes(byte ^ 0xFF for byte in bits)
        return struct.pack(layout, -math.inf) if math.isnan(struct.unpack(layout, bits)[0]) else bits

    return _Order(digits, value)


_DOUBLE = _floating(">d")


def _by_nearest_double(decode: Callable[[bytes], Decimal], encode: Callable[[Decimal], bytes]) -> _Order:
    """For numbers of any size. Those that differ only after about 16 digits cannot be told apart."""

    def value(digits: Digits) -> bytes:
        (number,) = struct.unpack(">d", _DOUBLE.value(digits))
        return encode(Decimal(repr(1e308 if math.isnan(number) else min(max(number, -1e308), 1e308))))

    return _Order(lambda value: _DOUBLE.digits(struct.pack(">d", float(decode(value)) + 0.0)), value)


def _varint(number: int) -> bytes:
    return number.to_bytes(number.bit_length() // 8 + 1, signed=True)


def _decode_decimal(value: bytes) -> Decimal:
    sign, digits, _ = Decimal(int.from_bytes(value[4:], signed=True)).as_tuple()
    return Decimal((sign, digits, -int.from_bytes(value[:4], signed=True)))


def _encode_decimal(number: Decimal) -> bytes:
    scale = -int(number.as_tuple().exponent)
    return scale.to_bytes(4, signed=True) + _varint(int(number.scaleb(scale)))


def _text_digits(value: bytes) -> list[int]:
    points = map(ord, value.decode(errors="surrogatepass"))
    return [point - _SURROGATES * (point >= _FIRST_SURROGATE + _SURROGATES) for point in points]


def _text_value(digits: Digits) -> bytes:
    return "".join(chr(digit + _SURROGATES * (digit >= _FIRST_SURROGATE)) for digit in digits).encode()


def _uuid_digits(value: bytes) -> bytes:
    """UUIDs sort by version, then by time if that is 1 and else by their first half, and then by their second."""
    half = value[:8].hex()
    return (
        bytes.fromhex(half[12:] + half[8:12] + half[:8] if half[12] == "1" else half[12] + half[:12] + half[13:])
        + value[8:]
    )


def _uuid_value(digits: Sequence[int]) -> bytes:
    value = _padded(digits, 16)
    half = value[:8].hex()
    return (
        bytes.fromhex(half[8:] + half[4:8] + half[:4] if half[0] == "1" else half[1:13] + half[0] + half[13:])
        + value[8:]
    )


def _signed_tail(value: bytes) -> bytes:
    """A timeuuid's second half is compared as signed bytes."""
    return value[:8] + bytes(byte ^ 0x80 for byte in value[8:])


def _timeuuid_value(digits: Digits) -> bytes:
    return _signed_tail(_uuid_value(min(max(digits, (0x10,)), (0x1F, *[0xFF] * 15))))


_SCALARS = {
    "ascii": _Order(bytes, bytes, _ASCII),
    "bigint": _signed(8),
    "blob": _Order(bytes, bytes),
    "boolean": _Order(lambda value: [any(value)], lambda digits: bytes([any(digits)]), 2),
    "date": _unsigned(4),
    "decimal": _by_nearest_double(_decode_decimal, _encode_decimal),
    "double": _DOUBLE,
    "float": _floating(">f"),
    "inet": _Order(bytes, lambda digits: _padded(digits, 4 if len(digits) <= 4 else 16)),
    "int": _signed(4),
    "smallint": _signed(2),
    "text": _Order(_text_digits, _text_value, _CODE_POINTS - _SURROGATES),
    "time": _unsigned(8),
    "timestamp": _signed(8),
    "timeuuid": _Order(lambda value: _signed_tail(_uuid_digits(value)), _timeuuid_value),
    "tinyint": _signed(1),
    "uuid": _Order(_uuid_digits, _uuid_value),
    "varint": _by_nearest_double(
        lambda value: Decimal(int.from_bytes(value, signed=True)), lambda number: _varint(int(number))
    ),
}


def _order(type: CqlType) -> _Order | None:
    """A tuple, user type, list or set is cut by its first member."""
    if type.name not in ("tuple", "udt", "list", "set") or not type.args:
        return _SCALARS.get(type.name)
    if (first := _order(type.args[0])) is None:
        return None

    def digits(value: bytes) -> Digits:
        return first.of(next((member or b"" for member, _ in split_members(value, type)), b""))

    return _Order(digits, lambda digits: join_members([first.value(digits)], type), first.base)
