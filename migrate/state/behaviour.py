"""The files that keep what probes have found out about each target, for the commands that run afterwards."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path

from migrate.keyspaces.behaviour import TargetBehaviour
from migrate.state.files import StoredFileError, atomic_write, file_name

VERSION = 1
FOLDER = "behaviour"


def read_behaviour(directory: Path, target_identity: str) -> TargetBehaviour:
    path = _path(directory, target_identity)
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] > VERSION:
            raise StoredFileError(path, "was written by a later release. Upgrade keyspaces-migrate.")
        found = {each.name: saved[each.name] for each in fields(TargetBehaviour)}
        if not all(isinstance(value, bool) for value in found.values()):
            raise ValueError
        return TargetBehaviour(**found)
    except (FileNotFoundError, NotADirectoryError):
        return TargetBehaviour()
    except (ValueError, KeyError, TypeError):
        raise StoredFileError(path, "is damaged. Remove it, and run `check --live` again.") from None


def save_findings(directory: Path, target_identity: str, findings: Mapping[str, bool]) -> None:
    """Records these fields of `TargetBehaviour`. The others stay as an earlier run found them."""
    if findings:
        behaviour = replace(read_behaviour(directory, target_identity), **findings)
        with atomic_write(_path(directory, target_identity)) as file:
            file.write(
                json.dumps({"version": VERSION, "target": target_identity, **asdict(behaviour)}, indent=2).encode()
            )


def _path(directory: Path, target_identity: str) -> Path:
    return directory / FOLDER / file_name(f"{target_identity}.json")
