"""A trip whose playbook can be followed, with hooks that stop and start an application."""

import threading
import time
from contextlib import contextmanager, suppress

import psutil

from tests.support.commit_logs import follow_section, readers_in

WITHIN = 60  # seconds, which a busy machine can need


class Following:
    def __init__(self, trip):
        self.trip, self.folder = trip, trip.cli.folder
        self.section = follow_section(self.folder, trip.source)
        self.hooks()
        trip.playbook(follow=self.section, workers=1, settle_seconds=1)

    def hooks(self, **more):
        """Each hook notes its name in a file. `freeze` returns only once a running application has stopped."""
        commands = {
            "freeze": "touch frozen; while [ -e writing ]; do sleep 0.02; done",
            "switch": "true",
            "unfreeze": "rm -f frozen",
        }
        self.trip.playbook(
            hooks={name: f"echo {name} >> hooks.log; {command}" for name, command in (commands | more).items()}
        )

    def hooks_run(self):
        """Those since the last call."""
        log = self.folder / "hooks.log"
        names = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return names

    def status(self):
        status = self.trip.status()
        return (status and status["keyspaces"][0].get("follow")) or {}

    def start(self, *flags):
        running = self.trip.start("follow", *flags)
        running.wait_until(lambda: "Ready to cut over" in running.stderr, 120)
        return running

    def cutover(self, *flags, within=WITHIN, code=0):
        return self.trip("cutover", "--within", within, *flags, code=code)

    @contextmanager
    def application(self, write, *, obeys=True):
        """Calls `write` again and again, except while it is frozen."""
        stop, writing, errors = threading.Event(), self.folder / "writing", []

        def run():
            while not stop.is_set():
                if obeys:
                    writing.touch()
                try:
                    if not (obeys and (self.folder / "frozen").exists()):
                        write()
                except Exception as error:
                    errors.append(error)
                writing.unlink(missing_ok=True)
                time.sleep(0.03)

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        assert not errors

    def readers(self):
        return readers_in(self.section["spool"])

    def close(self):
        for reader in self.readers():
            with suppress(psutil.NoSuchProcess):
                reader.kill()
