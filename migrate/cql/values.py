"""Stored values, written as the literals that CQL reads."""

import re
from contextlib import suppress

from migrate.cql.quoting import quote_name, quote_text
from migrate.cql.scalars import BAD_VALUE, CODECS
from migrate.cql.types import CqlType
from migrate.cql.vint import unpack_unsigned

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

# Inside a vector, these go without a length. The other types of one size, such as smallint and date, do carry one.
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
    if type.name == "vector":
        return f"[{', '.join(literal(element, type.args[0]) for element in _split_vector(value, type))}]"
    if type.is_collection:
        cells, count = _split_cells(value[4:]), int.from_bytes(value[:4])
        if len(cells) != count * len(type.args):
            raise ValueError("the collection is not of the size that it claims")
        items = list(map(literal, cells, type.args * count))
        if type.name == "map":
            items = [f"{key}: {item}" for key, item in zip(items[::2], items[1::2], strict=True)]
        return f"[{', '.join(items)}]" if type.name == "list" else f"{{{', '.join(items)}}}"
    cells = _split_cells(value)
    items = [literal(*pair) for pair in zip(cells, type.args[: len(cells)], strict=True)]
    if type.name == "tuple":
        return f"({', '.join(items)})" if items else "0x"
    fields = zip(type.fields, items or ["null"], strict=False)
    return f"{{{', '.join(f'{quote_name(field)}: {item}' for field, item in fields)}}}"


def _split_cells(data: bytes) -> list[bytes | None]:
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
    fixed = _fixed_size(type.args[0])
    elements, offset = [], 0
    while offset < len(data):
        size, offset = (fixed, offset) if fixed else unpack_unsigned(data, offset)
        elements.append(data[offset : offset + size])
        offset += size
    if offset > len(data) or len(elements) != type.dimension:
        raise ValueError("the value is not of the vector's size")
    return elements


def _fixed_size(type: CqlType) -> int:
    """The size of each value of this type inside a vector, or 0 where it varies."""
    return type.dimension * _fixed_size(type.args[0]) if type.name == "vector" else _FIXED_SIZES.get(type.name, 0)
