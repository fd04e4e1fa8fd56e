"""Turns the keys of a Keyspaces stream's records, which are tagged text, back into the bytes that the table holds.

AWS does not say how it writes most types, so each form that has only one meaning is accepted. Nothing is guessed. Where
a record does not settle a key's bytes, more rows are reported than have changed, and never fewer.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from ipaddress import ip_address
from itertools import product
from typing import Any

from migrate.cql.scalars import BAD_VALUE, CODECS
from migrate.cql.schema import Column, Table
from migrate.cql.types import CqlType
from migrate.cql.values import join_members
from migrate.feeds.api import Slice, TableChanges
from migrate.wire import frames

Tagged = Mapping[str, Any]  # a KeyspacesCellValue, as boto3 gives it

_MOST_ENCODINGS = 64
_UNREADABLE = (*BAD_VALUE, LookupError, TypeError)
_TAGS = {"boolean": ("boolT",), "text": ("textT", "varcharT")}  # Any other type's tag is its name and a T.


def add_record(changes: TableChanges, table: Table, record: Mapping[str, Any]) -> bool:
    """Add the rows that a record may stand for. Return False if not even its partition can be told.

    AWS does not document the records of statics and of range deletes. So any record may mean that the partition's
    statics have changed, and one without a whole clustering key may mean any row of the partition.
    """
    if not (partitions := _packed(table.partition_key, record.get("partitionKeys") or {})):
        return False
    if table.statics:
        changes.statics.update(partitions)
    # Two encodings of a clustering key can be the same row, so only a read of the partition tells which is stored.
    if len(clusterings := _packed(table.clustering_key, record.get("clusteringKeys") or {})) == 1:
        changes.rows.update(partition + clusterings[0] for partition in partitions)
    else:
        changes.slices.update(map(Slice, partitions))
    return True


def _packed(columns: Sequence[Column], values: Mapping[str, Tagged]) -> list[bytes]:
    try:
        choices = _combinations([encodings(values[column.name], column.type) for column in columns])
    except _UNREADABLE:
        return []
    return [b"".join(map(frames.value, cells)) for cells in choices]


def encodings(value: Tagged, type: CqlType) -> list[bytes]:
    """Return each encoding that a value may have had. Only a tuple or user type that ends in nulls has several."""
    ((tag, content),) = value.items()
    if tag not in _TAGS.get(type.name, (f"{type.name}T",)):
        raise ValueError("the value is not of its column's type")
    if type.name in CODECS:
        return [b"" if content == "" else _READERS.get(type.name, CODECS[type.name].read)(content)]
    if type.name == "map":
        pairs = [pair for entry in content for pair in zip((entry["key"], entry["value"]), type.args, strict=True)]
    elif type.is_collection:
        pairs = [(cell["value"], type.args[0]) for cell in content]
    else:
        return _encodings_of_fields(content, type)
    return [join_members(members, type) for members in _combinations([encodings(*pair) for pair in pairs])]


def _encodings_of_fields(content: Any, type: CqlType) -> list[bytes]:
    """Nulls at the end of a tuple or user type may be stored or left out, and a record does not say which."""
    if type.name == "udt":
        if content.keys() - set(type.fields):
            raise ValueError("the type has gained a field")
        content = [content.get(name, {}) for name in type.fields]
    values = [cell.get("value") for cell in content] + [None] * (len(type.args) - len(content))
    fields = [encodings(value, of) if value else [None] for value, of in zip(values, type.args, strict=True)]
    fewest = max((at + 1 for at, value in enumerate(values) if value), default=0)
    lengths = range(fewest, len(values) + 1)
    return [join_members(members[:length], type) for members in _combinations(fields) for length in lengths]


def _combinations(choices: Sequence[Sequence[bytes | None]]) -> list[tuple[bytes | None, ...]]:
    if math.prod(map(len, choices)) > _MOST_ENCODINGS:
        raise ValueError("the value has too many encodings")
    return list(product(*choices))


def _date(text: str) -> bytes:
    """The API's reference has days since 1970, and AWS's sample code has the calendar date."""
    return (int(text) + 2**31).to_bytes(4) if re.fullmatch(r"-?\d+", text) else CODECS["date"].read(text)


def _number(name: str) -> Callable[[str], bytes]:
    def read(text: str) -> bytes:
        if math.isnan(float(text)):
            raise ValueError("NaN has millions of encodings")
        return CODECS[name].read(text)

    return read


_READERS: dict[str, Callable[[Any], bytes]] = {
    "blob": bytes,
    "boolean": lambda value: bytes([value]),
    "date": _date,
    "double": _number("double"),
    "float": _number("float"),
    "inet": lambda text: ip_address(text).packed,
    "time": lambda text: CODECS["time"].read(f"{text}:00" if text.count(":") == 1 else text),
}
