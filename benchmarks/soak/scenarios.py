"""The scenarios of `copy`. Each yields what it measured, a line at a time."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from random import Random

import pyarrow.parquet as pq

from benchmarks.soak.application import dual_writing, earlier_traffic
from benchmarks.soak.commands import Commands
from benchmarks.soak.disruptions import copy_through
from benchmarks.soak.environment import SETTLE_SECONDS, SoakEnvironment
from benchmarks.soak.follow_scenario import FOLLOW, follow_scenario
from benchmarks.soak.measured import Measured, independent_read
from benchmarks.soak.planting import planted_faults
from benchmarks.soak.staleness import count_stale_rows, write_past_one_replica
from benchmarks.soak.tables import COUNTERS, EXPIRING_TABLES, PLAIN, TABLES
from benchmarks.soak.writes import Write, Writer
from tests.support.rehearsal import service_session

SCENARIOS = FREEZE, PLANTED, DUAL_WRITES = "freeze", "planted", "dual-writes"
FOLLOW_SCENARIOS = {FOLLOW: follow_scenario}  # Each needs three nodes with hints on, and runs alone.

_SHOWN = 5


def run_scenarios(soak: SoakEnvironment, chosen: list[str]) -> Iterator[Measured]:
    """Faults are planted in the copy that `freeze` made, before its cut-over closes the target to repairs. Dual
    writes come last, since they change the source."""
    for name in FOLLOW_SCENARIOS.keys() & chosen:
        yield from FOLLOW_SCENARIOS[name](soak)
    if FREEZE in chosen or PLANTED in chosen:
        with soak.migration("freeze") as (commands, keyspace):
            if FREEZE in chosen:
                yield from _stale(soak, FREEZE)
                yield Measured(FREEZE, "copy", dict(_copy(soak, commands)))
                yield independent_read(FREEZE, "independent read", soak.compare(keyspace))
            else:
                commands.run("copy")
            if PLANTED in chosen:
                yield from _planted(soak, commands, keyspace)
            if FREEZE in chosen:
                yield from _cut_over(soak, commands, keyspace)
    if DUAL_WRITES in chosen:
        with soak.migration("dual_writes") as (commands, keyspace):
            yield from _dual_writes(soak, commands, keyspace)


def _copy(soak: SoakEnvironment, commands: Commands) -> Counter[str]:
    options, random = soak.options, Random(f"{soak.options.seed} {commands.directory.name}")
    return copy_through(commands, options.rows, options.kills, lambda: soak.source.restart(kill=True), random)


def _stale(soak: SoakEnvironment, scenario: str, missed: Iterable[Write] | None = None) -> Iterator[Measured]:
    """On three nodes, shows that the replicas disagree. Reads repair them, so one can be made to miss more writes."""
    if soak.options.nodes == 1:
        return
    if missed is not None:
        write_past_one_replica(soak.source_session, soak.keyspace, missed)
    stale = count_stale_rows(soak.source_session, soak.keyspace)
    wrong = [] if stale else ["The replicas agree, so the next step would not meet a stale one."]
    yield Measured(scenario, "stale replicas", {"plain rows": stale}, len(wrong), wrong)


def _sync(commands: Commands, *flags: object) -> int:
    """Returns the number of rows that `sync` changed."""
    tables = commands.run("sync", "--once", *flags)["tables"]
    return sum(table["inserted"] + table["updated"] + table["deleted"] for table in tables)


def _cut_over(soak: SoakEnvironment, commands: Commands, keyspace: str) -> Iterator[Measured]:
    """Read repair counts as a write to the source, so stale replicas may cause one no-go. Its advice is to repair
    them and to sync again. The independent read repairs them, and shows that the sides were equal all along."""
    yield from _stale(soak, FREEZE, (write for n in range(PLAIN.size(soak.options.rows)) for write in PLAIN.row(n)))
    yield Measured(FREEZE, "sync", {"mended": _sync(commands)})
    first = commands.start("cutover")
    if soak.options.nodes > 1 and first.process.wait() == 1:
        obstacles = first.finish(expected=1)[-1]["obstacles"]
        yield Measured(FREEZE, "no-go", {"obstacles": len(obstacles)}, examples=obstacles)
        yield independent_read(FREEZE, "repair of the source", soak.compare(keyspace))
        yield Measured(FREEZE, "second sync", {"mended": _sync(commands)})
        verdict = commands.run("cutover")
    else:
        verdict = first.finish()[-1]
    yield Measured(FREEZE, "cutover", {"go": int(verdict["go"])}, int(not verdict["go"]), verdict["obstacles"])
    yield independent_read(FREEZE, "independent read after the go", soak.compare(keyspace))


def _planted(soak: SoakEnvironment, commands: Commands, keyspace: str) -> Iterator[Measured]:
    faults = planted_faults(soak.options.planted, soak.options.rows, Random(soak.options.seed))
    writer = Writer(soak.backend_session, keyspace)
    for fault in faults:
        writer.session.execute(writer.bind(fault.write))

    files = {each["name"].partition(".")[2]: each["file"] for each in commands.run("verify", expected=1)["tables"]}
    named = Counter(
        (table, row["kind"], row["primary_key"])
        for table, file in files.items()
        for row in (pq.read_table(file).to_pylist() if file else [])
    )
    planted = Counter(fault.finding for fault in faults)
    wrong = [f"not found: {each}" for each in planted - named] + [f"not planted: {each}" for each in named - planted]
    yield Measured(PLANTED, "verify", {"planted": planted.total(), "named": named.total()}, len(wrong), wrong[:_SHOWN])

    tables = commands.run("verify", "--repair", "--delete-extra", "--yes")["tables"]
    yield Measured(PLANTED, "repair", {"repaired": sum(each["repaired"] for each in tables)})
    yield independent_read(PLANTED, "independent read", soak.compare(keyspace))


def _dual_writes(soak: SoakEnvironment, commands: Commands, keyspace: str) -> Iterator[Measured]:
    yield from _stale(soak, DUAL_WRITES, earlier_traffic(soak.options.rows, Random(soak.options.seed)))
    with service_session(soak.target["target"], soak.target["env"]) as service:
        for table in EXPIRING_TABLES:  # the service refuses the application's TTLs until this is on
            service.execute(
                f"ALTER TABLE {keyspace}.{table.name} WITH CUSTOM_PROPERTIES = {{'ttl': {{'status': 'enabled'}}}}"
            )
        statuses = f"SELECT status FROM system_schema_mcs.tables WHERE keyspace_name = '{keyspace}'"
        while any(row.status != "ACTIVE" for row in service.execute(statuses)):
            time.sleep(0.1)
        writers = Writer(soak.source_session, soak.keyspace), Writer(service, keyspace)
        with dual_writing(*writers, soak.options.rows, SETTLE_SECONDS, soak.options.seed) as operations:
            disruptions = _copy(soak, commands)
    yield Measured(DUAL_WRITES, "copy", {**disruptions, **operations})

    # Only counters are synced in the last freeze, because syncing the rest would hide what the copy got wrong.
    yield independent_read(
        DUAL_WRITES, "independent read", soak.compare(keyspace, [each for each in TABLES if each is not COUNTERS])
    )
    yield Measured(DUAL_WRITES, "sync of counters", {"mended": _sync(commands, "--table", COUNTERS.name)})
    yield independent_read(DUAL_WRITES, "independent read of counters", soak.compare(keyspace, [COUNTERS]))
