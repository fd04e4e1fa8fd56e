"""Computes the tokens of partition keys as Cassandra's partitioners do, a page of keys at a time."""

from collections.abc import Sequence
from hashlib import md5

import numpy as np

from migrate.cluster.ring import Ring
from migrate.cql.cells import Cells
from migrate.cql.kernels import DATA, GRID, Bytes, Ints, kernel


def stored_key(partition_key: Sequence[bytes | None]) -> bytes:
    """Return the bytes that Cassandra hashes, and by which it orders the partitions of one token."""
    parts = [part or b"" for part in partition_key]
    return parts[0] if len(parts) == 1 else b"".join((len(part) % 2**16).to_bytes(2) + part + b"\0" for part in parts)


def tokens_of(keys: Cells, ring: Ring) -> np.ndarray:
    """Return the token of each row of partition keys. Those of RandomPartitioner are Python integers."""
    if ring.token_bytes is None:
        digests = (md5(stored_key(keys.row(row)), usedforsecurity=False).digest() for row in range(len(keys)))
        return np.array([abs(int.from_bytes(digest, signed=True)) for digest in digests], object)
    tokens = np.empty(len(keys), np.int64)
    room = np.empty(int(keys.row_sizes().max(initial=0)) + 3 * keys.starts.shape[1], np.uint8)
    _murmur3(keys.data, keys.starts, keys.lengths, room, tokens)
    return tokens


@kernel(DATA, GRID, GRID, "u1[::1]", "i8[::1]")
def _murmur3(data: Bytes, starts: Ints, lengths: Ints, key: Bytes, out: Ints) -> None:
    """The first half of the 128-bit MurmurHash3. Cassandra differs from it in taking the last bytes as signed."""
    c1, c2 = np.uint64(0x87C37B91114253D5), np.uint64(0x4CF5AD432745937F)

    def rotate(word: np.uint64, bits: int) -> np.uint64:
        return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))

    def word_at(at: int, size: int, signed: bool) -> np.uint64:
        word = np.uint64(0)
        for k in range(size):
            byte = np.uint64(key[at + k])
            if signed and byte > np.uint64(127):
                byte |= np.uint64(0xFFFFFFFFFFFFFF00)
            word ^= byte << np.uint64(8 * k)
        return word

    def finalize(word: np.uint64) -> np.uint64:
        word = (word ^ (word >> np.uint64(33))) * np.uint64(0xFF51AFD7ED558CCD)
        word = (word ^ (word >> np.uint64(33))) * np.uint64(0xC4CEB9FE1A85EC53)
        return word ^ (word >> np.uint64(33))

    composite = starts.shape[1] > 1
    for row in range(starts.shape[0]):
        size = 0
        for column in range(starts.shape[1]):
            length = max(lengths[row, column], 0)
            if composite:
                key[size] = (length >> 8) & 255
                key[size + 1] = length & 255
                key[size + 2 + length] = 0
                size += 2
            for k in range(length):
                key[size + k] = data[starts[row, column] + k]
            size += length + (1 if composite else 0)
        h1 = h2 = np.uint64(0)
        tail = size & ~15
        for at in range(0, tail, 16):
            h1 ^= rotate(word_at(at, 8, False) * c1, 31) * c2
            h1 = (rotate(h1, 27) + h2) * np.uint64(5) + np.uint64(0x52DCE729)
            h2 ^= rotate(word_at(at + 8, 8, False) * c2, 33) * c1
            h2 = (rotate(h2, 31) + h1) * np.uint64(5) + np.uint64(0x38495AB5)
        h1 ^= (rotate(word_at(tail, min(size - tail, 8), True) * c1, 31) * c2) ^ np.uint64(size)
        h2 ^= (rotate(word_at(tail + 8, size - tail - 8, True) * c2, 33) * c1) ^ np.uint64(size)
        out[row] = np.int64(finalize(h1 + h2) + finalize(h1 + h2 + h2))
