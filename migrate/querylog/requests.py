"""`RequestBlock`, the form in which logged requests travel: many at once, a column for each of their properties."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from migrate.cql.cells import Cells, offsets
from migrate.cql.kernels import Bools, Ints

BATCH_KINDS = ("logged", "unlogged", "counter")  # in the order of their codes in the native protocol


@dataclass(frozen=True)
class RequestBlock:
    """Requests in the order in which one node answered them. A node logs only those that succeeded.

    A request has one member, which is its statement, or any number if it is a batch that a driver built. The log does
    not say whether a statement was prepared, and it holds an unset value as an empty one.
    """

    times: Ints  # when the node received each request, in milliseconds since the epoch
    levels: Ints  # the consistency level, by its code in the native protocol
    batch_kinds: Ints  # an index into BATCH_KINDS, or -1
    continued: Bools  # whether it asks for a later page of a result
    page_sizes: Ints  # 0 if it gave none
    keyspaces: Cells  # the keyspace that its connection had chosen with USE, or null
    member_counts: Ints
    texts: Cells  # This and the following have an entry for each member.
    values: Cells  # all the bound values, each after its length
    value_counts: Ints

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def first_members(self) -> Ints:
        """The index of each request's first member, and then the number of members."""
        return offsets(self.member_counts)

    @cached_property
    def owners(self) -> Ints:
        """The index of each member's request."""
        return np.repeat(np.arange(len(self)), self.member_counts)

    def only(self, kept: Bools) -> RequestBlock:
        members = kept[self.owners]
        return RequestBlock(
            self.times[kept],
            self.levels[kept],
            self.batch_kinds[kept],
            self.continued[kept],
            self.page_sizes[kept],
            self.keyspaces[kept],
            self.member_counts[kept],
            self.texts[members],
            self.values[members],
            self.value_counts[members],
        )


def text_of(logged: bytes | None) -> str:
    """Decode a logged text. Chronicle writes a character beyond U+FFFF as two surrogates of three bytes each."""
    try:
        return (logged or b"").decode()
    except UnicodeDecodeError:
        pass
    try:
        return (logged or b"").decode(errors="surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        return (logged or b"").decode(errors="replace")
