"""`check --live`: a small migration between two scratch keyspaces on the target, and the evidence of it."""

import json
import secrets
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from migrate.cluster.channel import RefusedError
from migrate.cluster.health import Check, Status
from migrate.cluster.inventory import keyspace_names
from migrate.cluster.session import Session
from migrate.config.choices import Mode
from migrate.config.playbook import load_playbook
from migrate.cql.catalog import parse_schema
from migrate.cql.schema import Keyspace
from migrate.errors import IncompleteError, MigrateError, StoppedError
from migrate.load.catalog import DDL_SECONDS, enable_ttl, polls, too_slow
from migrate.load.create import create_keyspace, create_tables, create_types
from migrate.plan.table_plan import TablePlan
from migrate.report.outcomes import counted
from migrate.report.progress import moment
from migrate.report.verify import differences
from migrate.state.files import replacing
from migrate.steps.context import Migration
from migrate.steps.copy import copy
from migrate.steps.create import create
from migrate.steps.verify import verify
from migrate.verify.probes import PROBES, Probe
from migrate.verify.specimens import EXPIRING, LIVE, SCHEMA, specimens

SCRATCH_PREFIX = "migrate_check_"

_EVIDENCE_VERSION = 1
_SETTLE_SECONDS = 5  # the wait after a counter update whose outcome is unknown


def check_live(migration: Migration) -> tuple[list[Check], Path]:
    """The findings, and the file that keeps them. After Ctrl-C too, the keyspaces are dropped and the file is saved."""
    target, began, name = migration.target, time.time(), SCRATCH_PREFIX + secrets.token_hex(4)
    origin, destination = f"{name}_from", f"{name}_to"
    path = migration.directory / "live-checks" / f"{moment(began).replace(':', '')}-{name}.json"
    checks: list[Check] = []
    migration.notify(f"Using the scratch keyspaces {origin} and {destination} on the target")
    finished = False
    try:
        for check in _trial(migration, origin, destination):
            checks.append(check)
        checks += (_probe(target, origin, number, probe) for number, probe in enumerate(PROBES))
        finished = True
    except StoppedError:
        raise KeyboardInterrupt from None  # its message promises saved progress, and none is kept
    except MigrateError as error:
        checks.append(Check(LIVE, "trial", Status.FAILED, str(error)))
    finally:
        checks.append(_drop(target, [origin, destination]))
        migration.notify(checks[-1].detail)  # after Ctrl-C no table of checks is shown
        evidence = {
            "version": _EVIDENCE_VERSION,
            "toolkit": version("keyspaces-migrate"),
            "at": moment(began),
            "endpoint": str(target.endpoint),
            "real_service": target.endpoint.on_aws,
            "finished": finished,
            "probes": [{"name": each.name, "status": each.status, "detail": each.detail} for each in checks],
        }
        with replacing(path) as file:
            file.write(json.dumps(evidence, indent=2).encode())
    return checks, path


def _trial(migration: Migration, origin: str, destination: str) -> Iterator[Check]:
    target = migration.target
    create_keyspace(target, origin)
    enable_ttl(target, _define(target, origin, SCHEMA.format(keyspace=origin)).tables[EXPIRING])
    seeded = []
    for specimen in specimens():
        try:
            specimen.seed(target, origin)
            seeded.append(specimen)
        except RefusedError as error:
            if not error.invalid:
                raise
            yield Check(LIVE, specimen.name, Status.FAILED, f"The target refused a plain write: {error.reply.message}")

    ends = {"source": target.endpoint, "target": target.endpoint, "keyspace": origin, "target_keyspace": destination}
    playbook = load_playbook(None, **ends, workers=1, settle_seconds=_SETTLE_SECONDS)
    with TemporaryDirectory(prefix="keyspaces-check-") as state:
        trial = Migration(playbook, Path(state), notify=migration.notify, watch=migration.watch)
        trial.source = trial.target = target  # logging in as a source would send the source's password here
        created = create(trial)
        problems = [each.reason for each in created.refused]
        yield _verdict("create", problems, f"Created {counted(len(created.created), 'table')}.")
        if problems:
            return
        copied = copy(trial)
        problems = [*map(str, copied.errors), *(each["reason"] for table in copied.tables for each in table.rejects)]
        written = sum(table.tally.counts["written"] for table in copied.tables)
        yield _verdict("copy", problems, f"Wrote {counted(written)}.")
        verified = verify(trial)
        problems = [
            f"{each.name}: {counted(differences(each), 'difference')}." for each in verified.tables if each.file
        ]
        yield _verdict("verify", [*map(str, verified.errors), *problems], "Found no difference.")
    yield from (specimen.compare(target, origin, destination) for specimen in seeded)


def _verdict(name: str, problems: list[str], otherwise: str) -> Check:
    return Check(LIVE, name, Status.FAILED if problems else Status.OK, " ".join(problems) or otherwise)


def _define(target: Session, keyspace: str, script: str, mode: Mode = Mode.FREEZE) -> Keyspace:
    wanted = parse_schema(script).keyspaces[keyspace]
    refused = create_types(target, list(wanted.types.values())) if wanted.types else []
    plans = [TablePlan(table, table, mode=mode) for table in wanted.tables.values()]
    if refused := refused or create_tables(target, plans, lambda *_: None):
        raise IncompleteError(f"{refused[0].name} could not be created. {refused[0].reason}")
    return wanted


def _probe(target: Session, keyspace: str, number: int, probe: Probe) -> Check:
    table = f"{keyspace}.probe{number}"
    try:
        mode = Mode.DUAL_WRITES if probe.client_timestamps else Mode.FREEZE
        _define(target, keyspace, f"CREATE TABLE {table} ({probe.columns});", mode)
        probe.write(target, table)
        found = [row["v"] for row in target.query(f"SELECT v FROM {table}")]
        problem = None if found == [probe.expected] else f"Read back {found}, not {[probe.expected]}"
    except MigrateError as error:
        problem = str(error).splitlines()[0]
    if problem:
        return Check(LIVE, probe.name, Status.WARNING, f"{problem.rstrip('.')}. {probe.otherwise}")
    return Check(LIVE, probe.name, Status.OK, "Works.")


def _drop(target: Session, keyspaces: list[str]) -> Check:
    """The service refuses to drop what is still being created, so a refusal is tried again."""
    problem: MigrateError = too_slow("them to go", DDL_SECONDS)
    try:
        for _ in polls(DDL_SECONDS):
            for name in keyspaces:
                try:
                    target.query(f"DROP KEYSPACE IF EXISTS {name}")
                except RefusedError as error:
                    if not error.invalid:
                        raise
            if not set(keyspaces) & set(keyspace_names(target)):
                return Check(LIVE, "clean-up", Status.OK, "The scratch keyspaces are gone.")
    except MigrateError as error:
        problem = error
    remedy = f"Drop {' and '.join(keyspaces)} yourself, if they exist."
    return Check(LIVE, "clean-up", Status.FAILED, f"{str(problem).splitlines()[0].rstrip('.')}. {remedy}")
