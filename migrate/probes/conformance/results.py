"""Probes of what the target sends back: pages, the order of rows, the system tables and the handshake."""

from cassandra.murmur3 import murmur3

from migrate.probes.client import UNLOGGED, ProbeClient
from migrate.probes.probe import ACCEPTED, REFUSED, Probe, outcome, unconfirmed
from migrate.wire.frames import integer

_KEYS = range(25)


def _seeded(client: ProbeClient) -> str:
    table = client.table("k int, c int, v int, PRIMARY KEY (k, c)")
    for c in (0, 1):
        client.batch(UNLOGGED, f"INSERT INTO {table} (k, c, v) VALUES (?, {c}, {c})", [[integer(k)] for k in _KEYS])
    return table


def _numbers(cells: list[bytes | None]) -> list[int]:
    return [int.from_bytes(cell or b"", signed=True) for cell in cells]


def _in_pages(client: ProbeClient) -> list[list[int]]:
    keys = ", ".join(map(str, reversed(_KEYS[:12])))
    pages = client.pages(f"SELECT k FROM {_seeded(client)} WHERE k IN ({keys}) AND c = 0")
    return [_numbers([row[0] for row in page.values()]) for page in pages if page.count]


def _in_order(client: ProbeClient) -> list[int]:
    keys = ", ".join(map(str, _KEYS[:12]))
    return _numbers(client.column(f"SELECT c FROM {_seeded(client)} WHERE k IN ({keys}) ORDER BY c DESC"))


def _filter_pages(client: ProbeClient) -> bool:
    pages = client.pages(f"SELECT k FROM {_seeded(client)} WHERE v = 2 ALLOW FILTERING", size=10)
    return len(pages) >= 5 and not any(page.count for page in pages)


def _token_ranges(client: ProbeClient) -> bool:
    table = _seeded(client)
    middle = sorted(_numbers(client.column(f"SELECT token(k) FROM {table}")))[len(_KEYS)]
    halves = [client.column(f"SELECT k FROM {table} WHERE token(k) {side} {middle}") for side in ("<=", ">")]
    return all(halves) and sorted(_numbers([*halves[0], *halves[1]])) == sorted([*_KEYS, *_KEYS])


def _tokens(client: ProbeClient) -> bool | None:
    if not client.session.local["partitioner"].endswith("Murmur3Partitioner"):
        return None
    return _numbers(client.column(f"SELECT token(k) FROM {_seeded(client)} WHERE k = 7 AND c = 0")) == [
        murmur3(integer(7))
    ]


def _megabyte(client: ProbeClient) -> bool:
    table = client.table()
    for c in range(8):
        client.execute(f"INSERT INTO {table} (k, c, v) VALUES (20, ?, ?)", integer(c), bytes(200_000))
    counts = [page.count for page in client.pages(f"SELECT c FROM {table} WHERE k = 20")]
    return sum(counts) == 8 and max(counts) <= 6  # the sixth row is the one that passes the mark


def _arrival_order(client: ProbeClient) -> bool:
    table = client.table()
    for value in (b"z", b"a"):
        client.execute(f"INSERT INTO {table} (k, c, v) VALUES (21, 1, ?)", value)
    return client.column(f"SELECT v FROM {table} WHERE k = 21") == [b"a"]


def _identity(client: ProbeClient) -> str:
    local = client.session.query("SELECT cluster_name, release_version, cql_version FROM system.local")[0]
    return "{cluster_name} {release_version}, CQL {cql_version}".format(**local)


def _peers(client: ProbeClient) -> bool | None:
    rows, region = (
        client.session.query("SELECT data_center, rack, tokens FROM system.peers"),
        client.session.endpoint.region,
    )
    shapes = {(row["data_center"], row["rack"], len(row["tokens"] or ())) for row in rows}
    return shapes == {(region, region, 1)} if rows else None


def _unconfigured(client: ProbeClient) -> str:
    outcome(client.run, f"SELECT k FROM {client.keyspace}.absent")
    return "".join(each.message for each in client.refusals).replace(client.keyspace, "ks")


def _versions(client: ProbeClient) -> list[int]:
    return [version for version in (3, 4, 5) if outcome(client.log_in, version) == ACCEPTED]


PROBES = (
    Probe("system.local", "Amazon Keyspaces 3.11.2, CQL 3.4.4", _identity),
    Probe("each peer has the Region for its rack, and one token", True, _peers),
    Probe("system.peers_v2", REFUSED, lambda client: outcome(client.run, "SELECT * FROM system.peers_v2")),
    Probe(
        "auto scaling settings of every table",
        REFUSED,
        lambda client: outcome(client.run, "SELECT * FROM system_schema_mcs.autoscaling"),
    ),
    Probe(
        "status of a keyspace's Regions",
        ACCEPTED,
        lambda client: outcome(
            client.run, f"SELECT * FROM system_multiregion_info.keyspaces WHERE keyspace_name = '{client.keyspace}'"
        ),
    ),
    Probe("words for a missing table", "unconfigured table ks.absent", _unconfigured),
    unconfirmed(Probe("versions of the protocol", [3, 4], _versions)),
    unconfirmed(Probe("kinds of compression", [], lambda client: client.supported().get("COMPRESSION", []))),
    Probe("order and pages of IN", [[11, 10, 9, 8, 7, 6, 5, 4, 3, 2], [1, 0]], _in_pages),
    Probe("ORDER BY with IN sorts each page", [1] * 10 + [0] * 10 + [1, 1, 0, 0], _in_order, "in-behaviour"),
    Probe("a filter gives empty pages", True, _filter_pages),
    Probe("a page ends at 1 MB read", True, _megabyte),
    Probe("token ranges divide a table", True, _token_ranges),
    unconfirmed(Probe("tokens are Cassandra's", True, _tokens)),
    unconfirmed(Probe("the later of two writes wins", True, _arrival_order)),
)
