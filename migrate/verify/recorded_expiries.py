"""The hidden expiries that a table's rows were last written with. A scan confirms those, which spares it a search."""

import numpy as np
import pyarrow.compute as pc

from migrate.state import fingerprints, parquet
from migrate.state.files import is_shared
from migrate.state.journal import Journal
from migrate.state.key_hashes import hashes_of
from migrate.state.key_numbers import LARGEST_NUMBER, Entries, KeyNumbers
from migrate.state.units import COPY, Task

_MOST_FETCHED_ROWS = 50_000_000  # Spark's driver may lack the disk for more, and the scan can do without them.


def recorded_expiries(journal: Journal, table: str, *, on_source: bool) -> KeyNumbers:
    """Return the expiries in the table's baseline, by each row's key on the source or else on the target."""

    def entries() -> Entries:
        files = journal.files(Task(COPY, table), fingerprints.FINGERPRINTS)
        if sum(file.rows for file in files if is_shared(file.path)) > _MOST_FETCHED_ROWS:
            return
        journal.fetch(paths := [file.path for file in files])
        for rows in parquet.read(paths, fingerprints.SCHEMA, ["key", "hidden_expiries", "source_key"]):
            rows = rows.filter(rows["hidden_expiries"].is_valid())
            hashes = hashes_of(pc.coalesce(rows["source_key"], rows["key"]) if on_source else rows["key"])
            lists = rows["hidden_expiries"]
            seconds, owners = pc.list_flatten(lists).to_numpy(), pc.list_parent_indices(lists).to_numpy()
            finite = np.flatnonzero(seconds <= LARGEST_NUMBER)
            yield hashes[owners[finite]], seconds[finite]

    return KeyNumbers(journal.folder, entries)
