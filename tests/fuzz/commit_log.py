"""Damaged commit logs, through the reader and the parser of mutations."""

import json
from pathlib import Path

import numpy as np

from migrate.feeds.api import Changes
from migrate.feeds.commit_log import mutations, reader
from migrate.feeds.commit_log.compression import decompress
from migrate.feeds.commit_log.layouts import Layout
from tests.feeds.made_up_log import MadeUpSegment, entry
from tests.fuzz.mutations import mutated

_EDGES = [b"\0", b"\1", b"\2", b"\x40", b"\x7f", b"\x80", b"\xc1", b"\xff", b"\xff" * 9, b"\xf0\x7f\xff\xff\xff"]
_NUMBER = 1_700_000_000_000


class Target:
    def __init__(self, folder):
        """The seeds are mutations that Cassandra 5.0 logged for the writes of tests/feeds/random_writes.py."""
        seeds = json.loads(Path(__file__).with_name("commit_log_seeds.json").read_text())
        layouts = {
            bytes.fromhex(table_id): Layout(**each | {"columns": {k.encode(): v for k, v in each["columns"].items()}})
            for table_id, each in seeds["layouts"].items()
        }
        self._mutations = list(map(bytes.fromhex, seeds["mutations"]))
        self._followed = {each.name: table_id for table_id, each in layouts.items()}
        self._parser = mutations.MutationParser(layouts, self._followed)
        self._folder, self._expected = folder, None
        self._kernel = mutations.find_keys
        mutations.load_parser()
        for number in range(len(reader.COMPRESSORS)):  # libraries load before the caps are set
            decompress(bytes([number, 0, 0, 0, 1, 1, 0, 0, 0, 0]))

    def invent(self, dice):
        """Either a mutation is damaged under a good checksum, or the file around whole ones is."""
        chosen, in_file = dice.sample(self._mutations, 3), dice.random() < 0.5
        self._expected = self._keys(b"".join(map(entry, chosen))).tables if in_file else None
        if not in_file:
            chosen[1] = bytes(mutated(dice, chosen[1], _EDGES))
        compressor = dice.choice(reader.COMPRESSORS) if dice.random() < 0.3 else None
        segment = MadeUpSegment(self._folder, _NUMBER, **({"compressionClass": compressor} if compressor else {}))
        segment.add(entry(chosen[0]) + entry(chosen[1]))
        segment.add(entry(chosen[2]))
        with segment.path.open("rb") as file:
            whole = file.read(segment.marker)
        while (data := bytes(mutated(dice, whole, _EDGES)) if in_file else whole) and self._is_early_end(data, whole):
            pass
        return data or b"?"

    @staticmethod
    def _is_early_end(data, whole):
        """A file that ends after a whole section is one that Cassandra could have written."""
        return len(data) < len(whole) and whole.startswith(data.rstrip(b"\0"))

    def read(self, data):
        path, frames, gaps = self._folder / f"CommitLog-7-{_NUMBER}.log", [], []
        path.write_bytes(data)
        saved = {"newest": _NUMBER, "positions": {path.name: 0}}
        try:
            log = reader.CommitLog(str(self._folder), saved, frames.append, lambda cause, _: gaps.append(cause))
        except reader.Refusal:
            return "refused"
        log.table_ids = set(self._followed.values())
        path.unlink()
        while log.segments:
            log.read()
        stream, entries = b"".join(frames), b""
        while stream:
            kind, length, _ = reader.FRAME.unpack_from(stream)
            body, stream = stream[reader.FRAME.size :][:length], stream[reader.FRAME.size + length :]
            section = body if kind == reader.ENTRIES else decompress(body)
            kept, undamaged = reader.wanted_entries(section or b"", log.table_ids)
            entries += b"".join(kept)
            gaps += [] if section is not None and undamaged == len(section) else ["compressed"]
        changes = self._keys(entries)
        if len(entries) < 3000:
            assert changes == self._keys_with_bounds_checked(entries)
        assert gaps or self._expected is None or changes.tables == self._expected, "damage went unnoticed"
        return "refused" if gaps or changes.gaps else "read"

    def _keys(self, entries):
        changes = Changes()
        for mutation in self._parser.parse(entries, changes):
            self._parser.add_whole_partition(mutation, changes)
        return changes

    def _keys_with_bounds_checked(self, entries):
        """Machine code checks no index, so the kernel also runs as Python."""
        mutations.find_keys = self._kernel.__wrapped__
        try:
            with np.errstate(over="raise"):
                return self._keys(entries)
        finally:
            mutations.find_keys = self._kernel
