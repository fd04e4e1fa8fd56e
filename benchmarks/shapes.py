"""The tables that the benchmarks copy, and their rows as encoded cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from migrate.cql.kernels import Ints
from migrate.wire import frames

Column = list[bytes]
Row = tuple[bytes, ...]

_CHUNK_ROWS = 5_000
_LETTERS = np.frombuffer(b"abcdefghijklmnopqrstuvwxyz", np.uint8)


@dataclass(frozen=True, eq=False)
class Shape:
    title: str
    columns: dict[str, str]  # the key first
    generate: Callable[[Generator, Ints], list[Column]]  # given the rows' numbers
    keys: int = 1  # the first is the partition key
    batch_rows: int = 30  # for the peers: what stays under Cassandra's limit of 50 KB
    table_rows: int | None = None  # where the rows are spread over many tables
    types: tuple[str, ...] = ()
    # The TTLs in days that rows get in rotation: one for most of a row's cells, and one for its last cell. 0 means no
    # TTL.
    lives: tuple[tuple[int, int], ...] = ()

    @property
    def key_names(self) -> list[str]:
        return list(self.columns)[: self.keys]

    @property
    def value_names(self) -> list[str]:
        return list(self.columns)[self.keys :]

    def chunks(self, table: int, rows: int) -> Iterator[list[Row]]:
        """Generate a table's rows in chunks. Every call gives the same rows."""
        rng = np.random.default_rng(table)
        for first in range(0, rows, _CHUNK_ROWS):
            yield list(zip(*self.generate(rng, np.arange(first, min(first + _CHUNK_ROWS, rows))), strict=True))


def _fixed(values: np.ndarray, type: str) -> Column:
    values = np.ascontiguousarray(values, type).reshape(len(values), -1)
    return values.view(f"V{values[0].nbytes}").ravel().tolist()


def _uuids(rng: Generator, count: int) -> Column:
    octets = rng.integers(0, 256, (count, 16), np.uint8)
    octets[:, 6], octets[:, 8] = octets[:, 6] & 15 | 64, octets[:, 8] & 63 | 128
    return _fixed(octets, "u1")


def _timestamps(rng: Generator, count: int) -> Column:
    return _fixed(rng.integers(1_600_000_000_000, 1_700_000_000_000, count), ">i8")


def _texts(rng: Generator, count: int, length: int) -> Column:
    return _fixed(_LETTERS[rng.integers(0, len(_LETTERS), (count, length), np.uint8)], "u1")


def _plain(body_bytes: int) -> Callable[[Generator, Ints], list[Column]]:
    def generate(rng: Generator, numbers: Ints) -> list[Column]:
        count = len(numbers)
        amounts, scores = _fixed(rng.integers(0, 2**40, count), ">i8"), _fixed(rng.random(count) * 1000, ">f8")
        texts = _texts(rng, count, 40), _texts(rng, count, body_bytes)
        return [_uuids(rng, count), _timestamps(rng, count), amounts, scores, *texts]

    return generate


def _one_partition(rng: Generator, numbers: Ints) -> list[Column]:
    ids, _, *values = _plain(120)(rng, numbers)
    return [
        [bytes.fromhex("00000000000040008000000000000001")] * len(ids),
        _fixed(16 * 10**11 + numbers, ">i8"),
        *values,
    ]


def _collections(rng: Generator, numbers: Ints) -> list[Column]:
    count = len(numbers)

    def packed(*cells: bytes) -> bytes:
        return b"".join(map(frames.value, cells))

    def collections(*members: Column) -> Column:
        """Of one to five elements, in the order that a set or a map keeps them."""
        elements = list(map(packed, *members))
        sizes = rng.integers(1, 6, count).tolist()
        return [
            frames.integer(size) + b"".join(sorted(elements[5 * row : 5 * row + size]))
            for row, size in enumerate(sizes)
        ]

    def numbers_of(many: int) -> Column:
        return _fixed(rng.integers(0, 100_000, many), ">i4")

    return [
        _uuids(rng, count),
        collections(_texts(rng, 5 * count, 10)),
        collections(numbers_of(5 * count)),
        collections(_texts(rng, 5 * count, 10), _texts(rng, 5 * count, 16)),
        list(map(packed, _texts(rng, count, 24), _texts(rng, count, 12), numbers_of(count))),
    ]


def _skewed(rng: Generator, numbers: Ints) -> list[Column]:
    """Partitions by Zipf's law, the largest with 7% of the rows. Sizes are log-normal, from a few bytes to 64 KB."""
    count = len(numbers)
    owners = (20_000 ** rng.random(count)).astype(np.int64)
    sizes = np.clip(rng.lognormal(np.log(500), 1.2, count), 1, 2**16).astype(np.int64).tolist()
    return [_fixed(owners, ">i8"), _fixed(numbers, ">i8"), [rng.bytes(size) for size in sizes]]


def _orders(rng: Generator, numbers: Ints) -> list[Column]:
    """Ten to a customer. One in ten is deleted, and one in a thousand has a body of 4 KB."""
    count = len(numbers)
    statuses = [b"paid" if number % 10 else b"deleted" for number in numbers.tolist()]
    bodies = [body * (1 if row % 1000 else 34) for row, body in enumerate(_texts(rng, count, 120))]
    keys = _fixed(numbers // 10, ">i8"), _uuids(rng, count)
    return [*keys, _timestamps(rng, count), _fixed(numbers, ">i8"), statuses, _texts(rng, count, 24), bodies]


_PLAIN = {"id": "uuid", "created": "timestamp", "amount": "bigint", "score": "double", "title": "text", "body": "text"}
_COLLECTIONS = {"id": "uuid", "tags": "set<text>", "marks": "list<int>", "labels": "map<text, text>"}
_ORDERS = {"customer": "bigint", "id": "uuid", "created": "timestamp", "amount": "bigint"}

NARROW = Shape("200-byte rows", _PLAIN, _plain(120))
LARGE = Shape("2.5 KB rows", _PLAIN, _plain(2_420), batch_rows=15)
COLLECTIONS = Shape(
    "Collections and a UDT",
    _COLLECTIONS | {"home": "frozen<address>"},
    _collections,
    types=("address (street text, city text, zip int)",),
)
WIDE = Shape("One wide partition", _PLAIN, _one_partition, keys=2)
EXPIRING = Shape("Mixed TTLs", _PLAIN, _plain(120), lives=((0, 0), (30, 30), (30, 7)))
SMALL_TABLES = Shape("Tables of 5,000 rows", _PLAIN, _plain(120), table_rows=5_000)
SKEWED = Shape("Skewed keys and sizes", {"owner": "bigint", "number": "bigint", "data": "blob"}, _skewed, keys=2)
ORDERS = Shape("Orders", _ORDERS | dict.fromkeys(("status", "email", "body"), "text"), _orders, keys=2)
