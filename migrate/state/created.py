"""Which target tables the toolkit created. `reset` drops no others."""

import json
from pathlib import Path

from migrate.cql.schema import Table
from migrate.state.files import file_name, replacing


def record_created(directory: Path, target_identity: str, table: Table, table_id: str) -> None:
    with replacing(_path(directory, table)) as file:
        file.write(_record(target_identity, table_id))


def was_created(directory: Path, target_identity: str, table: Table, table_id: str) -> bool:
    path = _path(directory, table)
    return path.exists() and path.read_bytes() == _record(target_identity, table_id)


def _path(directory: Path, table: Table) -> Path:
    return directory / "created" / f"{file_name(table.full_name)}.json"


def _record(target_identity: str, table_id: str) -> bytes:
    return json.dumps({"version": 1, "target": target_identity, "id": table_id}).encode()
