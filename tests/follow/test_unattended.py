"""One `follow` goes through weeks' worth of incidents to a cut-over, and nobody gives it a command."""

import json
import re
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import psutil
import pytest
from cassandra import ConsistencyLevel, ReadFailure

from benchmarks.soak.application import TRANSIENT_ERRORS
from benchmarks.soak.compare import Comparison, comparer, tuple_session
from benchmarks.soak.live_application import LiveApplication
from benchmarks.soak.tables import EXPIRIES, TABLES, TYPES
from benchmarks.soak.writes import DELETE, INSERT, Write, Writer
from migrate.monitoring.metrics import PREFIX
from tests.support.commit_logs import follow_section, readers_in
from tests.support.nodes import Cassandra
from tests.support.prometheus import get, program, running_prometheus
from tests.support.secured_cluster import driver_options, replication, secured_cluster
from tests.support.trips import Trip

pytestmark = [pytest.mark.long, pytest.mark.timeout(1100)]

ROWS, TOMBSTONES = 5_000, 200_000
PLANTED = "planted"
PASSWORD, KEY, VALUE = (f"{PLANTED}-{each}" for each in ("password", "key", "value"))
QUEUE = "CREATE TABLE ks.queue (name text, position int, job text, PRIMARY KEY (name, position))"
# The jobs that wait are before, among and after the tombstones. 150,000 of those have no job between them.
WAITING = [0, *range(150_001, TOMBSTONES, 1_000), *range(TOMBSTONES + 100, TOMBSTONES + 600)]
EVENT_HOOKS = "started", "stalled", "recovered", "ready", "failed"
RECORD = 'echo "$KEYSPACES_MIGRATE_HOOK:$KEYSPACES_MIGRATE_CAUSE" >> ran; { env; cat /proc/$$/cmdline; } >> seen'
PATIENCE = 180  # seconds for any one thing to happen


class Application(LiveApplication):
    """The soak's application, which also works through the queue, and uses what is put in `features`."""

    def __init__(self, writer, folder):
        super().__init__({"source": writer}, ROWS, folder, seed=1)
        self.features = {}

    def _special_writes(self, keyspace, random):
        position = TOMBSTONES + random.randrange(100, 1_000)
        writes = self.features | {
            "enqueued": f"INSERT INTO ks.queue (name, position, job) VALUES ('{KEY}', {position}, '{VALUE}')",
            "dequeued": f"DELETE FROM ks.queue WHERE name = '{KEY}' AND position = {position}",
        }
        own = {kind: cql.format(n=random.randrange(500)).replace("ks.", f"{keyspace}.") for kind, cql in writes.items()}
        return super()._special_writes(keyspace, random) | own


class Watcher:
    """Sees a running `follow` only as monitoring does, and in the rows that reach the target."""

    def __init__(self, trip, running, prometheus):
        self._trip, self._running, self._prometheus = trip, running, prometheus
        self._markers = count()

    def wait_until(self, condition):
        return self._running.wait_until(condition, PATIENCE)

    def events(self, kind):
        lines = (self._trip.directory / "events.jsonl").read_text().splitlines()
        return [each for each in map(json.loads, lines) if each["event"] == kind]

    def wait_until_all_is_well(self):
        """Ready, with no alert firing, at a scrape that begins after this call."""
        fresh = f"{PREFIX}ready == 1 and {PREFIX}stalled == 0 and timestamp({PREFIX}ready) > {time.time() + 1}"
        self.wait_until(lambda: self._prometheus.query(fresh) and not self._prometheus.firing())

    def wait_until_target_has(self, query):
        self.wait_until(lambda: self._answer(self._trip.backend, query))

    def wait_for_a_change_to_arrive(self):
        marker = -1 - next(self._markers)
        insert = f"INSERT INTO ks.plain (id, name) VALUES ({marker}, '{VALUE}')"
        self.wait_until(
            lambda: self._answer(self._trip.source, f"{insert}; SELECT * FROM ks.plain WHERE id = {marker}")
        )
        self.wait_until_target_has(f"SELECT * FROM ks.plain WHERE id = {marker}")

    def _answer(self, node, script):
        with suppress(*TRANSIENT_ERRORS):  # among which is a table or a column that the node does not have yet
            return self._trip.on(node, script)


@contextmanager
def stage(name):
    began = time.monotonic()
    print(f"{time.strftime('%T')} {name}", flush=True)
    yield
    print(f"{time.strftime('%T')} {name}: {time.monotonic() - began:.1f} s", flush=True)


def seed(trip):
    trip.given(f"CREATE KEYSPACE {trip.keyspace} WITH {replication(3)}")
    definitions = [f"TYPE ks.{each}" for each in TYPES] + [f"TABLE ks.{t.name} {t.definition}" for t in TABLES]
    trip.given(";".join([*(f"CREATE {each}" for each in definitions), QUEUE]))
    writer = Writer(trip.source.session, trip.keyspace)
    for table in TABLES:
        writer.in_batches((write for n in range(table.size(ROWS)) for write in table.row(n)), table.has_counters)
    done = sorted(set(range(2 * TOMBSTONES)).difference(WAITING))[:TOMBSTONES]
    writer.in_batches((Write("queue", DELETE, {"name": KEY, "position": n}, {}) for n in done), counters=False)
    jobs = (Write("queue", INSERT, {"name": KEY, "position": n}, {"job": VALUE}) for n in WAITING)
    writer.in_batches(jobs, counters=False)
    with pytest.raises(ReadFailure):
        trip.given("SELECT * FROM ks.queue")
    return writer


def independent_read(trip, node):
    """The driver can read the queue only in slices."""
    found, addresses = Comparison(), [(each.host, each.port) for each in (trip.source, trip.backend)]
    with comparer(addresses, [trip.keyspace] * 2, **driver_options(node)) as sides:
        for name in (*(table.name for table in TABLES), "later"):
            sides.compare(name, ROWS, EXPIRIES, found)
    assert (found.differences, found.examples) == (0, []) and found.rows > ROWS / 2

    select = f"SELECT name, position, job, tries FROM {trip.keyspace}.queue"
    within = f"{select} WHERE name = '{KEY}' AND position >= %s AND position < %s"
    with tuple_session(addresses[0], 4, ConsistencyLevel.ALL, **driver_options(node)) as session:
        jobs = [row for at in range(0, 2 * TOMBSTONES, 20_000) for row in session.execute(within, [at, at + 20_000])]
    assert jobs == list(map(tuple, trip.on(trip.backend, select)))
    assert {each for each in WAITING if each < TOMBSTONES} < {position for _, position, *_ in jobs}
    return found.rows + len(jobs)


def kill_readers(spool):
    for reader in readers_in(spool):
        with suppress(psutil.NoSuchProcess):
            reader.kill()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_one_follow_goes_through_every_incident_to_a_go(stack, cli, target, keyspace_name, tmp_path_factory):
    program("prometheus")
    with stage("start the nodes"):
        cluster = stack.enter_context(secured_cluster())
    contact, second, _ = cluster.nodes
    trip = Trip(cli, Cassandra(contact.host, contact.port, cluster.session), target, keyspace_name)
    with stage("seed"):
        application = Application(seed(trip), cli.folder)
        cluster.add_reader("mover", PASSWORD, keyspace_name)

    rehearsal = cli.start("rehearse", "--backend", target.url, "--peers", 3, "--dir", "rehearsal", "--json", fresh=True)
    rehearsal.wait_until(lambda: rehearsal.stdout.endswith("\n"))
    service = json.loads(rehearsal.stdout)
    env = service["env"] | {"KEYSPACES_MIGRATE_SOURCE_PASSWORD": PASSWORD, "A_COPY": f"mover:{PASSWORD}"}
    section = follow_section(cli.folder, *cluster.nodes, abandon_hours=0.1)
    stack.callback(kill_readers, section["spool"])
    hooks = dict.fromkeys(EVENT_HOOKS, "true") | application.hooks
    trip.playbook(
        source=contact.url.replace("cassandra@", "mover@"),
        target=service["target"],
        follow=section,
        hooks={name: f"{RECORD}; {command}" for name, command in hooks.items()},
        settle_seconds=2,
    )

    stack.enter_context(application.running())
    running = trip.start("follow", "--metrics", 0, env=env, fresh=True)
    address = running.wait_until(lambda: re.search(r"Metrics: http://(\S+?)/", running.stderr))[1]
    prometheus = stack.enter_context(running_prometheus(tmp_path_factory.mktemp("prometheus"), address))
    watcher = Watcher(trip, running, prometheus)

    with stage("the copy, with the queue"):
        watcher.wait_until_all_is_well()
        watcher.wait_for_a_change_to_arrive()

    with stage("an added column"):  # which has the queue scanned again
        trip.given("ALTER TABLE ks.plain ADD nickname text; ALTER TABLE ks.queue ADD tries int")
        application.features["nicknames"] = f"UPDATE ks.plain SET name = '', nickname = '{VALUE}' WHERE id = {{n}}"
        trip.given(f"UPDATE ks.queue SET tries = 3 WHERE name = '{KEY}' AND position = {WAITING[1]}")
        watcher.wait_until_target_has("SELECT * FROM ks.queue WHERE tries = 3 ALLOW FILTERING")
        watcher.wait_until_all_is_well()

    with stage("a new table"):
        began = time.time()
        trip.given("CREATE TABLE ks.later (k text PRIMARY KEY, v text)")
        trip.given(f"INSERT INTO ks.later (k, v) VALUES ('{KEY}', '{VALUE}')")
        application.features["later rows"] = f"INSERT INTO ks.later (k, v) VALUES ('{KEY}-{{n}}', '{VALUE}')"
        watcher.wait_until_target_has(f"SELECT * FROM ks.later WHERE k = '{KEY}'")
        watcher.wait_until_all_is_well()
        seconds = round(time.time() - began)
        (most,) = prometheus.query(f"max_over_time({PREFIX}lag_seconds[{seconds}s])")
        assert float(most["value"][1]) < seconds + 15  # and not the time since `follow` began

    with cluster.frozen(contact):
        with stage("a frozen contact point"):
            watcher.wait_for_a_change_to_arrive()
            watcher.wait_until(lambda: cluster.others_see(contact, "DOWN"))
            watcher.wait_for_a_change_to_arrive()
            watcher.wait_until_all_is_well()
        # One frozen node is ridden out. With two there is no quorum, so the stall lasts until they return.
        with stage("the alert for a stall"), cluster.frozen(second):
            summary = watcher.wait_until(lambda: prometheus.firing().get("MigrationStalled"))
            watcher.wait_until(lambda: get(f"http://{address}/healthz")[0] == 503)
            assert keyspace_name in summary
            time.sleep(30)  # for the last node to take the others for down, and its cached permissions to expire
            watcher.wait_until(lambda: "MigrationStalled" in prometheus.firing())
    with stage("the alert clears"):
        watcher.wait_until(cluster.is_whole)
        watcher.wait_for_a_change_to_arrive()
        watcher.wait_until_all_is_well()

    for node in cluster.nodes:
        with stage(f"a restart of {node.host}"):
            node.stop()
            watcher.wait_for_a_change_to_arrive()
            node.start()
            watcher.wait_until(cluster.is_whole)
    with stage("the hints"):
        cluster.wait_for_hints()
        watcher.wait_until_all_is_well()
    assert get(f"http://{address}/healthz")[0] == 200
    series = prometheus.query('last_over_time({__name__=~".+"}[1h])')

    with stage("the cut-over"):
        result = trip("cutover", "--within", 30, env=env, fresh=True)
        ended = running.wait()
    assert (result["go"], result["obstacles"], ended.code) == (True, [], 0)
    assert (cli.folder / "side").read_text() == "target"
    with stage("an independent read"):
        rows = independent_read(trip, contact)
    print(f"{rows:,} rows, a freeze of {result['freeze_seconds']} s, and the writes {dict(application.counts)}")
    assert all(application.counts[kind] for kind in ("enqueued", "dequeued", *application.features))

    assert [each["command"] for each in watcher.events("started")] == ["follow", "cutover"]
    assert not watcher.events("failed")
    notices = [each["cause"] for each in watcher.events("notice")]
    assert "schema_change" in notices and "gap" not in notices  # The scan for a gap would hide a change that was lost.
    stalls, recoveries = (sorted(each["cause"] for each in watcher.events(kind)) for kind in ("stalled", "recovered"))
    assert stalls == recoveries and "behind" not in stalls  # The application is never too fast.
    told = {f"{hook}:{cause}" for hook in ("stalled", "recovered") for cause in stalls}
    assert set((cli.folder / "ran").read_text().split()) == {"started:", "ready:", "freeze:", "switch:", *told}
    alerts = {each["metric"]["alertname"] for each in series if each["metric"].get("alertstate") == "firing"}
    assert alerts == {"MigrationStalled"}

    secrets = PASSWORD, env["AWS_SECRET_ACCESS_KEY"]
    logged, seen = ((cli.folder / name).read_text() for name in ("migration/events.jsonl", "seen"))
    for text in (json.dumps(series), logged, seen):
        assert keyspace_name in text and not [each for each in (PLANTED, "customer ", *secrets) if each in text]
    assert not [each for each in secrets if each in ended.stdout + ended.stderr]
