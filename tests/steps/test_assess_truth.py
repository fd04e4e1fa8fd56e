"""What `assess` says of a real cluster holds when its playbook is run. The driver judges what arrived."""

import itertools
import time

import pytest

from migrate.config.playbook import load_playbook
from tests.support.assessing import uncomment


def assess(trip, *flags, **options):
    flags = ("--keyspace", trip.keyspace, "--target", trip.backend.url, "--json", *flags)
    result = trip.cli("assess", "--source", trip.source.url, *flags, **options)
    assert result.code in (0, 1), result.stderr
    return result.json


def suggested(trip):
    return trip.directory / "playbooks" / f"{trip.keyspace}.yaml"


def found(result, rule):
    return {each["object"].partition(".")[2]: each for each in result["findings"] if each["rule"] == rule}


def test_each_lookup_holds_its_views_rows_in_its_views_order(trip):
    conditions = {
        "hinted": "t = (int)1 AND d IS NOT NULL AND h IS NOT NULL AND m IS NOT NULL",
        "after": "t IS NOT NULL AND (d, h) > (1, 0) AND m IS NOT NULL",
        "up_to": "t IS NOT NULL AND (d, h, m) <= (1, 1, 0)",
        "exactly": "t IN (0, 2) AND (d, h) = (1, 2) AND m IS NOT NULL",
    }
    script = """CREATE TABLE ks.base (t int, d int, h int, m int, v int, PRIMARY KEY (t, d, h, m))
        WITH CLUSTERING ORDER BY (d ASC, h DESC, m ASC);"""
    for name, condition in conditions.items():
        script += f"""CREATE MATERIALIZED VIEW ks.{name} AS SELECT * FROM ks.base WHERE v IS NOT NULL AND {condition}
            PRIMARY KEY (v, h, t, d, m);"""
    trip.given(script)
    trip.fill("INSERT INTO ks.base (t, d, h, m, v) VALUES (?, ?, ?, ?, 7)", list(itertools.product(range(3), repeat=4)))
    (trip.cli.folder / "schema.cql").write_text(script.replace("ks.", f"{trip.keyspace}."))

    assert trip.cli("assess", "--schema", "schema.cql").code == 1
    ran = trip.cli("run", str(suggested(trip)), "--source", trip.source.url, "--target", trip.backend.url)

    assert ran.code == 0, ran.stdout + ran.stderr
    for name in conditions:
        query = f"SELECT h, t, d, m FROM ks.{name} WHERE v = 7"
        in_view = trip.given(query)
        assert 0 < len(in_view) < 81
        assert trip.on(trip.backend, query) == in_view, name


def test_a_sample_is_named_in_the_verdict_and_its_doubts_are_left_to_the_user(trip):
    trip.given(
        """CREATE TABLE ks.loaded (k int, c int, v blob, PRIMARY KEY (k, c));
        CREATE TABLE ks.locks (k int PRIMARY KEY, holder text)"""
    )
    second = (int(time.time()) - 60) * 10**6
    rows = [(c, bytes(2_500), second + c) for c in range(400)]
    trip.fill("INSERT INTO ks.loaded (k, c, v) VALUES (1, ?, ?) USING TIMESTAMP ?", rows)
    trip.source.session.prepare(f"INSERT INTO {trip.keyspace}.locks (k, holder) VALUES (?, ?) USING TTL 5")

    assert assess(trip, "--rows", "100")["verdict"].endswith("a sample of 100 of about 400 rows")
    result = assess(trip)

    assert result["verdict"] == "No blockers found in the schema and all rows (400)"
    assert found(result, "hot-partition").keys() == {"loaded"}
    playbook = load_playbook(suggested(trip))
    assert (playbook.tables["loaded"].transforms, playbook.tables["locks"].enable_ttl) == ([], True)
    uncomment(suggested(trip), "transforms:", "- shard")
    assert [next(iter(each)) for each in load_playbook(suggested(trip)).tables["loaded"].transforms] == ["shard"]


def test_values_that_a_lookup_cannot_hold_or_spread_are_named(trip):
    trip.given(
        """CREATE TABLE ks.t (k int PRIMARY KEY, email text, tags set<text>, state int);
        CREATE INDEX ON ks.t (email); CREATE INDEX ON ks.t (tags); CREATE INDEX ON ks.t (state)"""
    )
    rows = [(k, "" if k < 3 else str(k), {"", str(k)} if k < 2 else None, 1) for k in range(1_100)]
    trip.fill("INSERT INTO ks.t (k, email, tags, state) VALUES (?, ?, ?, ?)", rows)

    findings = found(assess(trip), "lookup-key")

    assert "email is empty in 3 rows" in findings["t_by_email"]["message"]
    assert "is empty in 2 rows" in findings["t_by_tags"]["message"]
    assert "about 100% of the entries" in findings["t_by_state"]["message"]


def test_expiries_that_an_old_source_hides_are_the_users_to_choose(trip_from, source311):
    trip = trip_from(source311)
    trip.given(
        """CREATE TABLE ks.tagged (k int PRIMARY KEY, v int, tags set<int>) WITH default_time_to_live = 900;
        CREATE TABLE ks.only_tags (k int PRIMARY KEY, tags set<int>);
        CREATE TABLE ks.pairs (k int, c int, PRIMARY KEY (k, c));
        CREATE TABLE ks.sparse (k int PRIMARY KEY, v int); INSERT INTO ks.sparse (k) VALUES (1);
        CREATE TABLE ks.plain (k int PRIMARY KEY, v int); INSERT INTO ks.plain (k, v) VALUES (1, 1)"""
    )

    result = assess(trip)

    choices = {
        name: [offer["value"] for offer in each["offers"]] for name, each in found(result, "unknown-expiry").items()
    }
    assert choices == {
        "tagged": ["none", "row", "default"],
        "only_tags": ["none"],
        "pairs": ["none"],
        "sparse": ["none"],
    }
    assert result["freeze"]["second_look"] is True
    assert all(route["available"] for route in result["freeze"]["routes"])
    playbook = load_playbook(suggested(trip))
    assert {playbook.unknown_ttl, *(each.unknown_ttl for each in playbook.tables.values())} == {None}
    uncomment(suggested(trip), "unknown_ttl: none")
    ran = trip.cli("run", str(suggested(trip)))
    assert ran.code == 0, ran.stdout + ran.stderr


def test_the_step_of_a_run_goes_by_the_playbooks_limits(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v blob); CREATE TABLE ks.keys (k int PRIMARY KEY)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(k, bytes(40_960)) for k in range(50)])
    trip.playbook(steps=["assess"], read_units=5, recover_ttl=False, source_limits={"rows_per_second": 100})

    result = trip("run", code=1)["assess"]

    assert found(result, "unknown-expiry").keys() == {"keys"}
    assert result["freeze"]["source_scan_seconds"] == 50 / 100
    assert result["freeze"]["seconds"] == pytest.approx(0.5 + 50 * 10 / 5, rel=0.01)


@pytest.mark.parametrize(("command", "place"), [("create", "folder"), ("run", "folder"), ("run", "s3")])
def test_a_playbook_in_use_is_kept(trip, request, command, place):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v blob)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(1, bytes(2**21)), (2, b"small")])
    name, flags = f"playbooks/{trip.keyspace}.yaml", []
    if place == "s3":
        s3, bucket = request.getfixturevalue("s3"), request.getfixturevalue("bucket")
        flags = ["--dir", f"s3://{bucket}/work"]

    def stored(name):
        if place == "s3":
            return s3.get_object(Bucket=bucket, Key=f"work/{name}")["Body"].read()
        return (trip.directory / name).read_bytes()

    assess(trip, *flags)
    in_use = stored(name)
    (trip.cli.folder / "copy.yaml").write_bytes(in_use)
    ran = trip.cli(command, "copy.yaml", *flags)
    assert ran.code == 0, ran.stdout + ran.stderr
    trip.given("DELETE FROM ks.t WHERE k = 1")

    result = assess(trip, *flags)

    assert (stored(name), b"compress" in in_use) == (in_use, True)
    assert b"compress" not in stored(f"{name}.suggested")
    assert any(path.endswith(name) for path in result["kept"])
    assert any(f"{name}.suggested" in note for note in result["notes"])
