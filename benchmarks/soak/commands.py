"""Runs the installed command in a subprocess, as an operator would."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks.bench import COMMAND, environment_without_aws


class Running:
    """A command that has been started. Its output goes to files, so that it never blocks on a full pipe."""

    def __init__(self, arguments: Sequence[object], scratch: Path, env: Mapping[str, str]) -> None:
        self._name = arguments[0]
        folder = Path(mkdtemp(prefix=f"{self._name}-", dir=scratch))
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [COMMAND, *map(str, arguments), "--json"],
                env={**environment_without_aws(), **env},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def ended(self) -> bool:
        return self.process.poll() is not None

    def messages(self) -> str:
        return self._stderr.read_text()

    def printed(self) -> list[Any]:
        """The JSON objects that it has printed whole so far."""
        return [json.loads(line) for line in self._stdout.read_text().split("\n")[:-1]]

    def finish(self, expected: int = 0) -> list[Any]:
        if (code := self.process.wait()) != expected:
            output = self._stderr.read_text()[-2000:] + self._stdout.read_text()[-4000:]
            sys.exit(f"`{self._name}` ended with exit code {code}, not {expected}:\n{output}")
        return self.printed()


@contextmanager
def running(arguments: Sequence[object], scratch: Path, env: Mapping[str, str]) -> Iterator[Running]:
    command = Running(arguments, scratch, env)
    try:
        yield command
    finally:
        command.process.terminate()
        try:
            command.process.wait(5)
        except subprocess.TimeoutExpired:
            command.process.kill()  # its workers end with it
            command.process.wait()


@dataclass(frozen=True)
class Commands:
    """The steps of one playbook. Whatever is still running when `stack` closes is stopped."""

    playbook: Path
    directory: Path
    env: Mapping[str, str]
    stack: ExitStack

    def start(self, step: str, *flags: object) -> Running:
        arguments = [step, self.playbook, "--dir", self.directory, *flags]
        return self.stack.enter_context(running(arguments, self.playbook.parent, self.env))

    def run(self, step: str, *flags: object, expected: int = 0) -> Any:
        return self.start(step, *flags).finish(expected)[-1]
