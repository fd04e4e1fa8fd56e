"""What the scenarios of `follow` share: a followed migration under a live application, and the end of each."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import psutil

from benchmarks.soak.commands import Commands, Running
from benchmarks.soak.environment import SoakEnvironment
from benchmarks.soak.live_application import LiveApplication
from benchmarks.soak.measured import Measured, independent_read
from benchmarks.soak.writes import Writer
from migrate.errors import InputError
from migrate.steps.status import status
from tests.support.commit_logs import follow_section, readers_in
from tests.support.rehearsal import service_session

SPOOL_MEGABYTES = 8
WITHIN_SECONDS = 60  # Nodes, clients and faults share the machine, so this soak does not measure the freeze.
_PATIENCE_SECONDS = 900


@dataclass
class FollowedMigration:
    scenario: str
    soak: SoakEnvironment
    commands: Commands
    keyspace: str  # on the target
    application: LiveApplication
    spool: str
    running: Running = field(init=False)

    def start(self, *flags: object) -> None:
        self.running = self.commands.start("follow", *flags)

    def kill(self) -> None:
        self.running.process.kill()
        self.running.finish(expected=-signal.SIGKILL)

    def readers(self) -> list[psutil.Process]:
        return readers_in(self.spool)

    def status(self) -> dict[str, Any]:
        with suppress(InputError):
            return status(self.commands.directory).to_json()
        return {"keyspaces": [{"follow": None}], "tables": []}

    def scan_times(self) -> dict[str, str]:
        return {each["name"]: each["followed_since_scan_at"] for each in self.status()["tables"]}

    def wait_until(self, condition: Callable[[dict[str, Any]], object], what: str) -> None:
        """`condition` is given the keyspace's `follow` from `status`."""
        deadline, following = time.monotonic() + _PATIENCE_SECONDS, None
        while not ((following := self.status()["keyspaces"][0]["follow"]) and condition(following)):
            if self.running.ended() or time.monotonic() > deadline:
                sys.exit(f"Gave up waiting for {what}: {following}\n{self.running.messages()[-4000:]}")
            time.sleep(0.5)

    def wait_until_ready(self) -> None:
        self.wait_until(lambda following: following["ready"], "`follow` to be ready")

    def settled_read(self, step: str) -> Measured:
        """Stop the application, let `follow` catch up, and compare the two sides."""
        with self.application.paused():
            stopped_at = time.time()

            def has_caught_up(following: dict[str, Any]) -> bool:
                is_current = time.time() - following["lag_seconds"] > stopped_at + 6  # `status` is seconds old
                return following["ready"] and is_current and not following["pending_keys"]

            self.wait_until(lambda each: each["lag_seconds"] is not None and has_caught_up(each), "the last changes")
            return independent_read(self.scenario, f"independent read after {step}", self.soak.compare(self.keyspace))

    def cut_over(self, step: str, *flags: object, go: bool = True, naming: str = "") -> Measured:
        """A no-go is right only if one of its obstacles has the words in `naming`."""
        attempt = self.commands.start("cutover", "--within", WITHIN_SECONDS, *flags)
        result = attempt.finish(expected=min(attempt.process.wait(), 1))[-1]
        if result["go"] and not go:
            sys.exit(f"{step} did not stop the cut-over.")
        is_right = result["go"] == go and (go or any(naming in each for each in result["obstacles"]))
        counts = {"go": int(result["go"]), "freeze ms": int(1000 * result["freeze_seconds"])}
        return Measured(self.scenario, step, counts, int(not is_right), result["obstacles"])


@contextmanager
def followed_migration(soak: SoakEnvironment, scenario: str, **keys: object) -> Iterator[FollowedMigration]:
    folder = Path(mkdtemp(dir=soak.scratch))
    section = follow_section(folder, *soak.nodes, spool_megabytes=SPOOL_MEGABYTES, abandon_hours=0.25)
    keyspace = f"{soak.keyspace}_{scenario}"
    with service_session(soak.target["target"], soak.target["env"]) as service:
        writers = {"source": Writer(soak.source_session, soak.keyspace), "target": Writer(service, keyspace)}
        application = LiveApplication(writers, soak.options.rows, folder, soak.options.seed)
        settings = {"follow": section, "hooks": application.hooks, "unknown_ttl": "none", **keys}
        with soak.migration("freeze", scenario, **settings) as (commands, _), application.running():
            followed = FollowedMigration(scenario, soak, commands, keyspace, application, section["spool"])
            try:
                yield followed
            finally:
                for reader in followed.readers():
                    reader.kill()
