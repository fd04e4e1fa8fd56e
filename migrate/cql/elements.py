"""One multi-cell value taken apart into the cells that expire separately."""

from migrate.cql.cells import Cells
from migrate.cql.types import CqlType

Element = tuple[int, bytes]  # a user type's field number and value, or 0 and a collection's entry as it is encoded


def elements_of(value: bytes | None, type: CqlType) -> list[Element]:
    members, _ = Cells.of([value]).members(type)
    if type.is_collection:
        return [(0, entry or b"") for entry in members.pack().tolist()]
    return [(number, field) for number, field in enumerate(members.row(0)) if field is not None]


def collection_of(elements: list[Element]) -> bytes:
    return len(elements).to_bytes(4) + b"".join(entry for _, entry in elements)
