"""Decides whether a change to a table's transforms can be followed without `--yes`.

An edited playbook may be a mistake, and a new `filter` would delete rows. So only changes that take nothing away from
the target are followed: an `offload` for any column, and whatever a new or dropped column of the source calls for.
"""

import json
from typing import Any, NamedTuple

from migrate.cql.schema import Table

_OFFLOAD = "Offload"
_BY_COLUMN = frozenset({_OFFLOAD, "Cast", "Compress", "Drop", "Rename"})


class _Effect(NamedTuple):
    """What one transform does to one column, or to the table as a whole if `column` is None."""

    kind: str
    column: str | None
    options: str


def only_adds(before: str, now: str, source: Table, columns_before: dict[str, str] | None) -> bool:
    """Compares two digests of a table's transforms.

    `columns_before` has the type of each of the source's columns under the earlier transforms, if that is on record.
    """
    try:
        old, new = _effects(before), _effects(now)
    except ValueError:  # A digest that would show a secret is only a hash.
        return False
    columns = {column.name: str(column.type) for column in source.columns}
    known = columns if columns_before is None else columns_before
    fresh = {name for name, type in columns.items() if known.get(name) != type}
    gone = {name for name, type in known.items() if columns.get(name) != type}
    kept_before = [each for each in old if each in new or each.column not in gone]
    kept_now = [each for each in new if each in old or not (each.kind == _OFFLOAD or each.column in fresh)]
    return kept_before == kept_now


def _effects(digest: str) -> list[_Effect]:
    entries = json.loads(digest)
    if not isinstance(entries, list):
        raise ValueError("it is a hash that happens to read as a number")
    effects = []
    for kind, options in entries:
        if kind not in _BY_COLUMN or not isinstance(options, dict):
            effects.append(_Effect(kind, None, _text(options)))
            continue
        columns = options.pop("columns", {})
        if table := options.pop("table", None):
            effects.append(_Effect(kind, None, table))
        settings = columns if isinstance(columns, dict) else dict.fromkeys(columns)
        effects += [_Effect(kind, name, _text([settings[name], options])) for name in sorted(settings)]
    return effects


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
