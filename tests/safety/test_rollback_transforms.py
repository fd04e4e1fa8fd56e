"""A rollback of tables whose transforms make the two sides differ: by expiring cells sooner, or by leaving rows out."""

import time

from tests.support.future import integers_as_of
from tests.support.trips import left, pick

ROLLBACK = "verify", "--reverse", "--repair", "--delete-extra", "--yes"
LIFE = 25  # seconds, in which the first pass usually runs. The result is the same if it is late.
KEPT = {"filter": {"where": "kept = true"}}


def conflicts(found):
    return sorted(each["primary_key"] for each in found["differences"])


def test_what_the_ttl_transform_expires_stays_on_the_original(trip, service):
    trip.given("""
        CREATE TYPE ks.pair (a int, b int);
        CREATE TABLE ks.t (k int PRIMARY KEY, v int, w int, m map<int, int>, l list<int>, u pair)""")
    insert = "INSERT INTO ks.t (k, v, w, m, l, u) VALUES (?, 0, 0, {1: 1, 2: 2}, [1, 2], {a: 1})"
    trip.fill(insert, [(k,) for k in range(1, 8)])
    trip.playbook(unknown_ttl="none", tables={"t": {"transforms": [{"ttl": {"cap": LIFE}}]}}, workers=1)
    trip.migrate()
    trip("cutover")
    trip.on(trip.backend, "UPDATE ks.t USING TTL 5000 SET v = 1 WHERE k IN (1, 2, 7)")
    trip.on(service, "UPDATE ks.t SET m = m + {3: 3} WHERE k = 3")
    end = time.time() + LIFE
    trip(*ROLLBACK)
    time.sleep(max(end + 1 - time.time(), 0))
    additions = "m = m + {2: 9, 3: 3}, l = l + [3], u.b = 2"
    trip.on(trip.backend, f"UPDATE ks.t USING TTL 5000 SET {additions} WHERE k IN (2, 4, 5)")
    trip.on(trip.backend, "UPDATE ks.t SET v = null WHERE k = 7")  # which takes the row with it there
    trip(*ROLLBACK)
    trip.on(trip.backend, "UPDATE ks.t SET m = m - {3}, l = l - [3], u.b = null WHERE k = 5")
    trip(*ROLLBACK)
    trip("undo", "--yes")  # which brings back what the application has removed, among elements that have only expired
    trip(*ROLLBACK, "--overwrite")
    assert trip("cutover", "--reverse")["go"]

    old, new = ({1: 1, 2: 2}, [1, 2], (1, None)), ({1: 1, 2: 9, 3: 3}, [1, 2, 3], (1, 2))
    rows = trip.given("SELECT * FROM ks.t")
    assert {row.k: (row.v, row.w, row.m, row.l, row.u) for row in rows} == {
        1: (1, 0, *old),
        2: (1, 0, *new),
        3: (0, 0, *old),
        4: (0, 0, *new),
        5: (0, 0, {1: 1, 2: 9}, [1, 2], (1, None)),
        6: (0, 0, *old),
        7: (None, 0, *old),
    }
    assert trip.element_ttls("t", "m", "WHERE k = 4", trip.source) == [None] * 3


def test_a_write_to_an_expired_copy_goes_back_after_an_unchecked_cut_over(trip, service):
    trip.given("""
        CREATE TABLE ks.t (k int PRIMARY KEY, v int, w int, m map<int, int>);
        INSERT INTO ks.t (k, v, w, m) VALUES (1, 0, 0, {1: 1})""")
    trip.playbook(unknown_ttl="none", tables={"t": {"transforms": [{"ttl": {"cap": 10}}]}})
    trip.migrate()
    end = time.time() + 21  # expiries are compared to within 10 s
    trip("cutover", "--unchecked")
    time.sleep(max(end - time.time(), 0))
    trip.on(service, "UPDATE ks.t USING TTL 5000 SET v = 1, m = m + {2: 2} WHERE k = 1")
    trip(*ROLLBACK)
    assert trip.given("SELECT k, v, w, m FROM ks.t") == [(1, 1, 0, {1: 1, 2: 2})]


def test_what_the_application_removes_under_the_ttl_transform_goes(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, s set<int>)")
    trip.fill("INSERT INTO ks.t (k, s) VALUES (?, {1, 2, 3})", [(1,), (2,), (3,), (4,)])
    trip.playbook(unknown_ttl="row", tables={"t": {"transforms": [{"ttl": {"cap": "1d"}}]}})
    trip.migrate()
    trip("cutover")
    trip.on(trip.backend, "UPDATE ks.t SET s = s - {1} WHERE k IN (1, 2); DELETE FROM ks.t WHERE k = 3")
    trip(*ROLLBACK)
    trip.on(trip.backend, "UPDATE ks.t SET s = s - {2} WHERE k = 1; DELETE FROM ks.t WHERE k = 2")
    trip.on(trip.backend, "UPDATE ks.t SET s = {3, 4} WHERE k = 4")
    trip(*ROLLBACK)
    assert {row.k: set(row.s) for row in trip.given("SELECT * FROM ks.t")} == {1: {3}, 4: {3, 4}}


def test_a_cassandra_target_gives_back_no_capped_expiry_of_an_untouched_element(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, m map<int, int>); INSERT INTO ks.t (k, m) VALUES (1, {1: 1})")
    trip.playbook(tables={"t": {"transforms": [{"ttl": {"cap": "1d"}}]}})
    trip.migrate()
    trip("cutover")
    since = time.time()
    trip.on(trip.backend, "UPDATE ks.t USING TTL 5000 SET m[2] = 2 WHERE k = 1")
    trip(*ROLLBACK)
    assert trip.element_ttls("t", "m", "WHERE k = 1", trip.source) == [None, left(5000, since)]


def test_under_the_ttl_transform_only_cells_that_somebody_changed_are_in_conflict(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int, w int)")
    trip.fill("INSERT INTO ks.t (k, v, w) VALUES (?, 0, 0)", [(1,), (2,), (3,)])
    trip.playbook(tables={"t": {"transforms": [{"ttl": {"cap": "1d"}}]}})
    trip.migrate()
    trip("cutover")
    for side, own in ((trip.source, 1), (service, 2)):
        trip.on(
            side,
            f"""UPDATE ks.t SET v = {own} WHERE k = 1; UPDATE ks.t SET v = 5 WHERE k = 2;
            INSERT INTO ks.t (k, v, w) VALUES (3, 5, 0); INSERT INTO ks.t (k, v, w) VALUES (4, 5, 0)""",
        )
    assert conflicts(trip(*ROLLBACK, code=1)["t"]) == ["k = 1"]
    trip(*ROLLBACK, "--overwrite")
    found = trip.rows(trip.source, "SELECT k, v, w, TTL(w) FROM ks.t")
    assert found == [(1, 2, 0, None), (2, 5, 0, None), (3, 5, 0, None), (4, 5, 0, None)]


def test_every_row_that_undo_puts_back_is_a_conflict_that_overwrite_settles(trip, service):
    trip.given("CREATE TABLE ks.t (k int, c int, s int STATIC, kept boolean, v int, PRIMARY KEY (k, c))")
    trip.fill("INSERT INTO ks.t (k, c, s, kept, v) VALUES (?, 1, 1, true, 1)", [(k,) for k in range(1, 6)])
    trip.fill("INSERT INTO ks.t (k, c, kept, v) VALUES (?, 2, true, 1)", [(3,), (4,), (5,)])
    trip.playbook(tables={"t": {"transforms": [KEPT]}})
    trip.migrate()
    trip("cutover")
    trip.on(service, "UPDATE ks.t SET kept = false WHERE k = 4 AND c = 2")
    trip.on(service, "UPDATE ks.t SET kept = false WHERE k = 5 AND c = 2")
    trip(*ROLLBACK)
    trip.on(
        service,
        """DELETE s FROM ks.t WHERE k = 1; INSERT INTO ks.t (k, c, kept) VALUES (2, 2, false);
        DELETE FROM ks.t WHERE k = 3 AND c = 2; DELETE v FROM ks.t WHERE k = 4 AND c = 2;
        DELETE FROM ks.t WHERE k = 5 AND c = 2""",
    )
    trip(*ROLLBACK)
    trip.assert_same("t")
    trip("undo", "--yes")
    assert conflicts(trip(*ROLLBACK, code=1)["t"]) == ["k = 1", *(f"k = {k} AND c = 2" for k in range(2, 6))]
    assert not trip("cutover", "--reverse", code=1)["go"]
    trip(*ROLLBACK, "--overwrite")
    trip.assert_same("t")
    assert trip("cutover", "--reverse")["go"]


def test_overwrite_after_undo_keeps_the_cells_that_never_left(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, kept boolean, v int, w int)")
    trip.fill("INSERT INTO ks.t (k, kept, v, w) VALUES (?, false, 0, 7)", [(1,), (2,)])
    trip.playbook(tables={"t": {"transforms": [KEPT, {"rename": {"columns": {"v": "value"}}}]}})
    trip.migrate()
    trip("cutover")
    for change in ("kept = true WHERE k = 1", "value = 1 WHERE k = 2"):
        trip.on(service, f"UPDATE ks.t SET {change}")
        trip(*ROLLBACK)
    trip("undo", "--yes")
    trip("undo", "--yes")
    trip(*ROLLBACK, "--overwrite")
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == [(1, True, 0, 7), (2, False, 1, 7)]


def test_removing_the_element_that_lasted_longest_leaves_no_key_behind(trip, service):
    trip.given("""
        CREATE TABLE ks.t (k int PRIMARY KEY, v int, s set<int>);
        INSERT INTO ks.t (k, v, s) VALUES (1, 1, {1}) USING TTL 900""")
    trip.playbook(unknown_ttl="none")
    trip.migrate()
    trip("cutover")
    for sign in "+-":
        trip.on(service, f"UPDATE ks.t USING TTL 5000 SET s = s {sign} {{2}} WHERE k = 1")
        trip(*ROLLBACK)
    keys = f'SELECT k FROM "{trip.keyspace}".t'
    assert [integers_as_of(trip.source, keys, int(time.time()) + later) for later in (0, 1000)] == [[1], []]


def test_a_write_to_a_row_that_was_filtered_out_goes_back_through_a_changed_key(trip, service):
    trip.given("""
        CREATE TABLE ks.t (k int, c int, kept boolean, v int, PRIMARY KEY (k, c));
        INSERT INTO ks.t (k, c, kept, v) VALUES (1, 1, false, 7)""")
    trip.playbook(tables={"t": {"transforms": [KEPT, {"cast": {"columns": {"c": "bigint"}}}]}})
    trip.migrate()
    trip("cutover")
    trip.on(service, "UPDATE ks.t SET kept = true WHERE k = 1 AND c = 1")
    trip(*ROLLBACK)
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == [(1, 1, True, 7)]


def test_a_deleted_static_is_not_called_an_extra_row_that_was_kept(trip, service):
    trip.given("""
        CREATE TABLE ks.t (k int, c int, s int STATIC, PRIMARY KEY (k, c));
        INSERT INTO ks.t (k, c, s) VALUES (1, 1, 1)""")
    trip.migrate()
    trip("cutover")
    trip.on(service, "DELETE s FROM ks.t WHERE k = 1")
    assert pick(trip("verify", "--reverse", "--repair", "--delete-extra")["t"], "repaired", "notes") == (1, [])
