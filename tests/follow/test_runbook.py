"""The commands of the runbook for a cut-over in seconds, read from the page itself."""

import shlex

import pytest
import yaml

from tests.follow.following import WITHIN
from tests.test_runbooks import SCHEMA, WRITES, sections

pytestmark = pytest.mark.long


def test_the_runbook_ends_in_a_go_with_every_write(following, rehearse):
    trip, target, (playbook, steps) = following.trip, rehearse(), sections("runbook-follow.md")
    trip.given(SCHEMA)
    trip.fill("INSERT INTO ks.orders (id, line, total) VALUES (?, 0, 0)", [(n,) for n in range(500)])
    places = {"source": trip.source.url, "target": target.url, "keyspace": trip.keyspace, "follow": following.section}
    (following.folder / "shop.yaml").write_text(yaml.safe_dump(yaml.safe_load(playbook) | places))
    scripts = {
        "stop-writers": "touch frozen; while [ -e writing ]; do sleep 0.02; done",
        "use-keyspaces": "touch switched",
        "start-writers": "rm -f frozen",
    }
    for name, script in scripts.items():
        (following.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (following.folder / name).chmod(0o700)
    local = {"cassandra://reader@cass-1.internal?dc=dc1": trip.source.url, "shop": trip.keyspace, "10": WITHIN}
    numbers = iter(range(10**9))

    def write():
        n = next(numbers)
        trip.given(WRITES[n % len(WRITES)].format(ks="ks", id=n % 7, line=n % 3, n=n))

    with following.application(write):
        for command in (each for commands in steps.values() for each in commands):
            words = [local.get(word, word) for word in shlex.split(command)[1:]]
            if words[0] == "follow":
                running = trip.cli.start(*words)
                running.wait_until(lambda running=running: "Ready to cut over" in running.stderr, 120)
            else:
                result = trip.cli(*words)
                assert result.code == 0, command + result.stdout + result.stderr
    assert "GO" in result.stdout and (following.folder / "switched").exists() and running.wait().code == 0
    assert len(list(following.folder.glob("migration/reports/*.html"))) == 2
    trip.assert_same("orders", "hits")
