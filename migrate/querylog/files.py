"""Finds the files of a full query log, reads one of them, and says which part of it could not be read."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from migrate.errors import InputError
from migrate.plurals import counted
from migrate.querylog.records import RecordDecoder
from migrate.querylog.requests import RequestBlock

HOW_TO_RECORD = "`nodetool enablefullquerylog --path DIR --blocking false` writes one, on Cassandra 4.0 and later."
_SUFFIXES = (".cq4", ".cq4.gz")
_HEADER_BYTES = 256
# After the name come padding, and an array of longs with its capacity and length. The first long is the position.
_LAST_RECORD = re.compile(rb"SCQStore.{0,8}writePosition.{0,16}?\x8d\x02\0{7}\x02\0{7}(.{8})", re.DOTALL)
_FURTHEST_MS = 2 * 86_400_000  # from the requests around it; the log has no checksum, so a time may be damaged


@dataclass(frozen=True)
class Unread:
    """A part of a file that was not read. `is_harmless` marks a copy, or a request that was still being written."""

    file: str
    offset: int
    reason: str
    is_harmless: bool = False

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}"


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Return each file that is named, and the log files at any depth in each folder. None is listed twice."""
    found: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            files = sorted(each for each in path.rglob("*") if _is_log(each))
            if not files:
                raise InputError(f"{path} holds no .cq4 file, so it is not a full query log. {HOW_TO_RECORD}")
        elif not path.is_file():
            raise InputError(f"{path}: there is no such file or folder. Name a full query log's folder or .cq4 files.")
        else:
            files = [] if path.suffix.lower() == ".cq4t" else [path]  # a glob brings the queue's own metadata
        for file in files:
            found.setdefault(file.resolve(), file)
    if not found:
        raise InputError("A .cq4t file holds no requests. Name its folder, or the .cq4 files beside it.")
    return list(found.values())


def _is_log(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and not path.name.startswith(".") and path.is_file()


def read_file(path: Path, block_bytes: int, unread: list[Unread]) -> Iterator[RequestBlock]:
    """Yield the requests that can be read, and then add what could not be read to `unread`."""
    try:
        file = _opened(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Copy the log to where this user may read it.") from None
    with file:
        piece, failure = _read(file, max(block_bytes, _HEADER_BYTES))
        header = _LAST_RECORD.search(piece[:_HEADER_BYTES])
        decoder = RecordDecoder(min(int.from_bytes(header[1], "little"), 2**62) if header else -1)
        requests = misdated = 0
        final = bool(failure) or not piece
        while True:
            if len(block := decoder.decode(piece, final)):
                plausible = np.abs(block.times - np.sort(block.times)[len(block) // 2]) < _FURTHEST_MS
                requests, misdated = requests + len(block), misdated + len(block) - int(plausible.sum())
                yield block if plausible.all() else block.only(plausible)
            if decoder.has_ended or (final and decoder.is_hungry):
                break
            piece = b""
            if decoder.is_hungry:
                piece, failure = _read(file, block_bytes)
                final = bool(failure) or not piece
        goes_on = decoder.has_ended and _holds_another_log(decoder.rest, file)

    loss, name = decoder.loss(), str(path)
    if not requests and (loss or not header):
        unread.append(Unread(name, 0, "no request could be read. It is damaged, or it is not a full query log."))
    elif loss and loss.places == 1 and loss.to_the_end:
        cause = failure or "it is cut short or damaged"
        unread.append(Unread(name, loss.first_at, f"nothing from byte {loss.first_at:,} on was read, because {cause}."))
    elif loss:
        where = f"{counted(loss.places, 'place')} from byte {loss.first_at:,} on"
        end = ", and its end" if loss.to_the_end else ""
        unread.append(Unread(name, loss.first_at, f"it is damaged in {where}. The requests there{end} were not read."))
    if goes_on:
        reason = "it holds several logs, and only the first was read. Unpack it, or give each .cq4 file as it was."
        unread.append(Unread(name, 0, reason))
    if misdated:
        unread.append(Unread(name, 0, f"{counted(misdated, 'request')} with a damaged time had to be left out."))
    if decoder.is_unfinished:
        unread.append(Unread(name, 0, "the node was still writing its last request, which was not read.", True))


def _holds_another_log(data: bytes, file: BufferedIOBase) -> bool:
    """Whether another header follows the end of a log, as in an archive or in files that `cat` has joined."""
    while not _LAST_RECORD.search(data):
        if not (piece := _read(file, 2**20)[0]):
            return False
        data = data[-_HEADER_BYTES:] + piece
    return True


def _opened(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        is_compressed = file.read(3) == b"\x1f\x8b\x08"
    return gzip.open(path) if is_compressed else path.open("rb")


def _read(file: BufferedIOBase, size: int) -> tuple[bytes, str | None]:
    """Return up to `size` bytes, and the reason if no more can be read. What came before a failure is kept."""
    pieces, failure = [], None
    try:
        while size > 0 and (piece := file.read1(size)):
            pieces.append(piece)
            size -= len(piece)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        failure = "its compressed data is cut short or damaged"
    except OSError as error:
        failure = f"reading it failed ({error.strerror})"
    return b"".join(pieces), failure
