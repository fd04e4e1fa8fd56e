from pathlib import Path

import pytest

from migrate.cql.catalog import parse_schema
from migrate.steps.audit import audit


@pytest.fixture
def audited(tmp_path, monkeypatch):
    """Writes files, given by name, into a folder and audits it."""
    monkeypatch.chdir(tmp_path)

    def run(files, schema=None, **options):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return audit([Path()], schema and parse_schema(schema), **options)

    return run
