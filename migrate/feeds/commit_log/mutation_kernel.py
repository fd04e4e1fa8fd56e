"""The loop that finds the keys in a run of commit-log entries, compiled to machine code.

An entry is a size, a checksum, a mutation and another checksum. A mutation is one or more partition updates, in the
form of Cassandra's `UnfilteredRowIteratorSerializer`. Nothing in it carries its own length, so every cell is stepped
over. The kernel checks its own bounds: a position past the end of the mutation stays there, and fails the mutation.
"""

from migrate.cql.kernels import DATA, GRID, INTS, Bytes, Ints, kernel

# The kinds of record. From MARKER on, the kind is MARKER plus Cassandra's number for the kind of bound.
ROW, DELETED_ROW, STATICS, DELETED_PARTITION, UNPARSED, MARKER = range(6)
MOST_COLUMNS = 4096  # in one update

# Names are found by a polynomial hash, which is kept to 56 bits so that nothing overflows.
_HASH_MASK = 2**56 - 1


def column_hash(table_id: bytes, name: bytes) -> int:
    """It differs from the table's own hash even for the nameless column of COMPACT STORAGE."""
    return name_hash(name, name_hash(table_id) ^ 1)


def name_hash(name: bytes, value: int = 0) -> int:
    """The hash by which the kernel looks up a table's id."""
    for byte in name:
        value = ((value & 0xFFFFFFFFFF) * 1_000_003 + (value >> 40) * 0x2545F4914F6D + byte + 1) & _HASH_MASK
    return value


@kernel(DATA, GRID, GRID, INTS, DATA, GRID, INTS)
def find_keys(data: Bytes, names: Ints, tables: Ints, sizes: Ints, keys: Bytes, records: Ints, progress: Ints) -> int:
    """Parse entries from the offset `progress[0]` until the data ends or the output is full, and count the records.

    `names` has sorted rows of a hash and its meaning: a table's index, or the size of a column's values. A row of
    `tables` has the number of partition columns, the number of clustering columns, and the size of each of those.
    `sizes` is room for twice MOST_COLUMNS. A record is a kind, a table's index, and the span of a packed key in `keys`.
    For UNPARSED it has the span of the mutation in `data`. `progress` gets the next offset and adds up the entries.
    """

    def byte(at: int, end: int) -> int:
        return int(data[at]) if at < end else 0

    def number(at: int, end: int) -> tuple[int, int]:
        """An unsigned vint, and the position after it."""
        first = int(data[at]) if at < end else 0
        extra = 0
        while extra < 8 and first & (128 >> extra):
            extra += 1
        value = first & (255 >> extra)
        if at + extra >= end:
            value, extra = 0, end - at
        else:
            for index in range(extra):
                value = ((value & 0x7FFFFFFFFFFFFF) << 8) | int(data[at + 1 + index])
        return value, at + 1 + extra

    def skip_numbers(at: int, end: int, count: int) -> int:
        while count > 0 and at < end:
            extra = 0
            while extra < 8 and data[at] & (128 >> extra):
                extra += 1
            at += 1 + extra
            count -= 1
        return at + count

    def look_up(value: int, start: int, stop: int) -> tuple[int, int]:
        """Continue a hash over these bytes. Return it, and its row in `names` or -1."""
        for index in range(start, stop):
            value = (
                (value & 0xFFFFFFFFFF) * 1_000_003 + (value >> 40) * 0x2545F4914F6D + int(data[index]) + 1
            ) & _HASH_MASK
        low, high = 0, len(names)
        while low < high:
            middle = (low + high) >> 1
            if names[middle, 0] < value:
                low = middle + 1
            else:
                high = middle
        return value, low if low < len(names) and names[low, 0] == value else -1

    def put(out: int, start: int, length: int) -> int:
        """Add a cell to `keys` if it fits, and return the position after it. A length of -1 is null."""
        if out + 4 + max(length, 0) <= len(keys):
            for index in range(4):
                keys[out + index] = (length >> (24 - 8 * index)) & 255
            for index in range(length):
                keys[out + 4 + index] = data[start + index]
        return out + 4 + max(length, 0)

    entry, count, out = int(progress[0]), 0, 0
    while entry + 12 <= len(data) and count < len(records):
        size = 0
        for index in range(4):
            size = (size << 8) | int(data[entry + index])
        end = min(entry + 8 + size, len(data) - 4)
        failed = end + 1
        first_record, first_out, full = count, out, False
        updates, at = number(entry + 8, end)
        while updates > 0 and at + 16 < end:
            updates -= 1
            table_hash, found = look_up(0, at, at + 16)
            table = int(names[found, 1]) if found >= 0 else -1
            key_length, key = number(at + 16, end)
            if table < 0 or table >= len(tables) or key_length >= end - key:
                at = failed
                break

            # The packed partition key is written once here, and copied for each record.
            partition, at, key_end = out, key, key + key_length
            composite = 1 if tables[table, 0] > 1 else 0
            for _ in range(tables[table, 0]):
                length = byte(at, end) * 256 + byte(at + 1, end) if composite else key_length
                at += 2 * composite
                if at + length <= key_end:
                    out = put(out, at, length)
                at += length + composite
            partition_end = out
            if at != key_end:
                at = failed
                break
            update_flags = byte(at, end)
            at += 1
            if update_flags & 1:  # empty
                continue

            at = skip_numbers(at, end, 3)  # the least timestamp, deletion time and TTL
            static_columns = regular_columns = 0
            for group in range(0 if update_flags & 8 else 1, 2):
                columns, at = number(at, end)
                if columns > MOST_COLUMNS:
                    columns, at = 0, failed
                for column in range(columns):
                    length, at = number(at, end)
                    found = look_up(table_hash ^ 1, at, at + length)[1] if 0 <= length <= end - at else -1
                    if found < 0:
                        at = failed
                        break
                    sizes[static_columns + column] = names[found, 1]
                    at += length
                if group == 0:
                    static_columns = columns
                else:
                    regular_columns = columns

            # Each turn gives one record: the partition's deletion, then its static row, then its rows and markers.
            deletion, static, estimate = update_flags & 4, update_flags & 8, update_flags & 16
            while at <= end:
                flags = values = columns = first_column = 0
                if deletion:
                    kind, deletion, numbers = DELETED_PARTITION, 0, 2
                else:
                    if estimate and not static:
                        at, estimate = skip_numbers(at, end, 1), 0
                    flags = byte(at, end)
                    at += 2 if flags & 128 else 1
                    if flags & 1:
                        break
                    numbers = (flags >> 2 & 1) + (flags >> 2 & 2) + (flags >> 3 & 2)  # timestamp, TTL and deletion
                    if static:
                        kind, static, columns = STATICS, 0, static_columns
                    elif flags & 2:
                        bound = byte(at, end)
                        kind, numbers = MARKER + bound, 4 if bound == 2 or bound == 5 else 2
                        values = byte(at + 1, end) * 256 + byte(at + 2, end)
                        at += 3
                        if values > tables[table, 1]:
                            values, at = 0, failed
                    else:
                        kind, values = DELETED_ROW if flags & 16 else ROW, int(tables[table, 1])
                        first_column, columns = static_columns, regular_columns

                start = out
                out += partition_end - partition
                for index in range(partition_end - partition if out <= len(keys) else 0):
                    keys[start + index] = keys[partition + index]
                header = 0
                for index in range(values):
                    if index & 31 == 0:
                        header, at = number(at, end)
                    state = header >> (2 * (index & 31)) & 3
                    length = 0 if state else int(tables[table, 2 + index])
                    if state == 0 and length <= 0:
                        length, at = number(at, end)
                    if length > end - at:
                        at = failed
                        break
                    out = put(out, at, -1 if state & 2 else length)
                    at += length
                if out > len(keys) or count >= len(records):
                    full, at = True, failed
                    break
                records[count, 0], records[count, 1], records[count, 2], records[count, 3] = kind, table, start, out
                count += 1
                at = skip_numbers(at, end, numbers)
                if kind == DELETED_PARTITION or kind >= MARKER:
                    continue

                # Below 64 columns, a bitmap has the missing ones. Otherwise the smaller of the two sets is listed.
                missing = listed = list_at = 0
                lists_present = False
                if not flags & 32:
                    missing, at = number(at, end)
                    if columns >= 64:
                        lists_present = columns - missing < columns // 2
                        listed, list_at = columns - missing if lists_present else missing, at
                        at = skip_numbers(at, end, listed) if missing <= columns else failed
                for column in range(columns):
                    present = columns >= 64 or not missing >> column & 1
                    if columns >= 64:
                        present = not lists_present
                        if listed > 0:
                            next_listed, after = number(list_at, end)
                            if next_listed == column:
                                present, listed, list_at = lists_present, listed - 1, after
                    if not present:
                        continue
                    size, cells = int(sizes[first_column + column]), 1
                    if size < 0:
                        cells, at = number(skip_numbers(at, end, 2 if flags & 64 else 0), end)
                    while cells > 0 and at <= end:
                        cells -= 1
                        cell = byte(at, end)
                        numbers = 0 if cell & 8 else 1
                        if not cell & 16:
                            numbers += 2 if cell & 2 else cell & 1
                        at = skip_numbers(at + 1, end, numbers)
                        for _ in range((1 if size < 0 else 0) + (0 if cell & 4 else 1)):  # the path and the value
                            length = size
                            if size <= 0:
                                length, at = number(at, end)
                            at += min(length, failed)

        if updates > 0 or at != end:
            count, out = first_record, first_out
            if full and count > 0:
                break  # the caller comes back for this entry with room to spare
            records[count, 0], records[count, 1], records[count, 2], records[count, 3] = UNPARSED, -1, entry + 8, end
            count += 1
        entry = end + 4
        progress[1] += 1
    progress[0] = entry if entry + 12 <= len(data) else len(data)
    return count
