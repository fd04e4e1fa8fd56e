"""Formats encoded values as CQL literals, and splits and joins the members of collections, tuples and vectors."""

import re
from collections.abc import Sequence
from contextlib import suppress

from migrate.cql.quoting import quote_name, quote_text
from migrate.cql.scalars import BAD_VALUE, CODECS
from migrate.cql.types import CqlType
from migrate.cql.vint import pack_unsigned, unpack_unsigned

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

# Inside a vector, values of these types have no length prefix. Other fixed-size types, such as smallint and date, do
# have one.
_FIXED_SIZES = {
    "bigint": 8,
    "boolean": 1,
    "double": 8,
    "float": 4,
    "int": 4,
    "timestamp": 8,
    "timeuuid": 16,
    "uuid": 16,
}


def literal(value: bytes | None, type: CqlType) -> str:
    """A literal that Cassandra stores as exactly `value`: readable where it can be, and free of control characters.

    CQL has no way to write two things. A user type's missing last fields become nulls, which is the same value except
    in a partition key. A set or map whose elements are out of order is sorted. Bytes that are no value of a composite
    type are shown in hex, for the server to refuse.
    """
    if value is None:
        return "null"
    if type.name in CODECS:
        return _scalar_literal(value, type.name)
    if type.name != "custom":
        with suppress(ValueError):
            return _composite_literal(value, type)
    return f"0x{value.hex()}"


def _scalar_literal(value: bytes, name: str) -> str:
    codec = CODECS[name]
    with suppress(*BAD_VALUE):
        text = codec.show(value)
        if codec.read(text) == value and not _CONTROL_CHARACTER.search(text):
            return quote_text(text) if codec.quoted else text
    return f"blobAs{name.capitalize()}(0x{value.hex()})"


def _composite_literal(value: bytes, type: CqlType) -> str:
    items = [literal(member, inner) for member, inner in split_members(value, type)]
    if type.name == "map":
        items = [f"{key}: {item}" for key, item in zip(items[::2], items[1::2], strict=True)]
    if type.name == "udt":
        fields = zip(type.fields, items or ["null"], strict=False)
        items = [f"{quote_name(field)}: {item}" for field, item in fields]
    if type.name == "tuple":
        return f"({', '.join(items)})" if items else "0x"
    return f"[{', '.join(items)}]" if type.name in ("list", "vector") else f"{{{', '.join(items)}}}"


def split_members(value: bytes, type: CqlType) -> list[tuple[bytes | None, CqlType]]:
    """A composite value's elements or fields, each with its type. A map's keys and values alternate."""
    if type.name == "vector":
        return [(element, type.args[0]) for element in _split_vector(value, type)]
    if not type.is_collection:
        cells = split_cells(value)
        return list(zip(cells, type.args[: len(cells)], strict=True))
    cells, count = split_cells(value[4:]), int.from_bytes(value[:4])
    if len(cells) != count * len(type.args):
        raise ValueError("the collection is not of the size that it claims")
    return list(zip(cells, type.args * count, strict=True))


def join_members(members: Sequence[bytes | None], type: CqlType) -> bytes:
    """Encode elements or fields as one composite value. This is the reverse of `split_members`."""
    if (type.is_collection or type.name == "vector") and None in members:
        raise ValueError(f"{type} cannot hold a null")
    if type.name == "vector":
        if len(members) != type.dimension:
            raise ValueError("the value is not of the vector's size")
        sized = not fixed_size(type.args[0])
        return b"".join(pack_unsigned(len(each or b"")) * sized + (each or b"") for each in members)
    cells = b"".join(b"\xff" * 4 if each is None else len(each).to_bytes(4) + each for each in members)
    return (len(members) // len(type.args)).to_bytes(4) + cells if type.is_collection else cells


def split_cells(data: bytes) -> list[bytes | None]:
    cells: list[bytes | None] = []
    offset = 0
    while offset < len(data):
        size = int.from_bytes(data[offset : offset + 4], signed=True)
        cells.append(None if size < 0 else data[offset + 4 : offset + 4 + size])
        offset += 4 + max(size, 0)
    if offset > len(data):
        raise ValueError("the value ends in the middle of an element")
    return cells


def _split_vector(data: bytes, type: CqlType) -> list[bytes]:
    fixed = fixed_size(type.args[0])
    elements, offset = [], 0
    while offset < len(data):
        size, offset = (fixed, offset) if fixed else unpack_unsigned(data, offset)
        elements.append(data[offset : offset + size])
        offset += size
    if offset > len(data) or len(elements) != type.dimension:
        raise ValueError("the value is not of the vector's size")
    return elements


def fixed_size(type: CqlType) -> int:
    """The size of each value of this type inside a vector, or 0 where it varies."""
    return type.dimension * fixed_size(type.args[0]) if type.name == "vector" else _FIXED_SIZES.get(type.name, 0)
