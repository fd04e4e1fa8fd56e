"""Writes full query logs as Cassandra 5.0 does, for traffic that is too large or too odd to record from a node."""

import gzip
import struct

from tests.querylog.application import LOGS

START_MS = 1_790_000_000_000
_LEVELS = {"ONE": 1, "QUORUM": 4, "LOCAL_QUORUM": 6, "LOCAL_ONE": 10}


def recorded(version):
    return gzip.decompress((LOGS / f"{version}.cq4.gz").read_bytes())


def _name(name):
    return bytes([0xC0 + len(name)]) + name.encode()


def _number(number):
    if number > 2**31 and struct.unpack("<f", struct.pack("<f", number))[0] == number:
        return b"\x90" + struct.pack("<f", number)
    return b"\xa1" + bytes([number]) if number < 256 else b"\xa7" + struct.pack("<q", number)


def _text(text):
    if text is None:
        return b"\xbb"
    data, length = text.encode(), bytearray()
    if (size := len(data)) < 32:
        return bytes([0xE0 + size]) + data
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return b"\xb8" + length + bytes([size]) + data


def _bytes(data):
    if data is None:
        return b"\xbb"
    size = len(data) + 1
    return (b"\x80" + bytes([size]) if size < 256 else b"\x82" + struct.pack("<I", size)) + b"\x8a" + data


def record(time_ms, *members, level="LOCAL_QUORUM", batch=None, keyspace=None):
    """Each member is a text and a list of encoded values."""
    values = () if batch else members[0][1]
    cells = b"".join(b"\xff" * 4 if each is None else struct.pack(">i", len(each)) + each for each in values)
    options = struct.pack(">HB", _LEVELS[level], bool(values)) + (struct.pack(">H", len(values)) + cells) * bool(values)
    fields = {
        "version": _number(0),
        "type": _text("batch" if batch else "single-query"),
        "query-start-time": _number(time_ms),
        "protocol-version": _number(4),
        "query-options": _bytes(options),
        "generated-timestamp": b"\x90\0\0\0\xdf",
        "generated-now-in-seconds": b"\xa6" + struct.pack("<i", time_ms // 1000),
        "keyspace": _text(keyspace),
    }
    if batch:
        lists = (_number(len(own)) + b"".join(map(_bytes, own)) for _, own in members)
        fields["batch-type"] = _text(batch)
        fields["queries"] = _number(len(members)) + b"".join(_text(text) for text, _ in members)
        fields["values"] = _number(len(members)) + b"".join(lists)
    else:
        fields["query"] = _text(members[0][0])
    body = b"".join(_name(name) + value for name, value in fields.items())
    return struct.pack("<I", len(body)) + body + bytes(-len(body) % 4)


def header(last_record):
    """The header of a real file, with another position for its last record."""
    real = recorded("5.0")[:200]
    at = real.index(b"\x8d") + 17
    return real[:at] + struct.pack("<Q", last_record) + real[at + 8 :]


def write_log(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(header(0))
        last = 0
        for each in records:
            last = file.tell()
            file.write(each)
        file.write(bytes(64))
        file.seek(0)
        file.write(header(last))
    return path
