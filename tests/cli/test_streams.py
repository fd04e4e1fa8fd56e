"""The exit code says how the command went, whatever has become of its output."""

import os
import pty
import subprocess

import pytest

from tests.support.cli import COMMAND

CLEAN, BAD_INPUT = ["assess", "--schema", "t.cql"], ["status"]
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture
def run(tmp_path, fork_server):
    (tmp_path / "t.cql").write_text('CREATE TABLE shop.t (k int PRIMARY KEY, "été" duration, v int);', "utf-8")

    def run(arguments, stdout, stderr):
        with open(os.devnull) as nothing:  # noqa: PTH123
            files = {0: nothing.fileno(), 1: stdout, 2: stderr}
            return fork_server.run(COMMAND.read_text(), [str(COMMAND), *arguments], tmp_path, os.environ, files).wait(
                240
            )

    return run


@pytest.mark.parametrize("make", [os.pipe, pty.openpty], ids=["pipe", "terminal"])
def test_a_reader_that_has_gone_changes_no_exit_code(run, tmp_path, make):
    (tmp_path / "t.cql").write_text("CREATE TABLE shop.t (k int PRIMARY KEY);")
    reader, writer = make()
    os.close(reader)
    codes = [run(arguments, writer, writer) for arguments in (CLEAN, [*CLEAN, "--json"], ["--help"], BAD_INPUT)]
    os.close(writer)
    assert codes == [0, 0, 0, 2]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_result_that_does_not_fit_on_the_disk_is_an_error(run, tmp_path):
    with open("/dev/full", "w") as full, (tmp_path / "errors").open("w") as errors:  # noqa: PTH123
        assert run([*CLEAN, "--json"], full.fileno(), errors.fileno()) == 3
    assert "Error: standard output: No space left on device." in (tmp_path / "errors").read_text()


def test_an_ascii_locale_gets_escapes_even_without_standard_error(run, tmp_path):
    command = ["sh", "-c", '"$0" audit t.cql 2>&-', COMMAND]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | ASCII_LOCALE, stdout=subprocess.PIPE)
    assert (done.returncode, rb"\xe9t\xe9" in done.stdout) == (0, True), done.stdout


def test_an_accented_tag_is_shown_and_created_in_an_ascii_locale(trip, rehearse):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY)")
    trip.playbook(target=(service := rehearse(ddl_seconds=0)).url, tags={"team": "été"})
    shown, created = (
        trip.cli("create", "trip.yaml", *flags, env=ASCII_LOCALE, fresh=True) for flags in (["--dry-run"], [])
    )
    assert (shown.code, created.code) == (0, 0) and "'team'" in shown.stdout
    where = f"keyspace_name = '{trip.keyspace}' AND resource_name = 't'"
    assert service.session.execute(f"SELECT tags FROM system_schema_mcs.tags WHERE {where}").one().tags["team"] == "été"
