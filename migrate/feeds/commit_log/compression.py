"""Decompresses a section of a compressed commit log, which the reader passes on as it is."""

import zlib

from migrate.feeds.commit_log.reader import COMPRESSORS

MOST_PLAIN_BYTES = 2**27  # four times the usual size of a whole segment
_MOST_EMPTY_BYTES = 16  # what a compressor makes of nothing
_CODECS = {"LZ4Compressor": "lz4_raw", "SnappyCompressor": "snappy", "ZstdCompressor": "zstd"}


def decompress(body: bytes) -> bytes | None:
    """`body` has the compressor's number, the plain length and the compressed bytes. Returns None if it is damaged."""
    import pyarrow  # not at the top, since most logs are not compressed

    size, data = int.from_bytes(body[1:5]), memoryview(body)[5:]
    if len(body) < 5 or body[0] >= len(COMPRESSORS) or size > MOST_PLAIN_BYTES:
        return None
    if size == 0:
        return b"" if len(data) <= _MOST_EMPTY_BYTES else None
    codec = _CODECS.get(COMPRESSORS[body[0]])
    if codec == "lz4_raw":  # Cassandra puts the plain length before an LZ4 block once more
        if int.from_bytes(data[:4], "little") != size:
            return None
        data = data[4:]
    try:
        if codec is None:
            plain = zlib.decompressobj().decompress(data, size + 1)
        else:
            plain = pyarrow.decompress(data, size, codec, asbytes=True)
    except (zlib.error, OSError, pyarrow.ArrowException):
        return None
    return plain if len(plain) == size else None
