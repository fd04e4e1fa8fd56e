"""Decodes the records of a full query log, in machine code.

A file is a Chronicle Queue: a series of records, each after a little-endian word that holds its length in 30 bits, a
bit for the queue's own metadata, and a bit for "still being written". Records start at multiples of four bytes. A
request's record is a fixed series of named fields, in Chronicle's binary wire format. There is no checksum, so damage
shows only where it breaks that structure. The decoder then searches for the next record.
"""

from dataclasses import dataclass

import numpy as np

from migrate.cql.cells import Cells
from migrate.cql.kernels import DATA, Bytes, Ints, kernel
from migrate.querylog.requests import RequestBlock

MAX_RECORD_BYTES = 64 * 2**20
_MAX_METADATA_BYTES = 2**21
_MAX_MEMBERS = 65_535  # of a batch, and values of a statement: the protocol counts both in two bytes
_EARLIEST_MS, _LATEST_MS = 1_500_000_000_000, 4_102_444_800_000  # before Cassandra 4.0, and the year 2100

_FIELDS = """version type query-start-time protocol-version query-options generated-timestamp generated-now-in-seconds
    keyspace query batch-type queries values""".split()  # noqa: SIM905
_NAMES = np.array([list((bytes([0xC0 + len(name)]) + name.encode()).ljust(32)) for name in _FIELDS], np.uint8)
_VERSION, _TYPE, _TIME, _PROTOCOL, _OPTIONS, _, _, _KEYSPACE, _QUERY, _BATCH_TYPE, _QUERIES, _VALUES = range(12)

# The places in the decoder's state. Positions are relative to the data that it is given.
_AT, _SEARCHING, _LAST, _ENDED, _MEMBERS, _LOST_PLACES, _FIRST_LOST, _LAST_READ, _SLOTS = range(9)
_CLOSED, _UNFINISHED = 1, 2


@kernel(DATA, "i8", "u1[:, ::1]", "i8[::1]", "i8[:, ::1]", "i8[:, ::1]", DATA)
def decode_records(
    data: Bytes, final: int, names: Bytes, state: Ints, requests: Ints, members: Ints, out: Bytes
) -> int:
    """Decode whole records until the data or the room ends, and return how many. See `RecordDecoder` for the columns.

    Every read of `data` is checked against the end of its record. `out` must be four times as long as `data`.
    """
    size, at, count, used, written = len(data), state[_AT], 0, 0, 0
    while at + 4 <= size and count < len(requests) and used + _MAX_MEMBERS <= len(members):
        if at + 12 > size and not final:
            break
        if at % 4 and not state[_SEARCHING]:  # Skip the padding, unless the writer left it out.
            name = (int(data[at + 4]) << 16 | int(data[at + 5]) << 8 | int(data[at + 6])) if at + 7 <= size else 0
            if name != 0xC77665 and name != 0xB90569:
                at += 4 - at % 4
                continue
        word = int(data[at]) | int(data[at + 1]) << 8 | int(data[at + 2]) << 16 | int(data[at + 3]) << 24
        length = word & 0x3FFFFFFF
        end = at + 4 + length
        if not state[_SEARCHING]:
            if at > state[_LAST] and (word == 0 or word >> 31):
                state[_ENDED] = _UNFINISHED if word >> 30 == 2 else _CLOSED
                break
            if word >> 30 == 1 and 0 < length < _MAX_METADATA_BYTES and at + 4 < size and data[at + 4] == 0xB9:
                if end > size:
                    break
                at = end
                continue
        good = word >> 30 == 0 and 8 <= length <= MAX_RECORD_BYTES and at + 12 <= size
        if good:
            for k in range(8):
                good = good and data[at + 4 + k] == names[0, k]
        if good and end > size:
            if not final:
                break
            good = False

        here, field, item, protocol = at + 4, -1, 0, 0
        member, statements, missing, put = used, 1, 0, written
        if good:
            requests[count, 2] = -1
        while good and here < end:
            code = int(data[here])
            here += 1
            if 0xC0 <= code < 0xE0:  # a field's name
                good = (field < 0 or item > 0) and field != _QUERY and field != _VALUES
                good = good and (field != _QUERIES or item == statements + 1) and here + code - 0xC0 <= end
                field += 2 if field == _KEYSPACE and code == names[_BATCH_TYPE, 0] else 1
                item = 0
                if good:
                    for k in range(code - 0xC0 + 1):
                        good = good and data[here - 1 + k] == names[field, k]
                here += code - 0xC0
                continue
            if code == 0x8F:  # padding
                continue

            # A value is a number, or `span` bytes, or null.
            number, span, width, is_number = code, -1, 0, code < 0x80
            if code >= 0xE0:
                span = code - 0xE0
            elif code == 0xB8:  # text, with its length in groups of seven bits
                span, shift, more = 0, 0, True
                while more and here < end and shift < 35:
                    span |= (int(data[here]) & 0x7F) << shift
                    more = data[here] > 0x7F
                    here += 1
                    shift += 7
                good = not more
            elif 0x80 <= code <= 0x82:
                width = 1 << (code - 0x80)
            elif 0xA1 <= code <= 0xA7:
                width, is_number = 1 << (code - (0xA1 if code < 0xA4 else 0xA4)), True
            elif code == 0x90 or code == 0x8E:
                width, is_number = 4, True
            elif code != 0xBB and not is_number:
                good = False
            if not good or here + width > end:
                good = False
                break
            if width:
                number = 0
                for k in range(width):
                    number |= int(data[here + k]) << (8 * k)
                here += width
            if code == 0x8E:  # padding with a length
                here += number
                continue
            if code == 0x90:  # Chronicle writes a whole number as a float if that is exact.
                shift = (number >> 23) - 150
                number = (number & 0x7FFFFF | 0x800000) << shift if 0 <= shift < 32 else -1
            elif 0x80 <= code <= 0x82:  # bytes, after a code for their type
                good = number > 0 and here < end and data[here] == 0x8A
                here += 1
                span = number - 1
            start = here
            here += max(span, 0)
            if not good or here > end or (item and field < _QUERIES):
                good = False
                break

            if field == _VERSION:
                good = is_number and number == 0
            elif field == _TYPE:
                good = span == 12 or span == 5
            elif field == _TIME:
                good = is_number and _EARLIEST_MS < number < _LATEST_MS
                requests[count, 0] = number
            elif field == _PROTOCOL:
                good, protocol = is_number, number
            elif field == _OPTIONS:  # as in the native protocol: the level, flags, values, and the page size
                cell = start + (6 if protocol >= 5 else 3)
                good = cell <= here and data[start] == 0 and data[start + 1] <= 10
                if good:
                    flags, values = int(data[cell - 1]), 0
                    if flags & 1:
                        good = cell + 2 <= here
                        values = (int(data[cell]) << 8 | int(data[cell + 1])) if good else 0
                        cell += 2
                    first, last, number = cell, cell, 0
                    for index in range(values + (flags >> 2 & 1)):
                        if cell + 4 > here:
                            good = False
                            break
                        number = 0
                        for k in range(4):
                            number = number << 8 | int(data[cell + k])
                        cell += 4
                        if index < values:
                            cell += 0 if number >> 31 else number
                            last = cell
                    good = good and cell <= here
                    if good:
                        requests[count, 1] = data[start + 1]
                        requests[count, 3] = flags >> 3 & 1
                        requests[count, 4] = number if flags & 4 and not number >> 31 else 0
                        members[used, 2], members[used, 3], members[used, 4] = put, last - first, values
                        for k in range(last - first):
                            out[np.uint64(put + k)] = data[np.uint64(first + k)]
                        put += last - first
            elif field == _KEYSPACE:
                good = not is_number
                requests[count, 5], requests[count, 6] = start, span
            elif field == _BATCH_TYPE:
                good = 6 <= span <= 8
                requests[count, 2] = 0 if span == 6 else 1 if span == 8 else 2  # LOGGED, UNLOGGED, COUNTER
            elif field == _QUERIES and item == 0:
                good, statements = is_number and 0 <= number <= _MAX_MEMBERS, number
            elif field in (_QUERY, _QUERIES):
                good = span >= 0 and item <= statements
                if good:
                    members[used + max(item - 1, 0), 0], members[used + max(item - 1, 0), 1] = start, span
            elif field == _VALUES and item == 0:
                good = is_number and number == statements
            elif field == _VALUES and not missing:  # the number of the next statement's values
                good = is_number and 0 <= number <= _MAX_MEMBERS and member < used + statements
                if good:
                    members[member, 2], members[member, 3], members[member, 4] = put, 0, number
                    member += 1
                    missing = number
            elif field == _VALUES:
                good = not is_number
                for k in range(4):
                    out[put + k] = (span >> (24 - 8 * k)) & 255
                for k in range(span):
                    out[np.uint64(put + 4 + k)] = data[np.uint64(start + k)]
                put += 4 + max(span, 0)
                members[member - 1, 3] += 4 + max(span, 0)
                missing -= 1
            item += 1

        whole = field == _QUERY or (field == _VALUES and member == used + statements and not missing)
        if good and whole and item and here == end:
            requests[count, 7] = statements
            count += 1
            used += statements
            state[_SEARCHING], state[_LAST_READ] = 0, at
            at, written = end, put
            continue
        if not state[_SEARCHING]:
            if not state[_LOST_PLACES]:
                state[_FIRST_LOST] = at
            state[_LOST_PLACES] += 1
            state[_SEARCHING] = 1
        at += 1
        while at + 12 <= size and data[at + 4] != 0xC7:
            at += 1
    state[_AT], state[_MEMBERS] = at, used
    return count


@dataclass(frozen=True)
class Loss:
    """The parts of a file that could not be decoded."""

    places: int
    first_at: int
    to_the_end: bool  # whether the last of these parts runs to the end of the file


class RecordDecoder:
    """Decodes one file from the pieces in which it is read.

    `last_record` is the position of the last record according to the file's header. Before it, an empty word is damage
    and not the end.
    """

    def __init__(self, last_record: int) -> None:
        self._last_record = last_record
        self._state = np.zeros(_SLOTS, np.int64)
        self._pending = b""
        self._offset = 0  # of `_pending` in the file
        self._first_lost = self._last_read = -1
        self.is_hungry = True  # False while whole records may be left over from the last piece

    @property
    def has_ended(self) -> bool:
        return bool(self._state[_ENDED])

    @property
    def is_unfinished(self) -> bool:
        """Whether the file ends in a record that the node was still writing."""
        return bool(self._state[_ENDED] == _UNFINISHED)

    @property
    def rest(self) -> bytes:
        """What was given and not decoded."""
        return self._pending

    def decode(self, piece: bytes, final: bool) -> RequestBlock:
        """Return the requests that this piece completes."""
        state, pending = self._state, self._pending + piece
        data = np.frombuffer(pending, np.uint8)
        # time, level, kind of batch, whether it continues a result, page size, keyspace's start and length, members
        requests = np.empty((len(data) // 128 + 1, 8), np.int64)
        # the text's start and length, the values' start and length in `values`, and their number
        members = np.empty((len(data) // 32 + _MAX_MEMBERS, 5), np.int64)
        values = np.empty(4 * len(data), np.uint8)
        state[_LAST] = self._last_record - self._offset
        count = decode_records(data, int(final), _NAMES, state, requests, members, values)

        if state[_LOST_PLACES] and self._first_lost < 0:
            self._first_lost = self._offset + int(state[_FIRST_LOST])
        if count:
            self._last_read = self._offset + int(state[_LAST_READ])
        self.is_hungry = count < len(requests) and state[_MEMBERS] + _MAX_MEMBERS <= len(members)
        done = min(int(state[_AT]), len(data)) & ~3  # what is kept stays aligned
        self._pending, self._offset = pending[done:], self._offset + done
        state[_AT] -= done
        requests, members = requests[:count].T.copy(), members[: state[_MEMBERS]].T.copy()
        times, levels, kinds, continued, page_sizes, keyspace_starts, keyspace_lengths, counts = requests
        keyspaces = Cells(data, keyspace_starts, keyspace_lengths)
        texts, bound = Cells(data, members[0], members[1]), Cells(values, members[2], members[3])
        return RequestBlock(
            times, levels, kinds, continued > 0, page_sizes, keyspaces, counts, texts, bound, members[4]
        )

    def loss(self) -> Loss | None:
        """Say what was not read. Call it after the final piece."""
        places = int(self._state[_LOST_PLACES])
        at = (self._offset + int(self._state[_AT]) + 3) & ~3
        is_cut = not self.has_ended and (self._last_read < self._last_record or any(self._pending[self._state[_AT] :]))
        if not (places or is_cut):
            return None
        return Loss(max(places, 1), self._first_lost if places else at, bool(self._state[_SEARCHING] or is_cut))
