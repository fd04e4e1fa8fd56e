"""Does a command's work through the Python API, and prints the result as the command would with `--json`.

It takes the command's words, its input file or folder, and then its `--dir`, `--schema` or `--target`.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

# For each command: its module in `migrate.steps`, its function, and that function's options.
_STEPS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "copy": ("copy", "copy", {}),
    "follow --until-ready": ("follow", "follow", {"until_ready": True}),
    "sync --once": ("sync", "sync", {}),
    "cutover": ("cutover", "cutover", {}),
    "sync --reverse --once": ("rollback", "sync_reverse", {}),
    "undo --yes": ("undo", "undo", {"confirm": lambda _: True}),
}


def run(command: str, path: Path, other: str) -> Any:
    """Each branch imports only what a user's own script would."""
    if command == "audit":
        from migrate.cql.catalog import load_schema
        from migrate.steps.audit import audit

        return audit([], load_schema([Path(other)]), query_log=[path])
    if command == "replay":
        from migrate.steps.replay import ReplayOptions, replay

        return replay(ReplayOptions([path], other))
    from migrate.config.playbook import load_playbook
    from migrate.steps.context import Migration

    name, function, options = _STEPS[command]
    module = import_module(f"migrate.steps.{name}")
    kind = module.Rollback if name == "rollback" else Migration
    with kind(load_playbook(path), Path(other)) as migration:
        return getattr(module, function)(migration, **options)


if __name__ == "__main__":
    result = run(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
    print(json.dumps(result.to_json(), default=str))
    sys.exit(result.exit_code)
