"""A value of each type for `check --live`, as the bytes that are written and that must be read back.

The bytes come from cassandra-driver's codecs, so that they do not depend on the toolkit's own.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from uuid import UUID

from cassandra import cqltypes

from migrate.cluster.health import Check, Status
from migrate.probes.client import ProbeClient
from migrate.probes.scratch import LIVE
from migrate.wire import frames

TABLE = "typed"


@dataclass(frozen=True)
class Specimen:
    """A value in a row of its own, whose key is `name`. An `unusual` one is a value that AWS does not promise to
    keep."""

    name: str
    type: str
    value: bytes
    unusual: bool = False

    @property
    def column(self) -> str:
        return f"v{TYPES.index(self.type)}"

    def seed(self, client: ProbeClient, keyspace: str) -> None:
        client.execute(
            f"INSERT INTO {keyspace}.{TABLE} (k, {self.column}) VALUES (?, ?)", self.name.encode(), self.value
        )

    def refused(self, answer: str) -> Check:
        return self._changed(f"The target refused to store it: {answer.rstrip('.')}.", "`copy` rejects")

    def compare(self, client: ProbeClient, origin: str, destination: str) -> Check:
        """Checks that both the original and its copy are the bytes that were written."""
        original, copied = (
            client.column(f"SELECT {self.column} FROM {keyspace}.{TABLE} WHERE k = ?", self.name.encode())
            for keyspace in (origin, destination)
        )
        report = partial(Check, LIVE, self.name)
        if copied != original:
            return report(Status.FAILED, f"{_shown(original)} was copied as {_shown(copied)}.")
        if original == [self.value]:
            return report(Status.OK, "Stored and copied exactly.")
        change = f"{_shown([self.value])} was written, and the target gives back {_shown(original)}."
        if self.type == "decimal" and [_decimal(each) for each in original] == [_decimal(self.value)]:
            return report(Status.WARNING, f"{change} That is the same number at another scale.")
        return self._changed(change, "`verify` reports as different")

    def _changed(self, what: str, outcome: str) -> Check:
        status = Status.WARNING if self.unusual else Status.FAILED
        return Check(LIVE, self.name, status, f"{what} {outcome} any row that has such a value.")


def _shown(cells: list[bytes | None]) -> str:
    return ", ".join("null" if each is None else f"0x{each.hex()}" for each in cells) or "no row"


def _decimal(cell: bytes | None) -> object:
    return cqltypes.DecimalType.from_binary(cell, 4)


def _of(type: str, codec: str, value: object, label: str = "", *, unusual: bool = False) -> Specimen:
    encoded = cqltypes.lookup_casstype(codec).to_binary(value, 4)
    return Specimen(f"{type} {label}".strip(), type, encoded, unusual)


_PLACE = frames.value(frames.integer(3)) + frames.value(b"B")

SPECIMENS = (
    _of("ascii", "AsciiType", "plain"),
    _of("bigint", "LongType", -(2**63)),
    _of("blob", "BytesType", b"\x00\xff"),
    _of("boolean", "BooleanType", False),
    _of("date", "SimpleDateType", "1969-12-31"),
    _of("decimal", "DecimalType", Decimal("-1234.56")),
    *(_of("decimal", "DecimalType", Decimal(each), each) for each in ("19.90", "0.00", "1200", "1E+3")),
    _of("double", "DoubleType", 1.7976931348623157e308),
    _of("float", "FloatType", -0.15625),
    *(
        _of(type, codec, value, label, unusual=True)
        for type, codec in (("double", "DoubleType"), ("float", "FloatType"))
        for label, value in {"NaN": math.nan, "-0.0": -0.0, "-Infinity": -math.inf}.items()
    ),
    _of("inet", "InetAddressType", "2001:db8::1"),
    _of("int", "Int32Type", 2**31 - 1),
    _of("smallint", "ShortType", -(2**15)),
    _of("text", "UTF8Type", "çà et là, 素早く"),
    _of("time", "TimeType", "23:59:59.999999999"),
    _of("timestamp", "DateType", 1_700_000_000_123),
    _of("timeuuid", "TimeUUIDType", UUID("5b6962dd-3f90-11ee-8c99-0242ac120002")),
    _of("tinyint", "ByteType", -128),
    _of("uuid", "UUIDType", UUID("0f8fad5b-d9cb-469f-a165-70867728950e")),
    _of("varint", "IntegerType", 123456789012345678901234567890),
    _of("list<int>", "ListType(Int32Type)", [3, 1, 1]),
    _of("set<text>", "SetType(UTF8Type)", ["a", "b"]),
    _of("map<text, int>", "MapType(UTF8Type, Int32Type)", {"a": 1, "b": 2}),
    _of("tuple<int, text>", "TupleType(Int32Type, UTF8Type)", (1, "one")),
    _of("frozen<map<text, frozen<list<int>>>>", "MapType(UTF8Type, ListType(Int32Type))", {"a": [1, 2]}),
    _of("frozen<list<int>>", "ListType(Int32Type)", [], "with no element", unusual=True),
    Specimen("place", "place", _PLACE),
    Specimen("frozen<place>", "frozen<place>", _PLACE),
    # Cassandra stores no bytes at all for most types, and tells that from null. Thrift clients and Spark write it.
    *(Specimen(f"empty {type}", type, b"", unusual=True) for type in ("int", "timestamp", "uuid")),
)
TYPES = list(dict.fromkeys(each.type for each in SPECIMENS))
