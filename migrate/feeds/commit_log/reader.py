"""Reads a Cassandra node's commit log for keyspaces-migrate. It needs only Python 3.6, and writes only its spool.

    python3 reader.py FOLDER

runs the reader whose private spool is FOLDER in the foreground. Usually the follower sends this file through its shell
instead, and calls `attach`, which starts the reader in the background unless it is running, and relays to it.

The follower sends lines of JSON: first a request with the settings and its position, and then pings and
acknowledgements. The reader sends frames. ENTRIES, COMPRESSED and GAP frames pass through the spool, and a position is
an offset in their sequence. A PONG says that everything which was in the log when a ping arrived has been sent.
"""
# Annotations are in the form that Python 3.6 can read, and paths stay strings because the loop runs often.
# ruff: noqa: UP006, UP035, UP045
# ruff: noqa: PTH100, PTH103, PTH105, PTH106, PTH108, PTH110, PTH114, PTH116, PTH118, PTH123, PTH208

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import re
import select
import signal
import socket
import struct
import sys
import threading
import time
import uuid
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Set, Tuple
from zlib import crc32

VERSION = 1  # of the frames, the requests and the spool
GREETING = b"keyspaces-migrate reader\n"  # whatever precedes it came from the shell
FRAME = struct.Struct(">BII")  # the kind, the length of the body, and the CRC32 of the body
ENTRIES, COMPRESSED, GAP, START, PONG, REFUSAL = range(1, 7)
COMPRESSORS = ("LZ4Compressor", "SnappyCompressor", "DeflateCompressor", "ZstdCompressor")
LOG_VERSIONS = (6, 7, 8)  # Cassandra 3.0 to 5.0
MOST_SECTION_BYTES = 2**30

_PAIR = struct.Struct(">II")
_MEBIBYTE = 2**20
_FRAME_BYTES = 2**17
_ZEROS = bytes(2**16)
_SEEK_DATA = getattr(os, "SEEK_DATA", 3)  # builds for old Linux lack the name
_SEGMENT_NAME = re.compile(r"CommitLog-(\d+)-(\d+)\.log$")
_MOST_OPEN_SEGMENTS = 8
_POLL_SECONDS = 0.1
_BUSY_POLL_SECONDS = 0.015  # while a ping waits for Cassandra's next marker
_SILENCE_SECONDS = 60  # after which a link counts as dead
_SETTLE_SECONDS = 2  # from the arrival of an SSTable until Cassandra serves its rows

Json = Dict[str, Any]
ReportGap = Callable[[str, Optional[str]], None]  # takes the cause, and the table if only one is concerned


class Refusal(Exception):
    """Why the log cannot be read, and what to do about it."""


def frame(kind: int, body: bytes) -> bytes:
    return FRAME.pack(kind, len(body), crc32(body)) + body


def json_frame(kind: int, **fields: Any) -> bytes:
    return frame(kind, json.dumps(fields).encode())


def wanted_entries(section: bytes, table_ids: Set[bytes]) -> Tuple[List[bytes], int]:
    """Return the entries of a section that may change one of the tables, and the length of its undamaged part."""
    kept, at, end, unpack = [], 0, len(section), _PAIR.unpack_from
    while at + 12 <= end:
        size, checksum = unpack(section, at)
        after = at + size + 12
        if size < 18 or after > end or crc32(section[at : at + 4]) != checksum:
            break
        mutation = section[at + 8 : after - 4]
        if crc32(mutation, checksum) != int.from_bytes(section[after - 4 : after], "big"):
            break
        # Only the first of several updates can be found without the schema, so the others' ids are searched for.
        if mutation[1:17] in table_ids or (mutation[0] != 1 and any(each in mutation for each in table_ids)):
            kept.append(section[at:after])
        at = after
    return kept, at


def in_groups(entries: Sequence[bytes]) -> Iterator[bytes]:
    """Join entries or frames into pieces of a size that is quick to handle."""
    first = size = 0
    for index, entry in enumerate(entries, 1):
        size += len(entry)
        if size >= _FRAME_BYTES or index == len(entries):
            yield b"".join(entries[first:index])
            first, size = index, 0


class Segment:
    """One file of the commit log. `position` is that of the first marker which has not been followed yet."""

    def __init__(self, folder: str, name: str, position: int = 0) -> None:
        self.name, self.position = name, position
        self.version, self.id = map(int, re.findall(r"\d+", name))
        if self.version not in LOG_VERSIONS:
            raise Refusal(
                f"{name} has version {self.version} of the commit log's format, and only those of Apache Cassandra "
                "3.0 to 5.0 can be read. Use `copy` and `sync` instead."
            )
        self.file = os.open(os.path.join(folder, name), os.O_RDONLY)
        self.first_marker = 0  # until the header has been read
        self.compressor: Optional[int] = None
        self.mapped = True  # whether a write is in the file before it is acknowledged
        self._id_checksum = crc32(_PAIR.pack(self.id & 0xFFFFFFFF, self.id >> 32 & 0xFFFFFFFF))

    def read_header(self) -> bool:
        """Return False while the header is not whole."""
        if self.first_marker:
            return True
        start = os.pread(self.file, 14, 0)
        length = int.from_bytes(start[12:], "big")
        rest = os.pread(self.file, length + 4, 14)
        covered = start[:4] + start[8:12] + start[4:8] + b"\0\0" + start[12:] + rest[:length]
        if len(start) < 14 or struct.pack(">I", crc32(covered)) != rest[length:]:
            return False
        try:
            parameters = dict(json.loads(rest[:length].decode()))
        except (ValueError, TypeError, RecursionError):
            return False
        if any(str(key).startswith("enc") for key in parameters):
            raise Refusal(f"{self.name} is encrypted, and cannot be read. Use `copy` and `sync` instead.")
        if parameters.get("compressionClass"):
            name = str(parameters["compressionClass"]).rpartition(".")[2]
            if name not in COMPRESSORS:
                raise Refusal(
                    f"{self.name} is compressed with {name}, which cannot be read. "
                    "Set commitlog_compression to LZ4Compressor, or use `copy` and `sync` instead."
                )
            self.compressor = COMPRESSORS.index(name)
        # A mapped file has its full size from the start. With compression or direct I/O it grows at each sync.
        self.mapped = self.compressor is None and os.fstat(self.file).st_size % _MEBIBYTE == 0
        self.first_marker = 18 + length
        self.position = max(self.position, self.first_marker)
        return True

    def next_marker(self) -> int:
        """Return where the section at `position` ends, or 0 if Cassandra has not finished it."""
        marker = os.pread(self.file, 8, self.position) if self.read_header() else b""
        if len(marker) < 8:
            return 0
        end, checksum = _PAIR.unpack(marker)
        if checksum != crc32(struct.pack(">I", self.position), self._id_checksum):
            return 0
        fits = 8 <= end - self.position <= MOST_SECTION_BYTES and end <= os.fstat(self.file).st_size
        return int(end) if fits else 0

    def read_until(self, end: int) -> bytes:
        return os.pread(self.file, max(end - self.position - 8, 0), self.position + 8)

    def last_written(self) -> int:
        """Return the end of the last byte that is not zero, or 0 if there is none from `position` on.

        Writers fill the file side by side, so a write can be acknowledged while the space before it is still blank.
        """
        at, size, last = self.position, os.fstat(self.file).st_size, 0
        while at < size:
            try:
                at = os.lseek(self.file, at, _SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # the rest has never been written
                    break
            block = os.pread(self.file, len(_ZEROS), at)
            if not _ZEROS.startswith(block):
                last = at + len(block.rstrip(b"\0"))
            at += len(_ZEROS)
        return last


class CommitLog:
    """Follows the segments in a folder, and passes their frames to `emit`."""

    def __init__(self, folder: str, saved: Optional[Json], emit: Callable[[bytes], None], gap: ReportGap) -> None:
        self._folder, self._emit, self._gap = folder, emit, gap
        self.table_ids: Set[bytes] = set()
        self.segments: List[Segment] = []
        self.newest: int = saved["newest"] if saved else 0
        self.all_open = False
        self._listed_at = -float("inf")
        self._was_late = False
        # Dropping a keyspace makes Cassandra replace its segment once for each table, within milliseconds.
        self.events = FolderEvents([folder])
        try:
            if saved:
                self._resume(saved["positions"])
            else:
                self._start_at_the_end()
        except BaseException:
            self.close()
            raise

    @property
    def late(self) -> bool:
        """Whether a write may reach the files only at the next sync."""
        return not all(each.mapped for each in self.segments)

    def state(self) -> Json:
        return {"newest": self.newest, "positions": {each.name: each.position for each in self.segments}}

    def close(self) -> None:
        self.events.close()
        while self.segments:
            os.close(self.segments.pop().file)

    def open_new_segments(self) -> None:
        self.events.read()
        watched, self._listed_at = time.monotonic() - self._listed_at < 3 and self.all_open, time.monotonic()
        self.all_open = False
        for number, name in self._listing():
            if number <= self.newest:
                continue
            if len(self.segments) >= _MOST_OPEN_SEGMENTS:
                return
            # Ids rise by one, and jump to the time in milliseconds when Cassandra starts.
            restarted = number - self.newest > 1000
            if restarted and (self._was_late or not watched):
                self._gap("Cassandra has restarted, and the writes around that time may not have been read.", None)
            elif not restarted and number != self.newest + 1:
                self._gap(f"Cassandra deleted the segments before {name} before they were read.", None)
            self._open(name, 0)
            self.newest = number
        for segment in self.segments:
            segment.read_header()
        self.all_open = True

    def frontier(self) -> Dict[Segment, int]:
        """Return how far each segment must be read to cover all that is in it now."""
        return {each: each.last_written() if each.mapped else self._late_frontier(each) for each in self.segments}

    def has_passed(self, frontier: Dict[Segment, int]) -> bool:
        return all(each.position >= frontier.get(each, 0) for each in self.segments)

    def read(self) -> bool:
        """Read some of what is new. Return whether more is waiting."""
        more = False
        self._was_late = self.late if self.segments else self._was_late
        for index, segment in reversed(list(enumerate(self.segments))):
            # Nothing marks the end of a segment, and a slow writer can still add to it just after the next has begun.
            begun = sum(later.position > later.first_marker > 0 for later in self.segments[index + 1 :])
            finished = begun >= 2 or os.fstat(segment.file).st_nlink == 0
            if self._read_sections(segment):
                more = True
            elif finished:
                self._read_unmarked_end(segment)
                self.segments.remove(segment)
                os.close(segment.file)
                more |= not self.all_open
        return more

    def release_deleted(self) -> None:
        """While the log cannot be read, a file that is still open would keep Cassandra from getting its space back."""
        for segment in [each for each in self.segments if os.fstat(each.file).st_nlink == 0]:
            self._report_deleted(segment.name)
            self.segments.remove(segment)
            os.close(segment.file)

    def _listing(self) -> List[Tuple[int, str]]:
        matches = filter(None, map(_SEGMENT_NAME.match, os.listdir(self._folder)))
        return sorted((int(match.group(2)), match.group(0)) for match in matches)

    def _open(self, name: str, position: int) -> None:
        try:
            self.segments.append(Segment(self._folder, name, position))
        except FileNotFoundError:
            self._report_deleted(name)

    def _resume(self, positions: Dict[str, int]) -> None:
        for name, position in positions.items():
            self._open(name, position)
        self.segments.sort(key=lambda each: each.id)
        for segment in self.segments:
            segment.read_header()

    def _start_at_the_end(self) -> None:
        listing = self._listing()[-3:]  # a spare, the one in use, and the one before that
        if not listing:
            raise Refusal(
                f"{self._folder} holds no commit log. Set follow.commitlog to the node's commitlog_directory."
            )
        self._resume({name: 0 for _, name in listing})
        self.newest = listing[-1][0]
        for segment in self.segments:
            for end in iter(segment.next_marker, 0):
                segment.position = end

    @staticmethod
    def _late_frontier(segment: Segment) -> int:
        return segment.position + 1 if any(os.pread(segment.file, 8, segment.position)) else 0

    def _read_sections(self, segment: Segment) -> bool:
        """Read about a mebibyte, and return whether more may be waiting."""
        entries: List[bytes] = []
        compressed: List[bytes] = []
        limit = segment.position + _MEBIBYTE
        for end in iter(segment.next_marker, 0):
            if segment.compressor is None:
                entries += self._entries(segment, end, end)
            else:
                compressed.append(frame(COMPRESSED, bytes([segment.compressor]) + segment.read_until(end)))
            segment.position = end
            if end > limit:
                break
        self._emit_entries(entries)
        for frames in in_groups(compressed):
            self._emit(frames)
        return segment.position > limit

    def _read_unmarked_end(self, segment: Segment) -> None:
        """A node that is killed leaves entries after its last marker."""
        last = segment.last_written()
        if segment.first_marker and segment.mapped and 8 < last - segment.position <= MOST_SECTION_BYTES:
            self._emit_entries(self._entries(segment, last, last + 4))  # the last checksum may end in zeros
        elif last:
            self._report_damage(segment)

    def _entries(self, segment: Segment, least_end: int, end: int) -> List[bytes]:
        entries, length = wanted_entries(segment.read_until(end), self.table_ids)
        if segment.position + 8 + length < least_end:
            self._report_damage(segment)
        return entries

    def _emit_entries(self, entries: List[bytes]) -> None:
        for group in in_groups(entries):
            self._emit(frame(ENTRIES, group))

    def _report_deleted(self, name: str) -> None:
        self._gap(f"Cassandra deleted {name} before it was read to its end.", None)

    def _report_damage(self, segment: Segment) -> None:
        self._gap(f"{segment.name} is damaged or cut short after byte {segment.position}.", None)


class FolderEvents:
    """Linux's inotify, which misses no file however briefly it exists. Elsewhere `read` always returns None."""

    MOVED_IN, CREATED, _MOVED_OUT, _DELETED, _OVERFLOW = 0x80, 0x100, 0x40, 0x200, 0x4000
    _EVENT = struct.Struct("iIII")

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders: Dict[int, str] = {}
        library = ctypes.CDLL(None)
        self._file = library.inotify_init1(os.O_NONBLOCK) if hasattr(library, "inotify_init1") else -1
        mask = self.MOVED_IN | self.CREATED | self._MOVED_OUT | self._DELETED
        for folder in folders if self._file >= 0 else ():
            self._folders[library.inotify_add_watch(self._file, os.fsencode(folder), mask)] = folder
        if -1 in self._folders:
            self.close()

    @property
    def files(self) -> List[int]:
        """What `select` can wait on for the next event."""
        return [self._file] if self._file >= 0 else []

    def read(self) -> Optional[List[Tuple[str, str, int]]]:
        """Return the folder, name and kind of each event, or None if some may have been missed."""
        if self._file < 0:
            return None
        data = b""
        with contextlib.suppress(BlockingIOError):
            while True:
                data += os.read(self._file, 2**16)
        events, at = [], 0
        while at < len(data):
            watch, mask, _, length = self._EVENT.unpack_from(data, at)
            if mask & self._OVERFLOW:
                return None
            at += self._EVENT.size + length
            events.append((self._folders[watch], os.fsdecode(data[at - length : at].rstrip(b"\0")), mask))
        return events

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._file = -1


class SSTableWatch:
    """Notices SSTables whose rows did not pass through the commit log.

    Cassandra names each SSTable that it writes in a transaction log in the same folder, before it creates the files.
    The log's own name tells a stream from a flush or a compaction. An imported SSTable is in no such log.
    """

    def __init__(self, tables: Dict[str, str], saved: Optional[Json], gap: ReportGap) -> None:
        self._tables, self._gap = tables, gap  # the table of each folder
        self._events = FolderEvents(list(tables))
        self._logs: Dict[Tuple[str, str], Optional[int]] = {}  # None for one that ended before it could be opened
        self._known: Dict[str, Set[str]] = {folder: set() for folder in tables}
        self.arrivals: Dict[str, float] = {}  # by table, when to report its gap
        before = saved["files"] if saved else {}
        for folder in tables:
            names = before[folder] if folder in before else filter(self._matters, self._list(folder))
            self._known[folder] = set(names)
            self._logs.update(
                {(folder, name): self._open(folder, name) for name in self._known[folder] if "_txn_" in name}
            )
        for table in saved["arrivals"] if saved else ():
            self._arrived(table)
        self._handle(self._differences())

    def state(self) -> Json:
        return {
            "files": {folder: list(names) for folder, names in self._known.items()},
            "arrivals": list(self.arrivals),
        }

    def close(self) -> None:
        self._events.close()
        for key in list(self._logs):
            self._forget_log(key)

    def look(self) -> None:
        events = self._events.read()
        self._handle(self._differences() if events is None else events)
        for table, due in list(self.arrivals.items()):
            if time.monotonic() >= due:
                del self.arrivals[table]
                self._gap(
                    f"{table} has SSTables that may have been streamed or imported, as by a repair or sstableloader, "
                    "and such rows are not in the commit log.",
                    table,
                )

    @staticmethod
    def _matters(name: str) -> bool:
        return name.endswith("-Data.db") or ("_txn_" in name and name.endswith(".log"))

    @staticmethod
    def _list(folder: str) -> List[str]:
        try:
            return os.listdir(folder)
        except FileNotFoundError:  # the table has been dropped
            return []

    @staticmethod
    def _open(folder: str, name: str) -> Optional[int]:
        try:
            return os.open(os.path.join(folder, name), os.O_RDONLY)
        except FileNotFoundError:
            return None

    def _differences(self) -> List[Tuple[str, str, int]]:
        """Make up the events that lead from what is known to what is there: removals, new logs, and new SSTables."""
        events = []
        for folder, known in self._known.items():
            present = set(filter(self._matters, self._list(folder)))
            events += [(folder, name, 0) for name in known - present]
            new = sorted(present - known, key=lambda name: "_txn_" not in name)
            events += [(folder, name, FolderEvents.CREATED) for name in new]
        return events

    def _handle(self, events: List[Tuple[str, str, int]]) -> None:
        for folder, name, kind in events:
            if not self._matters(name):
                continue
            appeared = kind & (FolderEvents.CREATED | FolderEvents.MOVED_IN)
            if "_txn_" in name:
                self._forget_log((folder, name))
                if appeared:
                    self._logs[folder, name] = self._open(folder, name)
                elif "_txn_stream_" in name:  # its rows are served only once the stream has ended
                    self._arrived(self._tables[folder])
            elif kind & FolderEvents.MOVED_IN or (appeared and not self._is_logged(folder, name)):
                self._arrived(self._tables[folder])
            if appeared:
                self._known[folder].add(name)
            else:
                self._known[folder].discard(name)

    def _is_logged(self, folder: str, name: str) -> bool:
        sstable = os.fsencode(name[: -len("-Data.db")])
        logs = [file for (place, _), file in self._logs.items() if place == folder]
        return any(file is None or sstable in os.pread(file, os.fstat(file).st_size, 0) for file in logs)

    def _forget_log(self, key: Tuple[str, str]) -> None:
        file = self._logs.pop(key, None)
        if file is not None:
            os.close(file)

    def _arrived(self, table: str) -> None:
        self.arrivals[table] = time.monotonic() + _SETTLE_SECONDS


class Spool:
    """A sequence of frames, in files in the current folder that are named after the offsets at which they begin."""

    def __init__(self, end: int) -> None:
        self.cap = _MEBIBYTE
        self._starts = sorted(int(name[6:]) for name in os.listdir(".") if name.startswith("spool-"))
        self._file: Optional[int] = None
        self.end = self._end_of_whole_frames() if self._starts else end
        if self.end < end:
            self._lose_all(end)

    @property
    def start(self) -> int:
        return self._starts[0] if self._starts else self.end

    def append(self, data: bytes) -> None:
        """If the frame cannot be kept, `start` moves past it, which tells the follower of the gap."""
        try:
            if self._file is None or self.end - self._starts[-1] >= min(self.cap // 8, 4 * _MEBIBYTE):
                self._begin_file()
            disk = os.statvfs(".")
            # The disk may be Cassandra's too, so at least half of the room that there would be is left to it.
            room = min(self.cap, (disk.f_bavail * disk.f_frsize + self.end - self.start) // 2)
            while len(self._starts) > 1 and self.end + len(data) - self.start > room:
                self._drop_oldest()
            assert self._file is not None
            if self.end + len(data) - self.start <= room and os.write(self._file, data) == len(data):
                self.end += len(data)
                return
        except OSError:
            pass
        self._lose_all(self.end + len(data))

    def read(self, offset: int) -> bytes:
        """Return some whole frames from this offset on, or nothing if the spool is damaged there."""
        start = max(each for each in self._starts if each <= offset)
        frames, size = [], 0
        with contextlib.suppress(OSError), open(f"spool-{start}", "rb") as file:
            file.seek(offset - start)
            for each in self._frames(file):
                frames.append(each)
                size += len(each)
                if size >= _FRAME_BYTES:
                    break
        return b"".join(frames)

    def discard_before(self, offset: int) -> None:
        while len(self._starts) > 1 and self._starts[1] <= offset:
            self._drop_oldest()

    @staticmethod
    def _frames(file: Any) -> Iterator[bytes]:
        size = os.fstat(file.fileno()).st_size
        while True:
            header = file.read(FRAME.size)
            if len(header) < FRAME.size:
                return
            kind, length, checksum = FRAME.unpack(header)
            body = file.read(min(length, size))
            if kind not in (ENTRIES, COMPRESSED, GAP) or len(body) != length or crc32(body) != checksum:
                return
            yield header + body

    def _end_of_whole_frames(self) -> int:
        with open(f"spool-{self._starts[-1]}", "r+b") as file:
            size = sum(map(len, self._frames(file)))
            file.truncate(size)
        return self._starts[-1] + size

    def _begin_file(self) -> None:
        self._close_file()
        self._file = os.open(f"spool-{self.end}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        if self.end not in self._starts:
            self._starts.append(self.end)

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None

    def _drop_oldest(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"spool-{self._starts.pop(0)}")

    def _lose_all(self, end: int) -> None:
        self._close_file()
        while self._starts:
            self._drop_oldest()
        self.end = end
        with contextlib.suppress(OSError):
            self._begin_file()  # its name keeps the offset for a reader that starts after this one is killed


class Follower:
    """The connection to the follower, and what it has yet to be sent."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.offset: Optional[int] = None  # until its request has come
        self.unsent = memoryview(b"")
        self.ping: Optional[float] = None
        self.waiting: List[Tuple[float, Dict[Segment, int]]] = []  # pings, with what must be read to answer each
        self.pongs: List[Tuple[int, bytes]] = []  # each with the offset that must be sent first
        self._received = b""

    def receive(self) -> List[Json]:
        data = self.socket.recv(2**16)
        if not data:
            raise ConnectionResetError
        *lines, self._received = (self._received + data).split(b"\n")
        return [json.loads(line.decode()) for line in lines]


class Reader:
    """The process that stays on the node. Its current folder is its private one, whose lock it holds."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._saved = self._load()
        self._request: Optional[Json] = self._saved.get("request")
        self._epoch: str = self._saved.get("epoch") or uuid.uuid4().hex[:12]  # names this sequence of frames
        self._spool = Spool(self._saved.get("end", 0))
        self._log: Optional[CommitLog] = None
        self._sstables: Optional[SSTableWatch] = None
        self._follower: Optional[Follower] = None
        self._heard_at = self._save_at = self._scan_at = time.monotonic()
        self._running = True

    def run(self, listener: socket.socket) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_running", False))
        try:
            self._serve(listener)
        except Exception as error:  # in the background, only the follower can show it
            self._refuse(Refusal(f"The reader failed with {error!r}. Please report this as a bug."))
            raise

    def _serve(self, listener: socket.socket) -> None:
        while self._running:
            more = self._collect()
            follower = self._follower
            if follower:
                try:
                    self._send(follower)
                except OSError:
                    self._hang_up()
            self._listen(
                listener, 0 if more else _BUSY_POLL_SECONDS if follower and follower.waiting else _POLL_SECONDS
            )
            silence = time.monotonic() - self._heard_at
            if silence > _SILENCE_SECONDS:
                self._hang_up()
            if not self._follower and silence > (self._request or {}).get("abandon_seconds", 24 * 3600):
                remove_folder(self._folder)
            if not os.path.exists("lock"):  # the work is finished or abandoned, or someone has removed the folder
                return
        self._save()

    @staticmethod
    def _load() -> Json:
        """The spool is not synced to disk, so none of it is trusted after the machine has restarted."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError), open("state.json") as file:
            saved: Json = json.load(file)
            if (saved["version"], saved["boot"]) == (VERSION, _boot_id()):
                return saved
        for name in os.listdir("."):
            if name.startswith("spool-"):
                os.unlink(name)
        return {}

    def _save(self) -> None:
        self._save_at = time.monotonic() + 1
        if self._log and self._sstables:
            state = {"version": VERSION, "boot": _boot_id(), "epoch": self._epoch, "request": self._request}
            state.update(end=self._spool.end, log=self._log.state(), sstables=self._sstables.state())
            if state != self._saved:
                self._saved = state
                with contextlib.suppress(OSError):  # an older state only repeats changes, or gives a gap
                    with open("state.new", "w") as file:
                        json.dump(state, file)
                    os.replace("state.new", "state.json")

    def _gap(self, cause: str, table: Optional[str]) -> None:
        self._spool.append(json_frame(GAP, cause=cause, table=table))

    def _open_sources(self, request: Json) -> Tuple[CommitLog, SSTableWatch]:
        self._spool.cap = request["spool_bytes"]
        if not self._log:
            self._log = CommitLog(_path(request["commitlog"]), self._saved.get("log"), self._spool.append, self._gap)
            self._log.table_ids = {bytes.fromhex(each) for each in request["tables"].values()}
        if not self._sstables:
            self._sstables = SSTableWatch(_table_folders(request), self._saved.get("sstables"), self._gap)
        return self._log, self._sstables

    def _collect(self) -> bool:
        """Move what is new into the spool, and answer the pings that it covers. Return whether more is waiting."""
        if not self._request:
            return False
        try:
            log, sstables = self._open_sources(self._request)
            before, follower = list(log.segments), self._follower
            log.open_new_segments()
            if follower:
                self._note_frontier(follower, log)
            more = log.read()
            sstables.look()
            hints = _hinted_nodes(self._request) if follower and follower.waiting else []
        except (Refusal, OSError) as error:
            if self._log:
                self._log.events.read()
                self._log.release_deleted()
            if self._follower and self._follower.offset is not None:  # otherwise its request may put this right
                self._refuse(error)
            return False
        while follower and follower.waiting and not sstables.arrivals and log.has_passed(follower.waiting[0][1]):
            pong = json_frame(PONG, ping=follower.waiting.pop(0)[0], late=log.late, newest=log.newest, hints=hints)
            follower.pongs.append((self._spool.end, pong))
            if len(follower.pongs) > 500:
                del follower.pongs[1::2]
        if log.segments != before or time.monotonic() >= self._save_at:
            self._save()
        return more

    def _note_frontier(self, follower: Follower, log: CommitLog) -> None:
        began = time.monotonic()
        # Without a segment Cassandra is not running, or writes its log somewhere else.
        if follower.ping is not None and log.all_open and log.segments and began >= self._scan_at:
            used = time.process_time()
            follower.waiting[50:] = []
            follower.waiting.append((follower.ping, log.frontier()))
            follower.ping = None
            # Where the file system does not tell which parts of a file are blank, looking takes long, so it is rarer.
            self._scan_at = began + 40 * (time.process_time() - used)

    def _send(self, follower: Follower) -> None:
        while follower.offset is not None:
            if not follower.unsent:
                follower.unsent = memoryview(self._next_frames(follower, follower.offset))
            if not follower.unsent:
                return
            try:
                follower.unsent = follower.unsent[follower.socket.send(follower.unsent) :]
            except BlockingIOError:
                return

    def _next_frames(self, follower: Follower, offset: int) -> bytes:
        due = [pong for after, pong in follower.pongs if after <= offset]
        if due:
            del follower.pongs[: len(due)]
            return due[-1]
        if offset == self._spool.end:
            return b""
        if offset < self._spool.start:
            return self._start(
                follower,
                self._spool.end,
                "The reader's spool was full, so it dropped changes. Raise follow.spool_megabytes, or free its disk.",
            )
        frames = self._spool.read(offset)
        follower.offset = offset + len(frames)
        return frames or self._start(follower, self._spool.end, "The reader's spool is damaged.")

    def _start(self, follower: Follower, offset: int, lost: str) -> bytes:
        assert self._request and self._log
        follower.offset = offset
        folder = os.stat(_path(self._request["commitlog"]))
        return json_frame(
            START,
            epoch=self._epoch,
            offset=offset,
            lost=lost,
            late=self._log.late,
            newest=self._log.newest,
            identity=f"{_boot_id()} {socket.gethostname()} {folder.st_dev} {folder.st_ino}",
        )

    def _listen(self, listener: socket.socket, seconds: float) -> None:
        follower = self._follower
        connections = [follower.socket] if follower else []
        awaited: List[Any] = [listener, *connections, *(self._log.events.files if self._log else [])]
        readable = select.select(awaited, connections if follower and follower.unsent else [], [], seconds)[0]
        if listener in readable:
            self._hang_up()  # a follower comes back before its earlier link is known to be dead
            self._follower, self._heard_at = Follower(listener.accept()[0]), time.monotonic()
        elif follower and follower.socket in readable:
            self._heard_at = time.monotonic()
            try:
                for message in follower.receive():
                    self._obey(follower, message)
            except (ConnectionError, ValueError):
                self._hang_up()
            except (Refusal, OSError) as error:
                self._refuse(error)

    def _obey(self, follower: Follower, message: Json) -> None:
        if "ping" in message:
            follower.ping = message["ping"]
            epoch, _, offset = message["saved"].partition(":")
            if epoch == self._epoch:
                self._spool.discard_before(int(offset))
        elif message.get("finish"):
            remove_folder(self._folder)
        elif message.get("version") != VERSION:  # another reader takes over
            self._running = False
        else:
            epoch, _, offset = message.pop("position").partition(":")
            self._configure(message)
            if epoch == self._epoch and int(offset) <= self._spool.end:
                start = self._start(follower, int(offset), "")
            else:
                start = self._start(follower, self._spool.end, "The reader has no record of the earlier changes.")
            follower.unsent = memoryview(start)

    def _configure(self, request: Json) -> None:
        before = self._request
        if request != before:
            _table_folders(request)  # a wrong request must not replace a working one
            _hinted_nodes(request)
            self._save()
            if self._log:
                self._log.close()
            if self._sstables:
                self._sstables.close()
            self._log = self._sstables = None
            self._request = request
            if before and before["commitlog"] != request["commitlog"]:
                self._saved.pop("log", None)
                self._gap("The commit log is now read from another folder.", None)
            for table, table_id in request["tables"].items():
                if before and before["tables"].get(table) != table_id:
                    self._gap(f"{table} was not being read until now.", table)
        self._open_sources(request)
        self._save()

    def _refuse(self, error: Exception) -> None:
        if self._follower:
            with contextlib.suppress(OSError):
                self._follower.socket.send(bytes(self._follower.unsent) + json_frame(REFUSAL, cause=_explain(error)))
        self._hang_up()

    def _hang_up(self) -> None:
        if self._follower:
            self._follower.socket.close()
        self._follower = None


def _path(text: str) -> str:
    """Paths come as UTF-8, whatever the locale of this process is."""
    return os.fsdecode(text.encode())


def _boot_id() -> str:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def _table_folders(request: Json) -> Dict[str, str]:
    """Return the table that each folder of SSTables belongs to."""
    os.listdir(_path(request["commitlog"]))  # a mistake here is the likelier cause of any below
    tables = {}
    for data in request["data"]:
        keyspace = os.path.join(_path(data), request["keyspace"])
        names = os.listdir(keyspace)
        for table, table_id in request["tables"].items():
            # A table from before Cassandra 2.1 has no id in its folder's name.
            found = [name for name in names if name.endswith("-" + table_id) or name == table]
            if not found:
                raise Refusal(
                    f"{keyspace} has no folder for the table {table}. Check that follow.shell leads to this node, and "
                    "set follow.data to its data_file_directories."
                )
            tables.update({os.path.join(keyspace, name): table for name in found})
    return tables


def _hinted_nodes(request: Json) -> List[str]:
    """Return the host ids for which this node has files of hints, which are named HOSTID-TIME-VERSION.hints."""
    return sorted({name[:36] for name in os.listdir(_path(request["hints"])) if name.endswith(".hints")})


def _explain(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if isinstance(error, PermissionError):
        remedy = "Make follow.shell log in as the user that runs Cassandra, or as one in its group."
    else:
        remedy = "Check follow.commitlog, follow.data, follow.hints and follow.spool against the node's folders."
    return f"Cannot use {error.filename or 'a file'}: {error.strerror or error}. {remedy}"


def enter_folder(folder: str) -> None:
    """Make the private folder the current one. The spool holds the application's values."""
    os.umask(0o077)
    os.makedirs(folder, exist_ok=True)
    linked = os.path.islink(folder)
    os.chdir(folder)
    status = os.stat(".")
    if linked or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise Refusal(f"{folder} is not a private folder of this user. Set follow.spool to another folder.")


def remove_folder(folder: str) -> None:
    """Remove the reader's own files from the current folder, and then the folder if nothing else is in it."""
    for name in os.listdir("."):
        if re.match(r"(spool-\d+|state\.(json|new)|socket|lock)$", name):
            os.unlink(name)
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _listen_if_free() -> Optional[Tuple[int, socket.socket]]:
    """Return the folder's lock and a listening socket, unless a reader is running."""
    lock = os.open("lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    with contextlib.suppress(FileNotFoundError):
        os.unlink("socket")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("socket")
    listener.listen(8)
    return lock, listener


def _start_in_background(folder: str, lock: int, listener: socket.socket) -> None:
    child = os.fork()
    if child == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                for stream in range(3):
                    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                Reader(folder).run(listener)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.close(lock)
    listener.close()


def _connect(message: Json) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect("socket")
    connection.sendall(json.dumps(message).encode() + b"\n")
    return connection


def _copy(source: int, destination: int) -> None:
    """Copy until either end closes, and then end the process."""
    with contextlib.suppress(OSError):
        for data in iter(lambda: os.read(source, 2**18), b""):
            while data:
                data = data[os.write(destination, data) :]
    os._exit(0)


def attach(folder: str, request: Json) -> None:
    """Start the reader unless it is running, and relay between it and this process's input and output."""
    os.write(1, GREETING)
    try:
        folder = _path(folder)
        enter_folder(folder)
        free = _listen_if_free()
        if free and request.get("finish"):
            remove_folder(folder)
            return
        if free:
            _start_in_background(folder, *free)
        connection = _connect(request)
    except (Refusal, OSError) as error:
        os.write(1, json_frame(REFUSAL, cause=_explain(error)))
        return
    threading.Thread(target=_copy, args=(0, connection.fileno())).start()
    _copy(connection.fileno(), 1)


def main(arguments: Sequence[str]) -> None:
    if len(arguments) != 1 or arguments[0].startswith("-"):
        sys.exit(__doc__)
    folder = os.path.abspath(arguments[0])
    try:
        enter_folder(folder)
        free = _listen_if_free()
        while not free:
            with contextlib.suppress(ConnectionError, FileNotFoundError), _connect({"version": None}) as connection:
                connection.recv(1)  # the running reader saves its state and ends
            time.sleep(0.05)
            free = _listen_if_free()
        with contextlib.suppress(KeyboardInterrupt):
            Reader(folder).run(free[1])
    except (Refusal, OSError) as error:
        sys.exit(_explain(error))


if __name__ == "__main__":
    main(sys.argv[1:])
