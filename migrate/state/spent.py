"""The file spent.json, which totals what a keyspace's migration has cost over all commands, for `max_cost`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from migrate.keyspaces.prices import Prices
from migrate.state.files import StoredFileError, atomic_write

VERSION = 1
_FILE = "spent.json"


@dataclass(frozen=True)
class Spent:
    write_units: int = 0
    read_units: int = 0
    capacity_dollars: float = 0  # for pre-warming, and for the time on provisioned load capacity
    replica_dollars: float = 0  # for the writes as the other Regions of a multi-Region keyspace bill them

    def dollars(self, prices: Prices) -> float:
        requests = (self.write_units * prices.million_writes + self.read_units * prices.million_reads) / 1e6
        return requests + self.capacity_dollars + self.replica_dollars


def read_spent(folder: Path) -> Spent:
    path = folder / _FILE
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] > VERSION:
            raise StoredFileError(path, "was written by a later release. Upgrade keyspaces-migrate.")
        dollars = (float(saved.get(key, 0)) for key in ("capacity_dollars", "replica_dollars"))
        return Spent(int(saved["write_units"]), int(saved["read_units"]), *dollars)
    except FileNotFoundError:
        return Spent()
    except (ValueError, KeyError, TypeError):
        raise StoredFileError(path, "is damaged. Remove it, and the cost is counted from zero again.") from None


def save_spent(folder: Path, spent: Spent) -> None:
    with atomic_write(folder / _FILE) as file:
        file.write(json.dumps({"version": VERSION, **asdict(spent)}).encode())
