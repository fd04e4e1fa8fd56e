"""Every command, once, in a new interpreter.

Other tests fork from a server that has imported the whole product, which would hide a missing or circular import.
"""

import json
import signal

from tests.cli.reference import commands
from tests.querylog.writer import START_MS, record, write_log


def test_every_command_runs_from_a_real_start(cli, trip):
    ran = {"rehearse"}
    service = cli.start("rehearse", "--backend", trip.backend.url, "--ddl-seconds", 0, "--json", fresh=True)
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v text); INSERT INTO ks.t (k, v) VALUES (1, 'a')")
    service.wait_until(lambda: service.stdout.endswith("\n"))
    ready = json.loads(service.stdout)
    trip.playbook(target=ready["target"], workers=1, steps=["create"])
    (cli.folder / "t.cql").write_text("CREATE TABLE shop.t (k int PRIMARY KEY); SELECT * FROM shop.t WHERE k = 1;")
    write_log(cli.folder / "t.cq4", [record(START_MS, (f"SELECT * FROM {trip.keyspace}.t", ()))])

    def expect(words, *arguments, code=0):
        result = cli(*arguments, env=ready["env"], fresh=True)
        assert (result.code, words in result.stdout + result.stderr) == (code, True), result
        ran.add(arguments[0])

    expect("keyspaces-migrate playbook", "playbook-schema")
    expect("report.html", "assess", "--schema", "t.cql", "--dir", "assessed")
    expect("0 blockers", "audit", "t.cql")
    expect("1 row", "sample", "trip.yaml")
    expect("Ready", "check", "trip.yaml")
    expect("1 to create", "create", "trip.yaml", "--dry-run")
    expect("create: clean", "run", "trip.yaml")
    expect("Copied 1 row", "copy", "trip.yaml")
    expect("1 request sent", "replay", "t.cq4", "--target", ready["target"])
    expect("1 created", "reset", "trip.yaml", "--yes")
    expect("To be put back", "undo", "trip.yaml", "--yes")
    expect("Verified: 1 row", "verify", "trip.yaml", "--repair")
    expect("Wrote 0 changes", "sync", "trip.yaml", "--once")
    expect("GO. Point", "cutover", "trip.yaml")
    expect("Nothing was changed", "protect", "trip.yaml", "--dry-run")
    expect("cut over", "status")
    # These would be slow, or need more than this test sets up. Each is stopped inside its step, after its imports.
    expect("Nothing is running", "pace", "--pause", code=2)
    expect("`follow:`", "follow", "trip.yaml", code=2)
    expect("`offload` transform", "prune", "trip.yaml", code=2)
    expect("Amazon Keyspaces", "conformance", "--target", trip.backend.url, code=2)
    expect("t.cql", "demo", "--dir", "t.cql", code=3)

    service.signal(signal.SIGTERM)
    assert service.wait().code == 0
    assert ran == {words[0] for words in commands() if words}
