"""The three scenarios. Each yields what it measured, a line at a time."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

import pyarrow.parquet as pq

from benchmarks.soak.application import dual_writing
from benchmarks.soak.commands import Commands
from benchmarks.soak.compare import Comparison
from benchmarks.soak.ordeal import copy_through
from benchmarks.soak.planting import planted_faults
from benchmarks.soak.rig import SETTLE_SECONDS, Rig
from benchmarks.soak.tables import COUNTERS, EXPIRING_TABLES, TABLES
from benchmarks.soak.writes import Writer
from tests.support.rehearsal import service_session

SCENARIOS = FREEZE, PLANTED, DUAL_WRITES = "freeze", "planted", "dual-writes"

_SHOWN = 5


@dataclass(frozen=True)
class Measured:
    scenario: str
    step: str
    counts: dict[str, int]
    wrong: int = 0
    examples: list[str] = field(default_factory=list)


def run_scenarios(rig: Rig, chosen: list[str]) -> Iterator[Measured]:
    """Faults are planted in the copy that `freeze` made. Dual writes come last, since they change the source."""
    if FREEZE in chosen or PLANTED in chosen:
        with rig.migration("freeze") as (commands, keyspace):
            if FREEZE in chosen:
                yield Measured(FREEZE, "copy", dict(_copy(rig, commands)))
                yield _read(FREEZE, "independent read", rig.compare(keyspace))
            else:
                commands.run("copy")
            if PLANTED in chosen:
                yield from _planted(rig, commands, keyspace)
    if DUAL_WRITES in chosen:
        with rig.migration("dual_writes") as (commands, keyspace):
            yield from _dual_writes(rig, commands, keyspace)


def _copy(rig: Rig, commands: Commands) -> Counter[str]:
    options, random = rig.options, Random(f"{rig.options.seed} {commands.directory.name}")
    return copy_through(commands, options.rows, options.kills, lambda: rig.source.restart(kill=True), random)


def _read(scenario: str, step: str, found: Comparison) -> Measured:
    return Measured(scenario, step, {"rows": found.rows}, found.differences, found.examples)


def _planted(rig: Rig, commands: Commands, keyspace: str) -> Iterator[Measured]:
    faults = planted_faults(rig.options.planted, rig.options.rows, Random(rig.options.seed))
    writer = Writer(rig.backend_session, keyspace)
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
    yield _read(PLANTED, "independent read", rig.compare(keyspace))


def _dual_writes(rig: Rig, commands: Commands, keyspace: str) -> Iterator[Measured]:
    with service_session(rig.target["target"], rig.target["env"]) as service:
        for table in EXPIRING_TABLES:  # the service refuses the application's TTLs until this is on
            service.execute(
                f"ALTER TABLE {keyspace}.{table.name} WITH CUSTOM_PROPERTIES = {{'ttl': {{'status': 'enabled'}}}}"
            )
        statuses = f"SELECT status FROM system_schema_mcs.tables WHERE keyspace_name = '{keyspace}'"
        while any(row.status != "ACTIVE" for row in service.execute(statuses)):
            time.sleep(0.1)
        writers = Writer(rig.source_session, rig.keyspace), Writer(service, keyspace)
        with dual_writing(*writers, rig.options.rows, SETTLE_SECONDS, rig.options.seed) as operations:
            blows = _copy(rig, commands)
    yield Measured(DUAL_WRITES, "copy", {**blows, **operations})

    # Only counters are mended in the last freeze: mending the rest would hide what the copy got wrong.
    yield _read(
        DUAL_WRITES, "independent read", rig.compare(keyspace, [each for each in TABLES if each is not COUNTERS])
    )
    (table,) = commands.run("sync", "--once", "--table", COUNTERS.name)["tables"]
    yield Measured(DUAL_WRITES, "sync of counters", {"mended": table["inserted"] + table["updated"] + table["deleted"]})
    yield _read(DUAL_WRITES, "independent read of counters", rig.compare(keyspace, [COUNTERS]))
