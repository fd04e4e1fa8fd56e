"""Each runbook's commands, read from the page itself and run in order, with an application writing meanwhile."""

import random
import re
import shlex
import shutil
import threading
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
SCHEMA = """
CREATE TABLE ks.orders (id int, line int, note text STATIC, total int, tags set<int>, PRIMARY KEY (id, line));
CREATE TABLE ks.hits (id int PRIMARY KEY, n counter)"""
WRITES = [
    "INSERT INTO {ks}.orders (id, line, total, tags) VALUES ({id}, {line}, {n}, {{{n}}})",
    "UPDATE {ks}.orders SET total = {n}, tags = tags + {{{n}}} WHERE id = {id} AND line = {line}",
    "UPDATE {ks}.orders SET note = '{n}' WHERE id = {id}",
    "DELETE FROM {ks}.orders WHERE id = {id} AND line = {line}",
    "UPDATE {ks}.hits SET n = n + 1 WHERE id = {id}",
]


class Application(threading.Thread):
    def __init__(self, keyspace, *sessions, statements=WRITES):
        super().__init__(daemon=True)
        self.keyspace, self.sessions, self.writes = keyspace, sessions, 0
        self._statements, self._stopping = statements, threading.Event()
        self.start()

    def run(self):
        dice = random.Random(len(self.sessions))
        while not self._stopping.wait(0.02):
            numbers = {"id": dice.randrange(600), "line": dice.randrange(3), "n": dice.randrange(99)}
            cql = dice.choice(self._statements).format(ks=self.keyspace, **numbers)
            for session in self.sessions:
                session.execute(cql)
            self.writes += 1

    def stop(self):
        assert self.is_alive()
        self._stopping.set()
        self.join()


def sections(page):
    """The page's playbook, and the commands under each numbered heading."""
    text = (DOCS / page).read_text()
    steps = {
        part.partition("\n")[0]: [
            line for block in re.findall(r"```sh\n(.*?)```", part, re.S) for line in block.splitlines()
        ]
        for part in re.split(r"^##+ \d+\. ", text, flags=re.M)[1:]
    }
    playbook = re.search(r"```yaml\n(.*?)```", text, re.S)
    return playbook and playbook[1], steps


def follow_to_a_go(trip, target, page):
    trip.given(SCHEMA)
    trip.fill(
        "INSERT INTO ks.orders (id, line, note, total) VALUES (?, ?, 'old', 0)", [(n // 3, n % 3) for n in range(1500)]
    )
    trip.fill("UPDATE ks.hits SET n = n + 100 WHERE id = ?", [(n,) for n in range(500)])

    def local(text):
        text = text.replace("cassandra://reader@cass-1.internal?dc=dc1", trip.source.url)
        text = text.replace("keyspaces://us-east-2", target.url).replace("settle_seconds: 60", "settle_seconds: 1")
        return re.sub(r"(keyspace:?) shop", rf"\1 {trip.keyspace}", text)

    playbook, steps = sections(page)
    (trip.cli.folder / "shop.yaml").write_text(local(playbook))
    (trip.cli.folder / "src").mkdir()
    (trip.cli.folder / "src" / "queries.cql").write_text("SELECT total FROM orders WHERE id = ?;")
    application = Application(trip.keyspace, trip.source.session)
    for heading, commands in steps.items():
        if heading == "Start dual writes":
            application.stop()
            application = Application(trip.keyspace, trip.source.session, target.session)
        elif heading.startswith("Freeze"):
            application.stop()
            trip.given("UPDATE ks.hits SET n = n + 1 WHERE id = 0")  # a last write that reached the source alone
            assert not trip.cli("cutover", "shop.yaml", "--json").json["go"]
        for command in commands:
            result = trip.cli(*shlex.split(local(command))[1:])
            # While counters are moving, a pass under dual writes may leave some for the freeze.
            allowed = (0, 1) if "dual" in page and heading == "Copy" and "sync" in command else (0,)
            assert result.code in allowed, command + result.stdout + result.stderr

    assert application.writes > 50 and "GO." in result.stdout
    trip.assert_same("orders", "hits")
    for command in (["copy"], ["sync", "--once"], ["verify", "--repair"], ["reset", "--yes"]):
        refused = trip.cli(*command, "shop.yaml")
        assert refused.code == 2 and "was cut over" in refused.stderr


def test_the_dual_writes_runbook_ends_in_a_go_that_can_be_taken_back(trip, rehearse):
    follow_to_a_go(trip, rehearse(), "runbook-dual-writes.md")
    assert trip.cli("cutover", "shop.yaml", "--undo").code == trip.cli("copy", "shop.yaml").code == 0


def test_the_freeze_runbook_and_then_the_rollback_runbook_keep_every_write(trip, rehearse):
    target = rehearse()
    follow_to_a_go(trip, target, "runbook-freeze.md")
    on_keyspaces = target.session.execute
    on_keyspaces(f"INSERT INTO {trip.keyspace}.orders (id, line, total) VALUES (1000, 0, 1)")
    application = Application(trip.keyspace, target.session, statements=[cql for cql in WRITES if "DELETE" not in cql])
    for heading, commands in sections("rollback.md")[1].items():
        if heading == "Freeze":
            application.stop()
            on_keyspaces(f"DELETE FROM {trip.keyspace}.orders WHERE id = 1000 AND line = 0")
            assert not trip.cli("cutover", "shop.yaml", "--reverse", "--json").json["go"]
        for command in commands:
            result = trip.cli(*shlex.split(command)[1:])
            # Until the freeze, the application keeps making changes that the original lacks.
            assert result.code in ((0, 1, 3) if application.is_alive() else (0,)), result.stdout + result.stderr
        if heading == "Carry the changes back":
            assert trip.rows(trip.source, "SELECT total FROM ks.orders WHERE id = 1000") == [(1,)]

    assert application.writes > 10 and "GO." in result.stdout
    trip.assert_same("orders", "hits")


def test_the_first_migration_prints_what_its_page_shows(trip, rehearse):
    target, keyspace = rehearse(), trip.keyspace + "_books"
    text = (DOCS / "first-migration.md").read_text().replace("bookshop", keyspace)
    text = text.replace("cassandra://127.0.0.1:9042", trip.source.url).replace("$TARGET", target.url)
    for language, block in re.findall(r"```(sql|console)\n(.*?)```", text, re.S):
        if language == "sql":
            side, *statements = block.splitlines()
            session = {"-- On Cassandra": trip.source.session, "-- On the rehearsal target": target.session}[side]
            for statement in statements:
                session.execute(statement, timeout=60)
            continue
        for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = example.splitlines()
            program, *arguments = shlex.split(command)
            if program == "cp":
                shutil.copy(*(trip.cli.folder / path for path in arguments))
                continue
            printed = " ".join(trip.cli(*arguments).stdout.split())
            for line in shown:
                assert " ".join(line.removesuffix("...").split()) in printed, command

    assert trip.rows(trip.source, f"SELECT id, name FROM {keyspace}.users") == [(1, "Ada L."), (2, "Bob")]
