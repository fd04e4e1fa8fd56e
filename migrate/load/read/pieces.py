"""The pieces in which a table is scanned. Each is one query, and can be cut into smaller ones that keep its order.

A token range is cut down to single tokens. A token is cut into its partitions, and a partition by its first clustering
column, and then by the next.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

from migrate.cluster.ring import Ring, TokenRange
from migrate.cql.batch import TablePart
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Table
from migrate.cql.values import literal
from migrate.load.clauses import Where, known_part, token_of, where
from migrate.load.read.split_points import split_points
from migrate.state.units import Key

# A read that fails has been through 100,000 tombstones, and one that finds nothing costs next to nothing.
_TOKEN_PARTS = 64


@dataclass(frozen=True)
class SharedToken:
    """The partitions that have this token, and that sort after the partition key `after` if there is one."""

    token: int
    after: Key | None = None


@dataclass(frozen=True)
class Slice:
    """Consecutive rows of one partition or, while `partition` is not known, of each one that has the token.

    Their clustering keys begin with `prefix`. The next column lies between `after` and `until`, in the table's order.
    """

    token: int
    partition: Key | None
    prefix: Key = ()
    after: bytes | None = None
    until: bytes | None = None
    includes_until: bool = False

    @property
    def is_whole(self) -> bool:
        return not self.prefix and self.after is None and self.until is None


@dataclass(frozen=True)
class LoneStatics:
    """Follows the slices of a partition. Its statics come with its rows, so without any they have not been read."""

    token: int
    partition: Key | None


Piece = TokenRange | SharedToken | Slice | LoneStatics


def condition(table: Table, ring: Ring, piece: TokenRange | Slice) -> Where:
    """Return what follows WHERE in the query of a piece."""
    token = token_of(table)
    if isinstance(piece, TokenRange):
        return Where(f"{token} > ? AND {token} <= ?", (ring.encode(piece.low), ring.encode(piece.high)))
    bounds = _bounds(table, piece)
    if piece.partition is not None:
        return where(table.primary_key, piece.partition + piece.prefix, *bounds)
    by_token = Where(f"{token} = ?", (ring.encode(piece.token),))
    return by_token if piece.is_whole else by_token & where(table.clustering_key, piece.prefix, *bounds)


def rest_of(table: Table, piece: TokenRange | Slice, token: int, key: Key) -> list[Piece]:
    """Return the part of a piece that follows one of its rows.

    That takes a slice for each clustering column, innermost first, because a single tuple comparison would be wrong
    where ascending and descending columns are mixed.
    """
    size = len(table.partition_key)
    if isinstance(piece, TokenRange):
        later = [TokenRange(token, piece.high)] if token < piece.high else []
        return [*rest_of(table, Slice(token, key[:size]), token, key), SharedToken(token, key[:size]), *later]
    known, depth = known_part(key)[size:], len(piece.prefix)
    rest: list[Piece] = []
    if len(known) < len(key) - size:  # nothing compares with null; the row itself comes first, and is skipped
        rest.append(Slice(token, key[:size], known))
    rest += [Slice(token, key[:size], known[:at], known[at]) for at in reversed(range(depth + 1, len(known)))]
    if depth < len(known) and known[depth] != piece.until:
        rest.append(replace(piece, after=known[depth]))
    return rest


def parts_of(table: Table, piece: TokenRange | Slice) -> list[Piece]:
    """Cut a piece into smaller ones. There are none if it cannot be cut."""
    if isinstance(piece, TokenRange):
        return [*piece.split(_TOKEN_PARTS)] if piece.high - piece.low > 1 else [SharedToken(piece.high)]
    if len(piece.prefix) == len(table.clustering_key):
        return []
    column = table.clustering_key[len(piece.prefix)]
    if column.descending:
        points = split_points(column.type, piece.until, piece.after)[::-1]
    else:
        points = split_points(column.type, piece.after, piece.until)
    if not points and not piece.includes_until:
        return []
    parts: list[Piece] = [
        replace(piece, after=after, until=until, includes_until=at < len(points))
        for at, (after, until) in enumerate(pairwise([piece.after, *points, piece.until]))
    ]
    if piece.includes_until:
        parts.append(Slice(piece.token, piece.partition, (*piece.prefix, piece.until)))
    if piece.is_whole and table.statics:
        parts.append(LoneStatics(piece.token, piece.partition))
    return parts


def describe(table: Table, piece: Piece) -> str:
    """Name the rows of a piece for the user, with conditions that can be pasted into a query."""
    if isinstance(piece, TokenRange):
        return f"the tokens {piece}"
    partition = None if isinstance(piece, SharedToken) else piece.partition
    key = TablePart(table).describe(partition) if partition else f"{token_of(table)} = {piece.token}"
    if isinstance(piece, LoneStatics):
        return f"the static columns of the partition with {key}, which has no live row"
    if isinstance(piece, SharedToken) or piece.is_whole:
        return f"the partition with {key}"
    terms = [(column, "=", value) for column, value in zip(table.clustering_key, piece.prefix, strict=False)]
    terms += [(table.clustering_key[len(piece.prefix)], *bound) for bound in _bounds(table, piece)]
    texts = (f"{quote_name(column.name)} {operator} {literal(value, column.type)}" for column, operator, value in terms)
    return f"the rows with {' AND '.join([key, *texts])}"


def _bounds(table: Table, piece: Slice) -> list[tuple[str, bytes | None]]:
    if piece.after is None and piece.until is None:
        return []
    later, earlier = "<>" if table.clustering_key[len(piece.prefix)].descending else "><"
    bounds = [(later, piece.after), (earlier + "=" * piece.includes_until, piece.until)]
    return [(operator, value) for operator, value in bounds if value is not None]
