"""The two files through which another terminal watches and controls a running command.

The command writes progress.json, which `status` reads. `pace` writes control.json, which the command reads. Both are in
the keyspace's state folder, and mean nothing once the command has ended.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from migrate.state.files import atomic_write

HELD_BY_BUDGET = "the write-unit budget"


@dataclass(frozen=True)
class Progress:
    """A snapshot of a running pass. `share` and `seconds_left` are estimated from how much of the ring is covered."""

    activity: str
    rows: int = 0
    share: float = 0
    units: int = 0
    units_done: int = 0
    rows_per_second: float = 0
    write_units_per_second: float = 0
    throttles: int = 0
    seconds_left: float | None = None
    held_by: str | None = None  # what limits the rate at the moment, in words
    write_units: int = 0  # This and `read_units` count from the start of the pass.
    read_units: int = 0


@dataclass(frozen=True)
class Control:
    """What other commands have asked of the running one."""

    paused: bool = False
    write_units: int | None = None  # None leaves the budget that the run started with
    step_aside: bool = False  # asked only of a `sync` that runs until stopped
    # These take the place of the playbook's `source_limits`.
    rows_per_second: int | None = None
    concurrent_scans: int | None = None
    max_read_latency_ms: int | None = None

    @property
    def source_limits(self) -> dict[str, int]:
        """Those that have been set, by their keys in the playbook."""
        names = "rows_per_second", "concurrent_scans", "max_read_latency_ms"
        return {name: value for name in names if (value := getattr(self, name))}


def write_live_file(folder: Path, value: Progress | Control) -> None:
    with atomic_write(_path(folder, type(value)), durable=False) as file:
        file.write(json.dumps(asdict(value)).encode())


def remove_live_files(folder: Path) -> None:
    for kind in (Progress, Control):
        _path(folder, kind).unlink(missing_ok=True)


def read_progress(folder: Path) -> Progress:
    try:
        return Progress(**json.loads(_path(folder, Progress).read_bytes()))
    except (FileNotFoundError, ValueError):
        return Progress("starting")


def read_control(folder: Path) -> Control:
    try:
        return Control(**json.loads(_path(folder, Control).read_bytes()))
    except FileNotFoundError:
        return Control()


def _path(folder: Path, kind: type) -> Path:
    return folder / f"{kind.__name__.lower()}.json"
