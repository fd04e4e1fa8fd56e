"""`follow`, started by the systemd unit's own command line, and watched through its metrics and hooks."""

import re
import shlex
import signal
from string import Template

from prometheus_client.parser import text_string_to_metric_families

from tests.support.prometheus import DEPLOY, get


def unit_arguments(folder):
    """The unit's arguments for the instance `trip`, with its folders moved into this one."""
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", (DEPLOY / "keyspaces-migrate@.service").read_text()))
    variables = dict(each.split("=") for each in settings["Environment"].split()) | {"MIGRATE_METRICS": "0"}
    line = Template(settings["ExecStart"]).substitute(variables).replace("%i", "trip")
    words = shlex.split(line)[1:]
    return [re.sub(r"^/(etc|var/lib)/keyspaces-migrate", str(folder), word) for word in words], settings


def test_the_units_command_serves_the_gauges_and_names_no_row(following):
    trip = following.trip
    trip.given(
        "CREATE TABLE ks.t (k text PRIMARY KEY, v text); INSERT INTO ks.t (k, v) VALUES ('planted-1', 'planted')"
    )
    following.hooks(ready="env > seen")
    trip("create")
    arguments, settings = unit_arguments(following.folder)
    running = trip.cli.start(*arguments)
    url = running.wait_until(lambda: re.search(r"Metrics: (\S+)\n", running.stderr))[1]
    running.wait_until((following.folder / "seen").exists, 200)
    trip.given("INSERT INTO ks.t (k, v) VALUES ('planted-2', 'planted')")
    running.wait_until(lambda: trip.count(trip.backend, "t") == 2)

    def scrape_when_ready():
        text = get(url)[1]
        found = {each.name: each.value for family in text_string_to_metric_families(text) for each in family.samples}
        return found["keyspaces_migrate_ready"] and not found["keyspaces_migrate_pending_keys"] and (text, found)

    text, found = running.wait_until(scrape_when_ready)
    assert found["keyspaces_migrate_gaps"] == 0 and found["keyspaces_migrate_lag_seconds"] < 60
    assert found["keyspaces_migrate_predicted_freeze_seconds"] > 0
    running.signal(signal.SIGTERM)
    assert str(running.wait().code) == settings["SuccessExitStatus"]
    seen, log = (following.folder / "seen").read_text(), (trip.directory / "events.jsonl").read_text()
    assert '"event": "ready"' in log and "planted" not in text + seen + log
