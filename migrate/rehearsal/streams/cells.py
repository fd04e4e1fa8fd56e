"""Writes a key's cells as the tagged values of the streams API."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from migrate.cql.scalars import CODECS, signed_integer
from migrate.cql.schema import Column
from migrate.cql.types import CqlType
from migrate.cql.values import split_members

# These types do not go as their text in CQL.
_FORMS: dict[str, Callable[[bytes], object]] = {
    "date": lambda value: str(int.from_bytes(value) - 2**31),
    "decimal": lambda value: str(Decimal(f"{signed_integer(value[4:])}E{-signed_integer(value[:4])}")),
    "time": CODECS["bigint"].show,
    "timestamp": CODECS["bigint"].show,
}


def key_map(columns: Sequence[Column], cells: Sequence[bytes]) -> dict[str, Any]:
    """Returns a KeyspacesKeysMap for as many of the columns as there are cells."""
    return {column.name: tagged(cell, column.type) for column, cell in zip(columns, cells, strict=False)}


def tagged(value: bytes, type: CqlType) -> dict[str, Any]:
    """Returns a KeyspacesCellValue."""
    if type.name == "blob":
        return {"blobT": b64encode(value).decode()}
    if type.name == "boolean":
        return {"boolT": any(value)}
    if type.name in CODECS:
        return {f"{type.name}T": _FORMS.get(type.name, CODECS[type.name].show)(value) if value else ""}
    members = [{} if member is None else {"value": tagged(member, of)} for member, of in split_members(value, type)]
    if type.name == "map":
        pairs = zip(members[::2], members[1::2], strict=True)
        return {"mapT": [{"key": key["value"], **item} for key, item in pairs]}
    if type.name == "udt":
        return {"udtT": {name: member for name, member in zip(type.fields, members, strict=False) if member}}
    return {f"{type.name}T": members}
