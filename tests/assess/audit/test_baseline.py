import json
from pathlib import Path

import pytest

from migrate.assess.audit.baseline import Baseline, write_baseline
from migrate.errors import InputError
from migrate.steps.audit import audit, with_baseline

CONDITIONAL = "DELETE FROM t WHERE k = {} IF EXISTS;\n"
OLD = "TRUNCATE t;\n" + CONDITIONAL.format(1) + CONDITIONAL.format(2)
# A file of version 1, which every later release must read. The digest is of the line `TRUNCATE t;`.
STORED = """{"format": "keyspaces-migrate audit baseline", "version": 1, "findings": [
  {"rule": "truncate", "file": "a.cql", "table": "t", "digest": "7d29caff421b2978", "count": 1}
]}
"""


@pytest.mark.parametrize(
    ("text", "new", "outcome"),
    [
        (OLD, [], (3, 0)),
        ("\ufeff\n\n" + OLD.replace("\n", "\r\n  "), [], (3, 0)),
        (OLD + "TRUNCATE t;", [("truncate", 4)], (3, 0)),
        (OLD + CONDITIONAL.format(3), [("dual-write-order", 4)], (3, 0)),
        (OLD.replace("TRUNCATE t", "TRUNCATE u"), [("truncate", 1)], (2, 1)),
    ],
    ids=["same", "moved", "copied", "one more place", "changed"],
)
def test_only_new_findings_are_reported(audited, text, new, outcome):
    write_baseline(Path("base"), audited({"a.cql": OLD}).findings)
    result = with_baseline(audited({"a.cql": text}), Baseline(Path("base")))
    assert ([(each.rule, each.line) for each in result.findings], result.baseline) == (new, outcome)


def test_a_stored_baseline_holds_from_any_folder(audited, tmp_path, monkeypatch):
    audited({"a.cql": "TRUNCATE t;", "base": "\ufeff" + STORED.replace("\n", "\r\n")})
    monkeypatch.chdir(tmp_path.parent)
    assert with_baseline(audit([tmp_path]), Baseline(tmp_path / "base")).findings == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STORED.replace('"version": 1', '"version": 2'), "has version 2"),
        (STORED.replace('"count": 1', '"count": 0'), "findings.0.count is missing or wrong"),
        (STORED.replace("  {", "<<<<<<< HEAD\n{"), "base:2: this is not JSON"),
        (json.dumps({"findings": []}), "format is missing"),
        ("[" * 100_000, "not an audit's baseline"),
    ],
    ids=["later", "count", "conflict", "other", "deep"],
)
def test_a_bad_baseline_is_refused(tmp_path, text, words):
    (tmp_path / "base").write_text(text)
    with pytest.raises(InputError, match=words):
        Baseline(tmp_path / "base")


@pytest.mark.parametrize("name", ["schema.cql", "app.py"])
def test_a_file_that_was_meant_to_be_audited_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="was not replaced"):
        write_baseline(tmp_path / name, [])
    assert (tmp_path / name).read_text() == "mine"
