"""Seeded tables with columns of every type, writes of every shape to them, and the keys that those writes change."""

import hashlib
import uuid
from collections import defaultdict
from dataclasses import dataclass, replace
from random import Random

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from migrate.cql.quoting import quote_name
from migrate.cql.types import CqlType
from migrate.cql.values import literal
from migrate.feeds.api import TableChanges
from tests.feeds.following import number
from tests.support.strategies import SCALAR_VALUES, cql_types, pack_cells, raw_values

_LAST_VALUES = range(8)  # of the last clustering column, which is an int so that slices can be checked


@dataclass
class Column:
    name: str
    type: CqlType
    values: list

    def any_literal(self, dice):
        return literal(dice.choice(self.values), self.type)


@dataclass
class Table:
    partition: list
    clustering: list  # without the last
    statics: list
    regulars: list
    descending: bool | None  # that of the last clustering column, if there is one


def _drawn(strategy, count, name):
    found = []

    @seed(name)
    @settings(max_examples=count)
    @given(strategy)
    def collect(example):
        found.append(example)

    collect()
    return found


def _with_values(cql_type, empty=True):
    return st.tuples(st.just(cql_type), st.lists(raw_values(cql_type, empty), min_size=2, max_size=2))


class RandomWrites:
    def __init__(self, keyspace, name, vectors):
        self._keyspace, self._dice, self._clock = keyspace, Random(name), 1000
        self.expected, self._deleted_ranges = defaultdict(TableChanges), defaultdict(set)
        scalars = st.tuples(*(_with_values(CqlType(each), empty=False) for each in sorted(SCALAR_VALUES)))
        plain = [Column("", *each) for each in _drawn(scalars, 3, name)[-1]]
        # Each user type costs a statement of DDL, so there are only a few.
        nested = [Column("", *each) for each in _drawn(cql_types(vectors).flatmap(_with_values), 40, name)]
        user_types = [each for each in nested if "udt" in each.type.names]
        nested = [each for each in nested if each not in user_types] + user_types[:2]
        if vectors:
            nested.append(Column("", CqlType("vector", (CqlType("float"),), dimension=2), [bytes(8)]))
        thawed = [replace(each, type=replace(each.type, frozen=False)) for each in nested if _can_be_thawed(each.type)]
        keys = [each for each in plain if each.type.name != "duration"]
        keys.append(Column("", CqlType("tuple", (CqlType("int"),), frozen=True), [pack_cells([number(1)])]))
        pool, sample = plain + nested + thawed, self._dice.sample
        self.tables = {
            "narrow": Table(sample(keys, 1), [], [], sample(pool, 5), None),
            "small": Table(sample(keys, 3), [], sample(pool, 3), sample(pool, 6) + thawed[:3], False),
            "large": Table(sample(keys, 1), sample(keys, len(keys)) * 2, thawed[-2:], (pool * 2)[:90], True),
        }
        for table in self.tables.values():
            for prefix, group in zip(
                "pcsv", (table.partition, table.clustering, table.statics, table.regulars), strict=True
            ):
                group[:] = [replace(each, name=f"{prefix}{index}") for index, each in enumerate(group)]
        inner_first = {each.label: each for column in pool for each in column.type.walk() if each.name == "udt"}
        self.types = [self._create_type(each) for each in sorted(inner_first.values(), key=lambda each: each.depth)]
        self.creates = [self._create_table(*each) for each in self.tables.items()]
        self.schema = self.types + self.creates

    def statement(self):
        """One write, or a batch that mostly keeps to one partition."""
        name = self._dice.choice(list(self.tables))
        partition = self._choose(self.tables[name].partition)
        if self._dice.random() < 0.6:
            return self._dice.choice([self._delete_rows, self._write, self._write])(name, partition)
        prefix = self._choose(self.tables[name].clustering)
        # Deletes come first, with the earlier timestamps, since Cassandra leaves a row that they cover out of the log.
        parts = [self._delete_rows(name, partition, prefix) for _ in range(self._dice.randrange(4))]
        parts += [self._write(name, partition) for _ in range(self._dice.randrange(1, 5))]
        other = self._dice.choice(list(self.tables))
        parts.append(self._write(other, self._choose(self.tables[other].partition)))
        return f"BEGIN {self._dice.choice(['', 'UNLOGGED'])} BATCH {'; '.join(parts)} APPLY BATCH"

    def check(self, found):
        """The feed has each key that was written and no other, and its slices cover what was deleted and no more."""
        for name, table in self.tables.items():
            assert (found[name].rows, found[name].statics) == (self.expected[name].rows, self.expected[name].statics)
            assert found[name].deleted <= self.expected[name].deleted
            whole = {each.partition for each in found[name].slices if not each.start.values and not each.end.values}
            assert whole == self.expected[name].slices
            covered = {row for each in found[name].slices for row in _rows_in(each, table)}
            assert {row for row in covered if row[0] not in whole} == {
                row for row in self._deleted_ranges[name] if row[0] not in whole
            }

    def _choose(self, columns):
        """Values as their literals leave them, which for a scalar are the same bytes."""
        return [(each, self._dice.choice(each.values) or (b"" if each.name[0] == "c" else b"k")) for each in columns]

    def _using(self, ttl=False):
        self._clock += 10
        return f"USING TIMESTAMP {self._clock}" + (f" AND TTL {self._dice.choice([0, 900, 10**8])}" if ttl else "")

    def _delete_rows(self, name, partition, prefix=None):
        table, dice, packed = self.tables[name], self._dice, _packed(partition)
        start = f"DELETE FROM {self._keyspace}.{name} {self._using()} WHERE"
        if table.descending is None:
            self.expected[name].rows.add(packed)
            self.expected[name].deleted.add(packed)
            return f"{start} {_where(partition)}"
        if dice.random() < 0.02:
            self.expected[name].slices.add(packed)
            self.expected[name].statics.add(packed)
            return f"{start} {_where(partition)}"
        prefix = self._choose(table.clustering) if prefix is None else prefix
        low, high = dice.randrange(3), dice.randrange(4, 8)
        above = {f"last > {low}": low + 1, f"last >= {low}": low, "": 0}
        below = {f"last < {high}": high, f"last <= {high}": high + 1, "": 8}
        first, second = dice.choice([(a, b) for a in above for b in below if a or b])
        values = tuple(value for _, value in prefix)
        self._deleted_ranges[name] |= {(packed, values, last) for last in range(above[first], below[second])}
        return f"{start} {' AND '.join(filter(None, [_where(partition + prefix), first, second]))}"

    def _write(self, name, partition):
        table, dice, expected = self.tables[name], self._dice, self.expected[name]
        full_name, row = f"{self._keyspace}.{name}", partition + self._choose(table.clustering)
        if table.descending is not None:
            row.append((Column("last", CqlType("int"), []), number(dice.choice(_LAST_VALUES))))
        columns = dice.sample(table.regulars, min(dice.choice([1, 2, 5, 40, 80]), len(table.regulars)))
        shape = dice.choice(
            ["insert", "insert", "update", "update", "cells", "row", "static" if table.statics else "row"]
        )
        if shape == "static":
            row, columns = partition, dice.sample(table.statics, dice.randint(1, len(table.statics)))
        (expected.statics if shape == "static" else expected.rows).add(_packed(row))
        if shape in ("cells", "row"):
            expected.deleted |= {_packed(row)} if shape == "row" else set()
            names = ", ".join(each.name for each in columns) if shape == "cells" else ""
            return f"DELETE {names} FROM {full_name} {self._using()} WHERE {_where(row)}"
        cells = {each.name: "null" if dice.random() < 0.1 else each.any_literal(dice) for each in columns}
        if shape == "insert":
            cells |= {column.name: _exact(column, value) for column, value in row}
            return (
                f"INSERT INTO {full_name} ({', '.join(cells)}) VALUES ({', '.join(cells.values())}) {self._using(True)}"
            )
        for each in columns[1:]:  # the first is set, so that the statement is never without effect
            if each.type.is_collection and not each.type.frozen and dice.random() < 0.5:
                sign = dice.choice("+-") if each.type.name == "set" else "+"
                cells[each.name] = f"{each.name} {sign} {each.any_literal(dice)}"
        assignments = ", ".join(f"{column} = {value}" for column, value in cells.items())
        return f"UPDATE {full_name} {self._using(True)} SET {assignments} WHERE {_where(row)}"

    def _create_type(self, udt):
        fields = ", ".join(f"{quote_name(name)} {each}" for name, each in zip(udt.fields, udt.args, strict=True))
        return f"CREATE TYPE {self._keyspace}.{udt.label} ({fields})"

    def _create_table(self, name, table):
        columns = [f"{each.name} {each.type}" for each in table.partition + table.clustering + table.regulars]
        columns += [f"{each.name} {each.type} STATIC" for each in table.statics]
        primary_key = [f"({', '.join(each.name for each in table.partition)})"]
        # The id that Cassandra 3.11's offline tools give the table, whatever the statement says.
        options = f"id = {uuid.UUID(bytes=hashlib.md5((self._keyspace + name).encode()).digest(), version=3)}"
        if table.descending is not None:
            order = [f"{each.name} {self._dice.choice(['ASC', 'DESC'])}" for each in table.clustering]
            order.append(f"last {'DESC' if table.descending else 'ASC'}")
            columns.append("last int")
            primary_key += [each.split()[0] for each in order]
            options += f" AND CLUSTERING ORDER BY ({', '.join(order)})"
        definition = f"{', '.join(columns)}, PRIMARY KEY ({', '.join(primary_key)})"
        return f"CREATE TABLE {self._keyspace}.{name} ({definition}) WITH {options}"


def _can_be_thawed(cql_type):
    return cql_type.is_collection or cql_type.name == "udt"


def _exact(column, value):
    name = column.type.name
    return f"blobAs{name}(0x{value.hex()})" if name in SCALAR_VALUES and name != "blob" else literal(value, column.type)


def _where(cells):
    return " AND ".join(f"{column.name} = {_exact(column, value)}" for column, value in cells)


def _packed(cells):
    return pack_cells(value for _, value in cells)


def _rows_in(found, table):
    """The partition, the leading clustering values and each value of the last column that a slice covers."""
    depth, sign = len(table.clustering), -1 if table.descending else 1

    def allows(bound, last, side):
        if len(bound.values) <= depth:
            return True
        distance = (last - int.from_bytes(bound.values[depth])) * sign * side
        return distance > 0 or (distance == 0 and bound.inclusive)

    prefix = max(found.start.values, found.end.values, key=len)[:depth]
    lasts = [last for last in _LAST_VALUES if allows(found.start, last, 1) and allows(found.end, last, -1)]
    return [(found.partition, prefix, last) for last in lasts]
