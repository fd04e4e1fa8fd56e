"""The loop that finds the keys in a run of commit-log entries, compiled to machine code.

An entry is a size, a checksum, a mutation and another checksum. A mutation is one or more partition updates, in the
form of Cassandra's `UnfilteredRowIteratorSerializer`. Nothing in it carries its own length, so every cell is stepped
over. The kernel checks its own bounds: a position past the end of the mutation stays there, and fails the mutation.

The functions share an array called `state`, whose slots are named below.
"""

from migrate.cql.kernels import DATA, Bytes, Ints, kernel

# The kinds of record. From MARKER on, the kind is MARKER plus Cassandra's number for the kind of bound.
ROW, DELETED_ROW, STATICS, DELETED_PARTITION, UNPARSED, MARKER = range(6)
NEXT_ENTRY, ENTRY_COUNT, _AT, _END, _OUT, _RECORDS, _FULL, _TABLE, _PARTITION, _PARTITION_END, _SIZES = range(11)
_MOST_COLUMNS = 4096  # static ones, and as many regular ones, in one update
STATE_SLOTS = _SIZES + 2 * _MOST_COLUMNS

# The flags of a partition update, a row and a cell.
_EMPTY, _PARTITION_DELETION, _STATIC_ROW, _ROW_ESTIMATE = 1, 4, 8, 16
_LAST, _IS_MARKER, _TIMESTAMP, _TTL, _DELETION, _ALL_COLUMNS, _COMPLEX_DELETION, _EXTENDED = (2**n for n in range(8))
_CELL_DELETED, _CELL_EXPIRING, _NO_VALUE, _ROW_TIMESTAMP, _ROW_TTL = (2**n for n in range(5))

_ROW_OF_INTS, _TABLE_OF_INTS = "i8[::1]", "i8[:, ::1]"


@kernel(DATA, _TABLE_OF_INTS, _TABLE_OF_INTS, DATA, _TABLE_OF_INTS, _ROW_OF_INTS)
def find_keys(data: Bytes, names: Ints, tables: Ints, keys: Bytes, records: Ints, state: Ints) -> int:
    """Parse entries from `state[NEXT_ENTRY]` until the data ends or the output is full, and count the records.

    `names` has sorted rows of a hash and its meaning: a table's index, or the size of a column's values. A row of
    `tables` has the number of partition columns, the number of clustering columns, and the size of each of those.
    A record is a kind, a table's index, and the span of a packed key in `keys`. For UNPARSED it has the span of the
    mutation in `data`.
    """
    state[_OUT] = state[_RECORDS] = 0
    while state[NEXT_ENTRY] + 12 <= len(data) and state[_RECORDS] < len(records):
        start, size = state[NEXT_ENTRY] + 8, 0
        for index in range(start - 8, start - 4):
            size = size << 8 | int(data[index])
        end, count, out = min(start + size, len(data) - 4), state[_RECORDS], state[_OUT]
        state[_AT], state[_END], state[_FULL] = start, end, 0
        updates = _number(data, state)
        while updates > 0 and state[_AT] < end:
            updates -= 1
            _update(data, names, tables, keys, records, state)
        if updates > 0 or state[_AT] != end:
            if state[_FULL] and count > 0:
                return int(count)  # the caller comes back for this entry with room to spare
            records[count, 0], records[count, 1], records[count, 2], records[count, 3] = UNPARSED, -1, start, end
            state[_RECORDS], state[_OUT] = count + 1, out
        state[NEXT_ENTRY] = end + 4
        state[ENTRY_COUNT] += 1
    if state[NEXT_ENTRY] + 12 > len(data):
        state[NEXT_ENTRY] = len(data)
    return int(state[_RECORDS])


def table_hash(table_id: bytes) -> int:
    return _hash(table_id, 0, len(table_id), 0)


def column_hash(table_id: bytes, name: bytes) -> int:
    """It differs from the table's own hash even for the nameless column of COMPACT STORAGE."""
    return _hash(name, 0, len(name), table_hash(table_id) ^ 1)


def _hash(data: Bytes | bytes, start: int, stop: int, value: int) -> int:
    """It is kept to 56 bits so that nothing overflows."""
    for index in range(start, stop):
        value = ((value & 2**40 - 1) * 1_000_003 + (value >> 40) * 0x2545F4914F6D + int(data[index]) + 1) & 2**56 - 1
    return value


def _look_up(names: Ints, wanted: int, state: Ints) -> int:
    low, high = 0, len(names)
    while low < high:
        middle = (low + high) >> 1
        if names[middle, 0] < wanted:
            low = middle + 1
        else:
            high = middle
    if low < len(names) and names[low, 0] == wanted:
        return int(names[low, 1])
    state[_AT] = state[_END] + 1
    return 0


def _byte(data: Bytes, state: Ints) -> int:
    state[_AT] += 1
    return int(data[state[_AT] - 1]) if state[_AT] <= state[_END] else 0


def _number(data: Bytes, state: Ints) -> int:
    """Read an unsigned vint. Only a time can need all 64 bits, and those are not used, so the top bit is dropped."""
    first, extra = _byte(data, state), 0
    while extra < 8 and first & 128 >> extra:
        extra += 1
    value = first & 255 >> extra
    for _ in range(extra):
        value = (value & 2**55 - 1) << 8 | _byte(data, state)
    return value


def _skip_numbers(data: Bytes, count: int, state: Ints) -> None:
    while count > 0 and state[_AT] <= state[_END]:
        count -= 1
        _number(data, state)


def _value(data: Bytes, size: int, state: Ints) -> int:
    """Step over a value, which starts with its length unless `size` is positive. Return its length if it is whole."""
    length = size if size > 0 else _number(data, state)
    if length > state[_END] - state[_AT]:
        state[_AT] = state[_END] + 1
        return 0
    state[_AT] += length
    return length


def _put(data: Bytes, length: int, keys: Bytes, state: Ints) -> None:
    """Add the bytes that were just stepped over to `keys` as a cell, if it fits. A length of -1 is null."""
    out = state[_OUT]
    state[_OUT] += 4 + max(length, 0)
    if state[_OUT] <= len(keys):
        for index in range(4):
            keys[out + index] = length >> (24 - 8 * index) & 255
        for index in range(length):
            keys[out + 4 + index] = data[state[_AT] - length + index]


def _update(data: Bytes, names: Ints, tables: Ints, keys: Bytes, records: Ints, state: Ints) -> None:
    at = int(state[_AT])
    state[_AT] += 16
    table = _hash(data, at, min(at + 16, int(state[_END])), 0)
    state[_TABLE] = _look_up(names, table, state)
    if state[_AT] > state[_END] or not 0 <= state[_TABLE] < len(tables):
        state[_AT] = state[_END] + 1
        return
    shape = tables[state[_TABLE]]
    _partition_key(data, shape[0], keys, state)
    flags = _byte(data, state)
    if flags & _EMPTY:
        return
    for _ in range(3):  # the least timestamp, deletion time and TTL
        _number(data, state)
    sizes = state[_SIZES:]
    statics = sizes[: _columns(data, names, table, sizes, state) if flags & _STATIC_ROW else 0]
    sizes = sizes[_MOST_COLUMNS:]
    regulars = sizes[: _columns(data, names, table, sizes, state)]
    if flags & _PARTITION_DELETION:
        _record(data, DELETED_PARTITION, shape[:0], keys, records, state)
        _number(data, state)
        _number(data, state)
    if flags & _STATIC_ROW:
        row = _byte(data, state)
        state[_AT] += 1  # the second byte of flags, which says that it is static
        _record(data, STATICS, shape[:0], keys, records, state)
        _row(data, row, statics, state)
    if flags & _ROW_ESTIMATE:
        _number(data, state)
    _rows_and_markers(data, shape[2 : 2 + shape[1]], regulars, keys, records, state)


def _partition_key(data: Bytes, columns: int, keys: Bytes, state: Ints) -> None:
    """Pack the key into `keys`, from where each record copies it."""
    length = _number(data, state)
    end = state[_AT] + min(length, state[_END] + 1)
    state[_PARTITION] = state[_OUT]
    for _ in range(columns):
        if columns > 1:  # each value has a two-byte length before it and a zero byte after it
            length = _byte(data, state) * 256
            length += _byte(data, state)
        _put(data, _value(data, length, state) if length else 0, keys, state)
        state[_AT] += columns > 1
    state[_PARTITION_END] = state[_OUT]
    if state[_AT] != end:
        state[_AT] = state[_END] + 1


def _columns(data: Bytes, names: Ints, table: int, sizes: Ints, state: Ints) -> int:
    """Read a list of columns' names, fill `sizes`, and return how many there are."""
    count = _number(data, state)
    if count > _MOST_COLUMNS:
        state[_AT] = state[_END] + 1
        return 0
    for column in range(count):
        length = _value(data, 0, state)
        sizes[column] = _look_up(names, _hash(data, state[_AT] - length, state[_AT], table ^ 1), state)
    return count


def _rows_and_markers(data: Bytes, clustering: Ints, sizes: Ints, keys: Bytes, records: Ints, state: Ints) -> None:
    while state[_AT] <= state[_END]:
        flags = _byte(data, state)
        if flags & _LAST:
            return
        if flags & _IS_MARKER:
            bound = _byte(data, state)
            values = _byte(data, state) * 256
            values += _byte(data, state)
            if values > len(clustering):
                state[_AT] = state[_END] + 1
            _record(data, MARKER + bound, clustering[:values], keys, records, state)
            _skip_numbers(data, 4 if bound == 2 or bound == 5 else 2, state)  # a boundary has two deletion times
        else:
            state[_AT] += 1 if flags & _EXTENDED else 0
            _record(data, DELETED_ROW if flags & _DELETION else ROW, clustering, keys, records, state)
            _row(data, flags, sizes, state)


def _record(data: Bytes, kind: int, clustering: Ints, keys: Bytes, records: Ints, state: Ints) -> None:
    """Read clustering values of these sizes, and record them behind the partition key."""
    start, length, header = state[_OUT], state[_PARTITION_END] - state[_PARTITION], 0
    state[_OUT] += length
    for index in range(length if state[_OUT] <= len(keys) else 0):
        keys[start + index] = keys[state[_PARTITION] + index]
    for index in range(len(clustering)):
        header = header >> 2 if index & 31 else _number(data, state)  # two bits for each value: empty, and null
        length = -1 if header & 2 else 0 if header & 1 else _value(data, clustering[index], state)
        _put(data, length, keys, state)
    count = state[_RECORDS]
    if state[_OUT] > len(keys) or count >= len(records):
        state[_FULL], state[_AT] = 1, state[_END] + 1
    else:
        records[count, 0], records[count, 1] = kind, state[_TABLE]
        records[count, 2], records[count, 3] = start, state[_OUT]
        state[_RECORDS] += 1


def _row(data: Bytes, flags: int, sizes: Ints, state: Ints) -> None:
    """Step over a row's times and cells. `sizes` are those of the update's columns, of which it may lack some."""
    times = (1 if flags & _TIMESTAMP else 0) + (2 if flags & _TTL else 0) + (2 if flags & _DELETION else 0)
    _skip_numbers(data, times, state)
    missing = 0 if flags & _ALL_COLUMNS else _number(data, state)
    if len(sizes) < 64:  # a bitmap of the missing columns
        for column in range(len(sizes)):
            if not missing >> column & 1:
                _cells(data, flags, sizes[column], state)
        return
    # A count of the missing columns, and then the indexes of either those or the others, whichever are fewer.
    lists_present = len(sizes) - missing < len(sizes) // 2
    listed, list_at = len(sizes) - missing if lists_present else missing, state[_AT]
    _skip_numbers(data, listed, state)
    for column in range(len(sizes)):
        at, state[_AT] = state[_AT], list_at
        is_listed = listed > 0 and _number(data, state) == column
        if is_listed:
            listed, list_at = listed - 1, state[_AT]
        state[_AT] = at
        if is_listed == lists_present:
            _cells(data, flags, sizes[column], state)


def _cells(data: Bytes, row_flags: int, size: int, state: Ints) -> None:
    """Step over one column of a row. A negative `size` is that of a column with a cell for each element."""
    count = 1
    if size < 0:
        _skip_numbers(data, 2 if row_flags & _COMPLEX_DELETION else 0, state)
        count = _number(data, state)
    while count > 0 and state[_AT] <= state[_END]:
        count -= 1
        flags = _byte(data, state)
        times = 0 if flags & _ROW_TTL else 2 if flags & _CELL_EXPIRING else flags & _CELL_DELETED
        _skip_numbers(data, times + (0 if flags & _ROW_TIMESTAMP else 1), state)
        if size < 0:
            _value(data, size, state)  # the element's path
        if not flags & _NO_VALUE:
            _value(data, size, state)
