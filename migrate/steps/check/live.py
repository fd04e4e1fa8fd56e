"""`check --live`: runs a small real migration between two scratch keyspaces on the target, and saves the results."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from migrate.cluster.channel import RefusedError
from migrate.cluster.health import Check, Status
from migrate.cluster.session import Session
from migrate.config.playbook import load_playbook
from migrate.plurals import counted
from migrate.probes.assumptions import ASSUMPTIONS
from migrate.probes.client import ProbeClient
from migrate.probes.sample_rows import EXPIRING, SCHEMA, TABLES, SampleRow, sample_rows
from migrate.probes.scratch import LIVE, create_schema, scratch_keyspaces
from migrate.probes.specimens import SPECIMENS, Specimen
from migrate.results.verify import count_differences
from migrate.state.behaviour import save_findings
from migrate.state.counts import Count
from migrate.steps.context import Migration
from migrate.steps.copy import copy
from migrate.steps.create import create
from migrate.steps.verify import verify
from migrate.target.ddl import create_keyspace, enable_ttl
from migrate.wire.messages import RequestError

_SETTLE_SECONDS = 5  # the wait after a counter update whose outcome is unknown


def check_live(migration: Migration) -> tuple[list[Check], Path]:
    """Returns the result of each check, and the path of the file in which they were saved.

    What the probes find is saved before the trial migration, which adapts to it as later commands will.
    """
    target, folder = migration.target, migration.directory / "live-checks"
    with (
        scratch_keyspaces(target, folder, migration.notify, "from", "to") as scratch,
        ProbeClient(target, *scratch.keyspaces) as client,
    ):
        origin, destination = scratch.keyspaces
        create_keyspace(target, origin)
        enable_ttl(target, create_schema(target, origin, SCHEMA.format(keyspace=origin)).tables[EXPIRING])
        rows, specimens = _seed_rows(target, origin, scratch.checks), _seed_specimens(client, scratch.checks)
        scratch.checks.extend(replace(probe.check(client), subject=LIVE) for probe in ASSUMPTIONS)
        save_findings(migration.directory, target.endpoint.identity, client.findings)
        scratch.checks.extend(_migrate(migration, origin, destination, client.findings))
        if not any(each.name == "create" and each.status is Status.FAILED for each in scratch.checks):
            scratch.checks.extend(each.compare(client, origin, destination) for each in specimens)
            scratch.checks.extend(each.compare(target, origin, destination) for each in rows)
    return scratch.checks, scratch.evidence


def _seed_rows(target: Session, keyspace: str, checks: list[Check]) -> list[SampleRow]:
    """Returns the sample rows that the target took, and adds a check for each of the others."""
    seeded = []
    for row in sample_rows():
        try:
            row.seed(target, keyspace)
            seeded.append(row)
        except RefusedError as error:
            if not error.invalid:
                raise
            checks.append(
                Check(LIVE, row.name, Status.FAILED, f"The target refused a plain write: {error.reply.message}")
            )
    return seeded


def _seed_specimens(client: ProbeClient, checks: list[Check]) -> list[Specimen]:
    """Does the same for the value of each type."""
    seeded = []
    for specimen in SPECIMENS:
        try:
            specimen.seed(client, client.keyspace)
            seeded.append(specimen)
        except RequestError as error:
            checks.append(specimen.refused(error.message))
    return seeded


def _migrate(migration: Migration, origin: str, destination: str, findings: Mapping[str, bool]) -> Iterator[Check]:
    """Runs create, copy and verify on the sample tables, from `origin` into `destination`."""
    target = migration.target
    ends = {"source": target.endpoint, "target": target.endpoint, "keyspace": origin, "target_keyspace": destination}
    playbook = load_playbook(None, **ends, only_tables=TABLES, workers=1, settle_seconds=_SETTLE_SECONDS)
    with TemporaryDirectory(prefix="keyspaces-check-") as state:
        save_findings(Path(state), target.endpoint.identity, findings)
        trial = Migration(playbook, Path(state), notify=migration.notify, watch=migration.watch)
        # Both ends share the target's session, because logging in as a source would send the source's password there.
        trial.source = trial.target = target
        created = create(trial)
        problems = [each.reason for each in created.refused]
        yield _step_check("create", problems, f"Created {counted(len(created.created), 'table')}.")
        if problems:
            return
        copied = copy(trial)
        problems = [*map(str, copied.errors), *(each["reason"] for table in copied.tables for each in table.rejects)]
        written = sum(table.tally.counts[Count.WRITTEN] for table in copied.tables)
        yield _step_check("copy", problems, f"Wrote {counted(written)}.")
        verified = verify(trial)
        problems = [
            f"{each.name}: {counted(count_differences(each), 'difference')}." for each in verified.tables if each.file
        ]
        yield _step_check("verify", [*map(str, verified.errors), *problems], "Found no difference.")


def _step_check(name: str, problems: list[str], otherwise: str) -> Check:
    return Check(LIVE, name, Status.FAILED if problems else Status.OK, " ".join(problems) or otherwise)
