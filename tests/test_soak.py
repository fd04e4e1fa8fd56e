import json
import subprocess
import sys
import time

import pytest

from benchmarks.soak.compare import Comparison, comparer


@pytest.mark.long
@pytest.mark.timeout(660)
def test_a_short_soak_loses_nothing(pytestconfig, target):
    flags = ["--rows", "5000", "--planted", "200", "--kills", "3", "--minutes", "10"]
    command = [sys.executable, "-m", "benchmarks.soak", *flags, "--backend", target.url, "--json"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    counts = {(step["scenario"], step["step"]): step["counts"] for step in figures["steps"]}
    blows = {"whole tree": 1, "coordinator": 1, "one worker": 1, "source restart": 1}
    assert counts["freeze", "copy"] == blows
    assert counts["freeze", "independent read"] == counts["planted", "independent read"] == {"rows": 5_000}
    assert counts["freeze", "cutover"] == {"go": 1}
    assert counts["freeze", "independent read after the go"] == {"rows": 5_000}
    assert counts["planted", "verify"] == {"planted": 200, "named": 200}
    assert counts["dual-writes", "copy"].keys() == {*blows, "inserts", "updates", "deletes", "increments"}
    assert figures["faults"]["throttle"] > 0


def test_the_independent_read_sees_each_kind_of_difference(source, target, keyspace):
    """In both tables rows 0 and 1 are equal, and each of the others differs in one way."""
    cells = {
        0: ["INSERT INTO @ (k, v, n, m) VALUES (0, '', 1, {1: 1}) USING TTL 5000"] * 2,
        1: ["INSERT INTO @ (k, v) VALUES (1, 'a')"] * 2,
        2: ["INSERT INTO @ (k, v) VALUES (2, 'a')", None],
        3: [None, "INSERT INTO @ (k, v) VALUES (3, 'a')"],
        4: [f"INSERT INTO @ (k, v) VALUES (4, {value})" for value in ("''", "null")],
        5: [f"INSERT INTO @ (k, n) VALUES (5, {value})" for value in ("blobAsInt(0x)", "null")],
        6: [f"UPDATE @ USING TTL {ttl} SET v = 'a' WHERE k = 6" for ttl in (5000, 5060)],
        7: [f"UPDATE @ USING TTL {ttl} SET v = 'a' WHERE k = 7" for ttl in (5000, 0)],
        8: [
            f"BEGIN BATCH UPDATE @ SET m[{a}] = 1 WHERE k = 8 "
            f"UPDATE @ USING TTL 5000 SET m[{b}] = 1 WHERE k = 8 APPLY BATCH"
            for a, b in ((1, 2), (2, 1))
        ],
    }
    ttls = [(5000, 5000), (0, 0), (5000, 0), (5000, 5060), (5000, 4940)]
    keys = {k: [f"INSERT INTO @ (k) VALUES ({k}) USING TTL {ttl}" for ttl in pair] for k, pair in enumerate(ttls)}
    target.create_keyspace(keyspace)
    for name, columns, rows in (("cells", ", v text, n int, m map<int, int>", cells), ("bare", "", keys)):
        for node in (source, target):
            node.session.execute(f"CREATE TABLE {keyspace}.{name} (k int PRIMARY KEY{columns})")
        expiry = int(time.time()) + 5000
        for pair in rows.values():
            for node, statement in zip((source, target), pair, strict=True):
                if statement:
                    node.session.execute(statement.replace("@", f"{keyspace}.{name}"))
        found = Comparison()
        with comparer([(node.host, node.port) for node in (source, target)], [keyspace] * 2) as sides:
            sides.compare(name, 50_000, [expiry], found)
        assert found.differences == len(rows) - 2, found.examples
