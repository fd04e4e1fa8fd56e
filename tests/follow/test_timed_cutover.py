"""`cutover --within` ends every freeze with exactly one of `switch` and `unfreeze`, whatever goes wrong."""

import signal
from itertools import count

import pytest

from tests.follow.following import WITHIN


@pytest.fixture
def two_tables(following):
    for name in "ab":
        following.trip.given(f"CREATE TABLE ks.{name} (k int PRIMARY KEY, v int); INSERT INTO ks.{name} (k) VALUES (0)")
    following.trip.playbook(unknown_ttl="none")
    following.trip("create")
    return following


def states(trip):
    return [each["state"] for each in trip.status()["tables"]]


def test_a_no_go_a_deadline_a_signal_and_a_crash_each_start_the_writers_again(two_tables):
    following, trip, values = two_tables, two_tables.trip, count()
    trip("follow", "--until-ready")
    refused = following.cutover(within=1, code=1)
    assert "more than 1 s" in refused["obstacles"][0] and refused["freeze_seconds"] == 0 and not following.hooks_run()

    with following.application(lambda: trip.given(f"UPDATE ks.a SET v = {next(values)} WHERE k = 1"), obeys=False):
        ignored = following.cutover(code=1)
    assert f"{trip.keyspace}.a was written to" in ignored["obstacles"][0]
    assert following.hooks_run() == ["freeze", "unfreeze"]

    rehearsed = following.cutover("--dry-run")
    assert rehearsed["go"] and not rehearsed["recorded"] and following.hooks_run() == ["freeze", "unfreeze"]

    trip.playbook(follow=following.section | {"shell": ["false"]})
    assert following.cutover(code=1)["obstacles"][0].startswith("Cannot read the commit log of 127.0.0.1")
    assert not following.hooks_run()
    trip.playbook(follow=following.section)

    following.hooks(freeze="exit 7")
    assert "exit code 7" in following.cutover(code=1)["obstacles"][0]
    assert following.hooks_run() == ["freeze", "unfreeze"]

    following.hooks(freeze="touch frozen; while sleep 0.1; do touch frozen; done")
    for number, then in ((signal.SIGTERM, None), (signal.SIGKILL, "verify")):
        running = trip.start("cutover", "--within", WITHIN)
        running.wait_until((following.folder / "frozen").exists)
        running.signal(number)
        assert running.wait().code in (130, -signal.SIGKILL)
        if then:
            assert "may still be stopped" in trip.cli("status").stdout
            trip(then)
        assert following.hooks_run() == ["freeze", "unfreeze"] and not (following.folder / "frozen").exists()
    assert "cut over" not in states(trip)


def test_rows_that_were_deleted_on_the_target_block_a_go_until_follow_has_scanned_again(two_tables):
    """`verify` finds those of one table, and the cut-over's own spot check those of the other."""
    following, trip = two_tables, two_tables.trip
    trip("follow", "--until-ready")
    trip.on(trip.backend, "DELETE FROM ks.a WHERE k = 0; DELETE FROM ks.b WHERE k = 0")
    trip("verify", "--table", "a", code=1)
    for name in "ab":
        assert following.cutover("--table", name, code=1)["obstacles"][0].startswith("Not verified yet")
    assert not following.hooks_run()
    trip("follow", "--until-ready")
    trip.assert_same("a", "b")


def test_an_open_freeze_ends_for_all_its_tables_and_not_after_a_go_from_another_folder(two_tables):
    following, trip = two_tables, two_tables.trip
    trip("copy")
    following.hooks(switch="exit 1")
    following.cutover(code=3)
    assert "Run this command for all of them" in trip("cutover", "--undo", "--table", "a", code=2)["error"]
    trip("cutover", "--undo")
    assert following.hooks_run() == ["freeze", "switch", "unfreeze"]

    following.hooks(freeze="kill -9 $PPID")
    assert trip.start("cutover", "--within", WITHIN).wait().code == -signal.SIGKILL
    trip("cutover", "--unchecked", "--table", "a", code=2)
    trip.elsewhere("cutover", "--unchecked")
    trip("sync", "--once", code=2)
    assert following.hooks_run() == ["freeze"] and "may still be stopped" not in trip.cli("status").stdout


def test_tables_move_in_waves_and_a_switch_that_did_not_finish_is_never_followed_by_unfreeze(two_tables):
    following, trip, values = two_tables, two_tables.trip, count()
    running = following.start()
    following.hooks(freeze="true", switch='echo "$KEYSPACES_MIGRATE_TABLES" > switched; exit 1')
    with following.application(lambda: trip.given(f"UPDATE ks.b SET v = {next(values)} WHERE k = 1"), obeys=False):
        failed = following.cutover("--table", "a", code=3)
    assert failed["go"] and "cutover --switched" in failed["left_to_do"]
    assert (following.folder / "switched").read_text() == "a\n"
    running.wait_until(lambda: trip.cells(trip.backend, "b") == trip.cells(trip.source, "b"))
    assert "has not ended" in following.cutover("--table", "b", code=2)["error"]
    assert following.hooks_run() == ["freeze", "switch"] and states(trip) == ["cut over", "in step"]
    trip("cutover", "--switched")

    # This cut-over is killed in its switch, which the waiting `follow` then runs again.
    running.signal(signal.SIGTERM)
    assert running.wait().code == 130
    following.hooks(freeze="true", switch="[ -e killed ] || { touch killed; kill -9 $PPID; }")
    running = following.start()
    assert trip.start("cutover", "--within", WITHIN, "--table", "b").wait().code == -signal.SIGKILL
    assert running.wait().json["cut_over"] and following.hooks_run() == ["freeze", "switch", "switch"]
    assert not following.readers()


def test_without_follow_every_row_is_compared_in_the_freeze_until_the_deadline(two_tables):
    following, trip = two_tables, two_tables.trip
    trip.playbook(follow=None)
    trip("copy")
    following.hooks(freeze="touch frozen; sleep 600")
    predicted = following.cutover(within=1, code=1)["predicted_freeze_seconds"]
    following.hooks_run()  # A fast machine predicts under a second, and has then frozen already.
    late = following.cutover(within=3 * predicted + 2, code=1)
    assert "deadline" in late["obstacles"][0] and following.hooks_run() == ["freeze", "unfreeze"]
    trip.given("INSERT INTO ks.a (k, v) VALUES (5, 5)")
    trip.playbook(hooks=None)
    result = trip.cli("cutover", "trip.yaml", "--within", WITHIN)
    assert result.code == 0 and "NOW stop every writer" in result.stderr and "NOW point the" in result.stderr
    trip.assert_same("a", "b")
