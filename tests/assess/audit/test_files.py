from pathlib import Path

import pytest

from migrate.assess.audit.files import MAX_SOURCE_BYTES
from migrate.errors import InputError
from migrate.steps.audit import audit

WIPE = 'q = "TRUNCATE users"\n'


def test_vendored_built_and_hidden_files_are_skipped(audited):
    skipped = ["node_modules/a.js", "vendor/a.go", "target/a.py", ".git/a.py", "env/a.py", "a.min.js", "a.md"]
    result = audited({**dict.fromkeys([*skipped, "src/build/a.py"], WIPE), "env/pyvenv.cfg": ""})
    assert [finding.file for finding in result.findings] == ["src/build/a.py"]
    assert audit([Path("vendor")]).statements == 1


@pytest.mark.parametrize("content", [WIPE.encode("utf-16"), b" " * (MAX_SOURCE_BYTES + 1)], ids=["utf-16", "large"])
def test_a_source_file_that_cannot_be_read_is_a_note_unless_it_was_named(audited, content):
    result = audited({"bad.py": content, "good.py": WIPE})
    assert result.statements == 1
    assert result.notes[0].startswith("Skipped: bad.py is ")
    with pytest.raises(InputError, match=r"bad\.py is "):
        audit([Path("bad.py")])


def test_a_file_is_read_once_however_it_is_reached(audited):
    audited({"a.py": WIPE})
    Path("loop").symlink_to(".")
    Path("link.py").symlink_to("a.py")
    assert audit([Path(), Path("a.py").absolute()]).statements == 1


def test_a_named_file_of_unknown_kind_is_a_script(tmp_path):
    (tmp_path / "queries.txt").write_text("truncate a;")
    assert audit([tmp_path / "queries.txt"]).findings[0].rule == "truncate"


@pytest.mark.parametrize(("name", "words"), [("missing", "no such file"), ("", "holds no CQL")])
def test_nothing_to_read_is_bad_input(tmp_path, name, words):
    with pytest.raises(InputError, match=words):
        audit([tmp_path / name])


def test_every_file_is_read_or_accounted_for(audited):
    files = {
        "a.py": "import cassandra\n" + WIPE,
        "old/b.py": WIPE,
        "vendor/c.go": WIPE,
        "README.md": "TRUNCATE users",
        "logo.png": b"\0",
        "job.xyz": "run TRUNCATE users",
        "mysql.sql": "TRUNCATE users;",
        "wide.py": WIPE.encode("utf-16"),
    }
    assert audited(files, exclude=["old"]).to_json()["coverage"] == {
        "files_read": 1,
        "files_unread": 5,
        "folders_unread": 2,
        "unread": {
            "excluded": ["old/"],
            "skipped": ["vendor/"],
            "not_code": ["README.md", "logo.png"],
            "other_database": ["mysql.sql"],
            "may_hold_cql": ["job.xyz"],
            "unreadable": ["wide.py"],
        },
    }


@pytest.mark.parametrize("pattern", ["old", "old/", "b.py", "**/old/**", "old/*.py", "app/old/*", "./app/old", "b*"])
def test_ways_to_exclude(audited, pattern):
    audited({"app/a.py": WIPE, "app/old/b.py": WIPE})
    assert [each.file for each in audit([Path("app")], exclude=[pattern]).findings] == ["app/a.py"]
