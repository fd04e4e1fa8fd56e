"""`QueryLog`, the full query logs of one node or of many, read together in the order of time."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from migrate.errors import InputError
from migrate.querylog.files import HOW_TO_RECORD, Unread, find_files, read_file
from migrate.querylog.requests import RequestBlock

_PEEK_BYTES, _OPENING_REQUESTS = 2**17, 20
_SMALLEST_BLOCK, _LARGEST_BLOCK = 2**20, 2**24
_ALL_BLOCKS = 2**26  # shared among the files that are open together


class QueryLog:
    """Raises InputError at once if no request can be read. `unread` and `nodes` are complete after `blocks`."""

    def __init__(self, paths: Iterable[Path], largest_block: int = _LARGEST_BLOCK) -> None:
        self.files = find_files(paths)
        self.unread: list[Unread] = []
        self._largest_block = largest_block
        self._spans: dict[int, tuple[int, int]] = {}  # the first and last time in each file
        self._starts: dict[int, int] = {}
        self._peek()
        if not self._starts:
            reason = self.unread[0] if self.unread else f"{self.files[0]}: it holds no request yet."
            raise InputError(f"{reason} {HOW_TO_RECORD}")

    def _peek(self) -> None:
        """Find when each file starts. Of several copies of one, such as `a.cq4` and `a.cq4.gz`, one is kept."""
        copies: dict[bytes, list[tuple[int, int]]] = {}
        for index, path in enumerate(self.files):
            for block in read_file(path, _PEEK_BYTES, self.unread):
                copies.setdefault(_opening(block), []).append((index, int(block.times.min())))
                break
        for same in copies.values():
            if same[1:]:  # A file may have grown between two copies.
                same.sort(key=lambda each: -sum(map(len, read_file(self.files[each[0]], _LARGEST_BLOCK, []))))
            (kept, start), *others = same
            self._starts[kept] = start
            reason = f"it is a copy of {self.files[kept]}, so it was left out."
            self.unread += [Unread(str(self.files[index]), 0, reason, True) for index, _ in others]

    def blocks(self) -> Iterator[tuple[int, RequestBlock]]:
        """Yield each block after a time that the requests still to come, this block's too, do not precede.

        A node logs a request when it has answered it, so a slow request can be earlier than that by its own duration.
        """
        waiting = [(time, index) for index, time in self._starts.items()]
        heapq.heapify(waiting)
        # Each node's files are in a folder of their own, or else begin in the same minutes as those of the others.
        together = max(Counter(time // 60_000 for time in self._starts.values()).values())
        size = max(_ALL_BLOCKS // max(len({path.parent for path in self.files}), together), _SMALLEST_BLOCK)
        readers = {
            index: read_file(self.files[index], min(size, self._largest_block), self.unread) for index in self._starts
        }
        while waiting:
            time, index = heapq.heappop(waiting)
            if (block := next(readers[index], None)) is not None:
                self._spans[index] = self._starts[index], max(time, int(block.times.max()))
                heapq.heappush(waiting, (max(time, int(block.times[-3:].min())), index))
                yield time, block

    @property
    def nodes(self) -> int:
        """How many nodes wrote the files. One node's files follow each other, so those that overlap are counted."""
        spans = self._spans.values()
        return max((sum(first <= (a + b) / 2 <= last for first, last in spans) for a, b in spans), default=0)

    @property
    def file_seconds(self) -> float:
        """The time from each file's first request to its last, added up."""
        return sum(last - first for first, last in self._spans.values()) / 1000


def _opening(block: RequestBlock) -> bytes:
    """Two nodes do not begin with the same requests in the same milliseconds, so this identifies a file."""
    first = block.only(np.arange(len(block)) < _OPENING_REQUESTS)
    return first.times.tobytes() + first.texts.hashes().tobytes() + first.values.hashes().tobytes()
