"""Damaged full query logs, through the reader and the audit of their traffic."""

from random import Random

from migrate.assess.traffic.auditor import audit_traffic
from migrate.assess.traffic.plans import TargetTables
from migrate.cql.catalog import load_schema
from migrate.errors import InputError
from migrate.keyspaces.quotas import DEFAULT_QUOTAS
from migrate.querylog.requests import text_of
from migrate.wire.frames import BodyReader
from tests.fuzz.mutations import mutated
from tests.querylog.application import SCHEMA
from tests.querylog.writer import header, recorded

_EDGES = [bytes([code]) for code in b"\x00\x01\x7f\x80\x82\x8a\x8e\x90\xa1\xa7\xb8\xbb\xc5\xc7\xe1\xff'$-({"]
_EDGES += [b"\xff\xff\xff\x7f", b"\xff\xff\xff\x03", bytes(4), b"\0\0\0\x80", b"\xc7version"]
_FIRST_RECORD = 65_800


def damaged(content, number):
    """Overwrite a few bytes of the records, or cut, insert and repeat some."""
    dice, changed = Random(number), bytearray(content)
    start = _FIRST_RECORD if len(content) > _FIRST_RECORD else 0
    if dice.random() < 0.3:
        return content[:start] + bytes(mutated(dice, content[start:], _EDGES))
    for _ in range(dice.choice([1, 3, 30, 300])):
        at, piece = dice.randrange(start, len(content)), dice.choice([*_EDGES, *[dice.randbytes(1)] * 20])
        changed[at : at + len(piece)] = piece
    return bytes(changed)


def decoded(block):
    """Yield each request as its time, level, kind of batch, keyspace and members. Reading them checks every bound."""
    members = []
    for text, values, count in zip(block.texts.tolist(), block.values.tolist(), block.value_counts, strict=True):
        reader = BodyReader(values)
        members.append((text_of(text), [reader.value() for _ in range(count)]))
        assert reader.at == len(values)
    for at, keyspace in enumerate(block.keyspaces.tolist()):
        own = members[block.first_members[at] : block.first_members[at + 1]]
        yield int(block.times[at]), int(block.levels[at]), int(block.batch_kinds[at]), text_of(keyspace), own


class Target:
    def __init__(self, folder):
        (folder / "schema.cql").write_text(SCHEMA)
        tables = TargetTables(load_schema([folder / "schema.cql"]), DEFAULT_QUOTAS)
        self._file = folder / "log.cq4"
        self._audit = lambda: audit_traffic([self._file], tables, show_keys=True)
        whole = [recorded(version) for version in ("4.1", "5.0")]
        self._records = [each[4:] for log in whole for each in _records(log) if len(each) < 1_500]
        self.read(whole[0])  # kernels load before the caps are set

    def invent(self, dice):
        chosen = (len(each).to_bytes(4, "little") + each for each in dice.sample(self._records, 12))
        return damaged(header(0) + b"".join(each + bytes(-len(each) % 4) for each in chosen), dice.random())

    def read(self, data):
        self._file.write_bytes(data)
        try:
            summary = self._audit()
        except InputError:
            return "refused"
        assert summary.refused <= summary.requests and summary.findings is not None
        return "read in part" if summary.unread else "read"


def _records(log):
    at = 0
    while (at := log.find(b"\xc7version", at + 5) - 4) > 0:
        yield log[at : at + 4 + int.from_bytes(log[at : at + 4], "little")]
