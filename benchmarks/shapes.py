"""The tables that the benchmarks copy."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from uuid import UUID

from migrate.rehearsal.local.bulk import Row


@dataclass(frozen=True)
class Shape:
    columns: dict[str, str]
    primary_key: str
    row: Callable[[Random], Row]  # encoded values, with a key that no other row has


def _plain_row(rng: Random) -> Row:
    return (
        UUID(int=rng.getrandbits(128), version=4).bytes,
        rng.randrange(1_600_000_000_000, 1_700_000_000_000).to_bytes(8),
        rng.getrandbits(40).to_bytes(8),
        struct.pack(">d", rng.random() * 1000),
        rng.randbytes(20).hex().encode(),
        rng.randbytes(60).hex().encode(),
    )


SHAPES = {
    "plain": Shape(  # 200 bytes a row
        {"id": "uuid", "created": "timestamp", "amount": "bigint", "score": "double", "title": "text", "body": "text"},
        "id",
        _plain_row,
    ),
}
