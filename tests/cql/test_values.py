"""Literals against the driver's serializers. test_literals_on_cassandra.py tries them on real servers."""

import struct
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from cassandra import cqltypes, marshal, util
from hypothesis import given
from hypothesis import strategies as st

from migrate.cql import vint
from migrate.cql.parser import parse_type
from migrate.cql.scalars import BAD_VALUE, CODECS
from migrate.cql.types import CqlType
from migrate.cql.values import literal
from tests.support.strategies import cql_types, pack_cells, user_type

ID = "123e4567-e89b-12d3-a456-426614174000"


def serialized(name, value):
    return cqltypes._cqltypes[name].serialize(value, 4)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("int", -42, "-42"),
        ("varint", 2**80, "1208925819614629174706176"),
        ("decimal", Decimal("1.00"), "1.00"),
        ("float", 0.1, "0.1"),
        ("double", -0.0, "-0.0"),
        ("double", float("-inf"), "-Infinity"),
        ("double", float("nan"), "NaN"),
        ("boolean", True, "true"),
        ("text", "it's ü", "'it''s ü'"),
        ("text", "", "''"),
        ("text", "\x1b[2J", "blobAsText(0x1b5b324a)"),
        ("blob", b"", "0x"),
        ("uuid", uuid.UUID(ID), ID),
        ("inet", "2001:db8::1", "'2001:db8::1'"),
        ("timestamp", datetime(2024, 2, 29, 12, 0, 1, 5000, UTC), "'2024-02-29T12:00:01.005Z'"),
        ("timestamp", 2**62, "blobAsTimestamp(0x4000000000000000)"),
        ("date", util.Date("1969-12-31"), "'1969-12-31'"),
        ("time", util.Time("08:30:00.000000001"), "'08:30:00.000000001'"),
        ("duration", util.Duration(-14, -3, -90 * 10**9), "-1y2mo3d1m30s"),
    ],
)
def test_scalars_read_as_people_write_them(name, value, expected):
    assert literal(serialized(name, value), CqlType(name)) == expected


@pytest.mark.parametrize(
    ("type", "value", "expected"),
    [
        ("int", None, "null"),
        ("int", b"", "blobAsInt(0x)"),
        ("varint", b"\0\1", "blobAsVarint(0x0001)"),
        ("float", b"\x7f\xc0\0\1", "blobAsFloat(0x7fc00001)"),
        ("decimal", struct.pack(">ib", -309, 1), "blobAsDecimal(0xfffffecb01)"),
        ("map<text, int>", b"\0\0\0\1" + pack_cells([b"a", b""]), "{'a': blobAsInt(0x)}"),
        ("tuple<text, int>", pack_cells([b"a", None]), "('a', null)"),
        ("vector<float, 2>", struct.pack(">2f", 1, 0.5), "[1.0, 0.5]"),
        ("list<int>", b"\x7f\xff\xff\xff", "0x7fffffff"),
    ],
)
def test_odd_and_composite_values(type, value, expected):
    assert literal(value, parse_type(type, {})) == expected


def test_a_user_types_fields_are_quoted():
    type = user_type(CqlType("text"), CqlType("text"))
    assert literal(pack_cells([None, b"x"]), type) == """{a: null, "Mixed Case": 'x'}"""


@given(cql_types(), st.binary(max_size=40))
def test_any_bytes_give_one_line(type, value):
    assert len(literal(value, type).splitlines()) == 1


@given(st.data())
def test_text_is_read_to_the_drivers_bytes(data):
    for name, values in {
        "varint": st.integers(),
        "bigint": st.integers(-(2**63), 2**63 - 1),
        "decimal": st.decimals(allow_nan=False, allow_infinity=False),
        "double": st.floats(allow_nan=False),
        "float": st.floats(allow_nan=False, width=32),
        "date": st.dates(),
        "time": st.times(),
    }.items():
        value = data.draw(values)
        assert CODECS[name].read(str(value)) == serialized(name, value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("float", "7.038531e-26"),  # by way of a double, this one rounds to its neighbour
        ("float", "1e39"),
        ("timestamp", "2011-02-03 04:05+0100"),
        ("timestamp", "2011-02-03+0100"),
        ("timestamp", "-1"),
        ("inet", "::ffff:10.0.0.1"),
        ("time", "8:12:54.1"),
        ("duration", "1y2w3h"),
        ("duration", "P1Y2M3DT4H5M6S"),
        ("duration", "P0001-02-03T04:05:06"),
    ],
)
def test_text_is_read_as_cassandra_reads_it(source, name, text):
    term = f"'{text}'" if CODECS[name].quoted else text
    assert CODECS[name].read(text) == source.session.execute(f"SELECT {name}AsBlob({term}) FROM system.local").one()[0]


@pytest.mark.parametrize(("name", "text"), [("tinyint", "128"), ("time", "24:00:00"), ("duration", "3s1h")])
def test_text_that_the_type_cannot_hold_is_refused(name, text):
    with pytest.raises(BAD_VALUE):
        CODECS[name].read(text)


@given(st.integers(-(2**63), 2**63 - 1))
def test_variable_length_integers(number):
    packed = marshal.vints_pack([number])
    assert vint.pack_signed(number) == packed
    assert vint.unpack_signed(b"." + packed + b".", 1) == (number, 1 + len(packed))
