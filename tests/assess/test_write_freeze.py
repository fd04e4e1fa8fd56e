import pytest

from tests.support.assessing import assess_files

USERS = "CREATE TABLE shop.users (id int PRIMARY KEY, name text);"
NOT_DURABLE = (
    "CREATE KEYSPACE shop WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1} "
    "AND durable_writes = false;"
)


def assessed(folder, quotas=None, schema=USERS, **table):
    result = assess_files(folder, schema, {"tables": {"users": table}, "quotas": quotas or {}})
    return result.to_json()["freeze"], (folder / "out" / "report.html").read_text()


def test_five_terabytes_take_hours_at_the_read_quota(tmp_path):
    freeze, report = assessed(tmp_path, rows=5 * 10**9, row_bytes=1_000)
    assert freeze["target_scan_seconds"] == pytest.approx(5e12 / 4_096 / 40_000, abs=1)
    assert freeze["seconds"] == pytest.approx(freeze["source_scan_seconds"] + freeze["target_scan_seconds"], abs=1)
    assert "route: at least 9.5 hours" in report
    assert "briefly" not in report


def test_under_a_high_quota_the_client_sets_the_time(tmp_path):
    freeze, _ = assessed(tmp_path, {"table_read_units": 10**7}, rows=3 * 10**9, row_bytes=20)
    assert (freeze["seconds"], "workers" in freeze["held_by"]) == (2 * 3e9 / (4 * 750_000), True)


def test_without_sizes_the_freeze_is_unknown(tmp_path):
    freeze, report = assessed(tmp_path)
    assert (freeze["seconds"], freeze["at_least"], freeze["second_look"]) == (None, {}, None)
    assert "route: unknown" in report


@pytest.mark.parametrize(
    ("schema", "rows", "recommended", "headline"),
    [
        (USERS, 1_000, "freeze", "1 second"),
        (USERS, 5 * 10**9, "follow", "2 seconds"),
        (USERS, None, "follow", "2 seconds"),
        (NOT_DURABLE + USERS, 5 * 10**9, "dual_writes", "None"),
        (NOT_DURABLE + USERS.replace("text", "counter"), 5 * 10**9, "freeze", "9.5 hours"),
    ],
)
def test_each_route_has_its_freeze_and_one_is_recommended(tmp_path, schema, rows, recommended, headline):
    freeze, report = assessed(tmp_path, schema=schema, rows=rows, row_bytes=1_000)
    routes = {each["name"]: each for each in freeze["routes"]}
    assert [name for name, each in routes.items() if each["recommended"]] == [recommended]
    assert f"<span>{headline}</span>" in report.partition("<h3>Write freeze</h3>")[2].partition("</div>")[0]
    assert routes["freeze"]["at_least"].get("seconds") == freeze["seconds"]
    assert (routes["dual_writes"]["seconds"] == 0) == ("counter" not in schema)
    assert routes["follow"]["available"] == ("durable_writes = true" not in routes["follow"]["note"])
    assert routes["follow"]["seconds"] == (None if NOT_DURABLE in schema else 2)
