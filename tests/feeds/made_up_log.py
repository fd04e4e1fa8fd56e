"""Writes a commit log as Cassandra does, for the faults that a real node cannot be made to have on request."""

import json
import struct
import zlib
from pathlib import Path

import pyarrow
from cassandra.marshal import uvint_pack

SEGMENT_BYTES = 2**25


def _sized(value):
    return uvint_pack(len(value)) + value


def _checksum(data):
    return struct.pack(">I", zlib.crc32(data))


def upsert(table_id, key, value=b"x", clustering=b"", columns=(b"v",)):
    """The mutation for an INSERT of text columns. `clustering` is the bytes of one column of fixed size."""
    header = b"\x10\xfc\x11\x22\x33\x44\x55\x66\0\0" + uvint_pack(len(columns)) + b"".join(map(_sized, columns))
    row = b"\x24" + (b"\0" + clustering if clustering else b"") + b"\0" + (b"\x08" + _sized(value)) * len(columns)
    return b"\1" + table_id + _sized(key) + header + b"\1" + row + b"\1"


def entry(mutation):
    size = struct.pack(">I", len(mutation))
    return size + _checksum(size) + mutation + _checksum(size + mutation)


def compressed(name, plain):
    if name == "DeflateCompressor":
        return zlib.compress(plain)
    codec = {"LZ4Compressor": "lz4_raw", "SnappyCompressor": "snappy", "ZstdCompressor": "zstd"}[name]
    return (struct.pack("<I", len(plain)) if codec == "lz4_raw" else b"") + pyarrow.compress(plain, codec, asbytes=True)


class MadeUpSegment:
    def __init__(self, folder, number, version=7, **parameters):
        self.path = Path(folder, f"CommitLog-{version}-{number}.log")
        self.compressor = parameters.get("compressionClass")
        self._id = struct.pack(">II", number & 0xFFFFFFFF, number >> 32)
        text = json.dumps(parameters).encode()
        checksum = _checksum(struct.pack(">I", version) + self._id + struct.pack(">I", len(text)) + text)
        header = struct.pack(">IQH", version, number, len(text)) + text + checksum
        with self.path.open("wb") as file:
            file.truncate(0 if self.compressor else SEGMENT_BYTES)
            file.write(header)
        self.marker = len(header)

    def put(self, data, offset=0):
        """Write at this distance after the open marker, which stays open."""
        self._write(data, self.marker + 8 + offset)

    def mark(self, length):
        end = self.marker + 8 + length
        self._write(struct.pack(">I", end) + _checksum(self._id + struct.pack(">I", self.marker)), self.marker)
        self.marker = end

    def add(self, section):
        if self.compressor:
            section = struct.pack(">I", len(section)) + compressed(self.compressor, section)
        self.put(section)
        self.mark(len(section))

    def _write(self, data, at):
        with self.path.open("r+b") as file:
            file.seek(at)
            file.write(data)


class MadeUpLog:
    """Like Cassandra, it keeps a spare segment after the one in use."""

    def __init__(self, folder, number, **parameters):
        self.folder, self.number, self._parameters = Path(folder), number, parameters
        self.folder.mkdir(parents=True, exist_ok=True)
        self.spare = MadeUpSegment(folder, number, **parameters)
        self.roll()

    def roll(self):
        self.number += 1
        self.current, self.spare = self.spare, MadeUpSegment(self.folder, self.number, **self._parameters)

    def add(self, section):
        if self.current.marker + len(section) + 16 > SEGMENT_BYTES:
            self.roll()
        self.current.add(section)
