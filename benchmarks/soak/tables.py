"""The tables of the soak. Row number `n` of each always has the same key and cells, so that faults can be aimed."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from random import Random

from benchmarks.soak.writes import ADD, DELETE, INSERT, REMOVE, SET, Write

# Everything that expires does so at one of these, long after the run.
EXPIRIES = SOON, LATER, LAST = tuple(int(time.time()) + days * 86_400 for days in (1, 7, 400))
TEAM_SIZE = 10

_WIDE_PARTITIONS = 24
_FILLER = "the quick brown fox jumps over the lazy dog, çà et là, 素早く " * 2

Key = dict[str, int]


@dataclass(frozen=True)
class Table:
    name: str
    share: float  # of all rows
    definition: str
    key: Callable[[int], Key]
    seed: Callable[[int, Key], Iterator[Write]]
    # An update never leaves a row without a cell: a row that an UPDATE made gains a marker in the copy, and would stay.
    update: Callable[[Key, Random], Iterator[Write]]

    @property
    def has_counters(self) -> bool:
        return "counter" in self.definition

    def size(self, all_rows: int) -> int:
        return round(all_rows * self.share)

    def row(self, n: int) -> Iterator[Write]:
        return self.seed(n, self.key(n))


def _by_id(n: int) -> Key:
    return {"id": n}


def _any_expiry(random: Random) -> int | None:
    return random.choice((None, *EXPIRIES))


def _plain(n: int, key: Key) -> Iterator[Write]:
    cells = {
        "name": f"customer {n}",
        "amount": Decimal(n).scaleb(-2),
        "seen": 1_700_000_000_000 + 7 * n,
        "payload": _FILLER[: n % 100].encode(),
        "note": None if n % 2 else "",
    }
    yield Write("plain", INSERT, key, cells)


def _update_plain(key: Key, random: Random) -> Iterator[Write]:
    yield Write("plain", SET, key, {"name": str(random.random()), "note": random.choice((None, "", "changed"))})


def _reading_key(n: int) -> Key:
    place, device = divmod(n, _WIDE_PARTITIONS)
    return {"device": device, "day": place // 100, "hour": place // 10 % 10, "step": place % 10}


def _reading(n: int, key: Key) -> Iterator[Write]:
    yield Write("wide", INSERT, key, {"value": n / 7, "label": _FILLER[: n % 40]})


def _update_reading(key: Key, random: Random) -> Iterator[Write]:
    yield Write("wide", SET, key, {"value": random.random(), "label": None})


def _member_key(n: int) -> Key:
    return dict(zip(("team", "member"), divmod(n, TEAM_SIZE), strict=True))


def _member(n: int, key: Key) -> Iterator[Write]:
    team = key["team"]
    if key["member"] == 0:
        yield Write("statics", SET, {"team": team}, {"motto": f"motto {team}"}, LATER if team % 3 == 0 else None)
    if key["member"] == TEAM_SIZE - 1:  # in place of the last member, a partition that has statics and no row
        yield Write("statics", SET, {"team": -1 - team}, {"motto": "nobody here"})
    else:
        yield Write("statics", INSERT, key, {"role": f"role {n}"})


def _update_member(key: Key, random: Random) -> Iterator[Write]:
    team = {"team": key["team"]}
    yield random.choice(
        [
            Write("statics", SET, key, {"role": str(random.random())}),
            Write("statics", SET, team, {"motto": str(random.random())}, _any_expiry(random)),
            Write("statics", SET, team, {"motto": None}),
            Write("statics", DELETE, team, {}),
        ]
    )


def _collection(n: int, key: Key) -> Iterator[Write]:
    cells = {"title": f"title {n}", "tags": {"", f"tag {n % 50}"}, "scores": {"a": n, "b": -n}, "place": (n, None)}
    yield Write("collections", INSERT, key, cells)
    if n % 2:
        yield Write("collections", ADD, key, {"tags": {"passing"}, "scores": {"c": 3}}, EXPIRIES[n % 3])


def _update_collection(key: Key, random: Random) -> Iterator[Write]:
    yield Write("collections", SET, key, {"title": str(random.random())})
    yield random.choice(
        [
            Write(
                "collections", ADD, key, {"scores": {random.choice("acd"): random.randrange(99)}}, _any_expiry(random)
            ),
            Write("collections", REMOVE, key, {"tags": {"", "passing"}}),
            Write("collections", SET, key, {"tags": {"replaced"}}, _any_expiry(random)),
        ]
    )


def _list(n: int, key: Key) -> Iterator[Write]:
    yield Write("lists", INSERT, key, {"title": f"title {n}", "items": [n, 1, 1, -n]})
    if n % 4 == 0:
        yield Write("lists", ADD, key, {"items": [7, 8]}, LATER)


def _update_list(key: Key, random: Random) -> Iterator[Write]:
    yield Write("lists", SET, key, {"title": str(random.random()), **random.choice(({}, {"items": None}))})


def _session(n: int, key: Key) -> Iterator[Write]:
    yield Write("expiring", INSERT, key, {"owner": f"owner {n}", "visits": n}, LAST if n % 2 else None)
    yield Write("expiring", SET, key, {"secret": f"secret {n}"}, EXPIRIES[n % 3])


def _update_session(key: Key, random: Random) -> Iterator[Write]:
    yield Write("expiring", SET, key, {random.choice(("owner", "secret")): str(random.random())}, _any_expiry(random))


def _link_key(n: int) -> Key:
    return {"id": n // 5, "other": n % 5}


def _link(n: int, key: Key) -> Iterator[Write]:
    yield Write("key_only", INSERT, key, {}, (None, *EXPIRIES)[n % 4])


def _update_link(key: Key, random: Random) -> Iterator[Write]:
    yield Write("key_only", INSERT, key, {}, _any_expiry(random))


def _counter(n: int, key: Key) -> Iterator[Write]:
    yield Write("counters", ADD, key, {"hits": n % 1000, **({"bytes": -n} if n % 2 else {})})


def _update_counter(key: Key, random: Random) -> Iterator[Write]:
    yield Write("counters", ADD, key, {"hits": random.randrange(1, 10)})


TYPES = ["place (floor int, door text)"]
PLAIN, WIDE, STATICS, COLLECTIONS, LISTS, EXPIRING, KEY_ONLY, COUNTERS = TABLES = (
    Table(
        "plain", 0.55,
        "(id bigint PRIMARY KEY, name text, amount decimal, seen timestamp, payload blob, note text)",
        _by_id, _plain, _update_plain,
    ),
    Table(
        "wide", 0.12,
        "(device int, day int, hour int, step int, value double, label text, PRIMARY KEY (device, day, hour, step)) "
        "WITH CLUSTERING ORDER BY (day DESC, hour ASC, step DESC)",
        _reading_key, _reading, _update_reading,
    ),
    Table(
        "statics", 0.12,
        "(team int, member int, motto text STATIC, role text, PRIMARY KEY (team, member))",
        _member_key, _member, _update_member,
    ),
    Table(
        "collections", 0.05,
        "(id int PRIMARY KEY, title text, tags set<text>, scores map<text, int>, place frozen<place>)",
        _by_id, _collection, _update_collection,
    ),
    Table("lists", 0.05, "(id int PRIMARY KEY, title text, items list<int>)", _by_id, _list, _update_list),
    Table(
        "expiring", 0.09,
        "(id int PRIMARY KEY, owner text, visits int, secret text)",
        _by_id, _session, _update_session,
    ),
    Table("key_only", 0.005, "(id int, other int, PRIMARY KEY (id, other))", _link_key, _link, _update_link),
    Table("counters", 0.015, "(id int PRIMARY KEY, hits counter, bytes counter)", _by_id, _counter, _update_counter),
)  # fmt: skip
EXPIRING_TABLES = STATICS, COLLECTIONS, LISTS, EXPIRING, KEY_ONLY
