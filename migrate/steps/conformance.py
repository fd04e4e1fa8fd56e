"""The `conformance` command: tries each rule on a real account, to find where the toolkit's model of it is wrong."""

from collections.abc import Callable
from pathlib import Path

from migrate.cluster.login import Prompt, find_login
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.errors import InputError
from migrate.probes.assumptions import ASSUMPTIONS
from migrate.probes.client import ProbeClient
from migrate.probes.conformance import PROBES
from migrate.probes.scratch import scratch_keyspaces
from migrate.results.conformance import ConformanceResult
from migrate.state.behaviour import save_findings
from migrate.target.ddl import create_keyspace


def conformance(
    target: str, directory: Path, prompt: Prompt | None = None, notify: Callable[[str], None] = lambda _: None
) -> ConformanceResult:
    """Runs every probe against the endpoint at the URL `target`, and saves the answers under `directory`."""
    endpoint, folder = Endpoint.parse(target), directory / "conformance"
    if not endpoint.capabilities.managed:
        raise InputError("--target is Amazon Keyspaces, as in keyspaces://us-east-2, or a rehearsal target.")
    # The folder is made first, so that a bad --dir is found before anything is billed.
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with (
        Session(find_login(endpoint, "target", prompt), "target") as session,
        scratch_keyspaces(session, folder, notify, "rules", "spare") as scratch,
        ProbeClient(session, *scratch.keyspaces) as client,
    ):
        create_keyspace(session, client.keyspace)
        for number, probe in enumerate(PROBES, 1):
            scratch.checks.append(probe.check(client))
            notify(f"{number}/{len(PROBES)} {probe.name}: {scratch.checks[-1].status}")
        notify("Trying what the copy assumes")
        for probe in ASSUMPTIONS:
            scratch.checks.append(probe.check(client))
        save_findings(directory, endpoint.identity, client.findings)
    return ConformanceResult(scratch.checks, [scratch.failure] if scratch.failure else [], scratch.evidence)
