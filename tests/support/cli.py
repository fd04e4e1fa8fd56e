"""The installed command, run as a user runs it."""

import json
import os
import signal
import subprocess
import sysconfig
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

COMMAND = Path(sysconfig.get_path("scripts"), "keyspaces-migrate")


@dataclass(frozen=True)
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, f"exit code {self.code} and no output:\n{self.stderr}"
        return json.loads(self.stdout)


class Background:
    """A running command. Its output goes to files, so that it never blocks on a full pipe."""

    def __init__(self, arguments, folder, output_folder, env, stdin):
        files = Path(tempfile.mkdtemp(dir=output_folder))
        self._stdout, self._stderr = files / "stdout", files / "stderr"
        (files / "stdin").write_text(stdin)
        with (files / "stdin").open() as given, self._stdout.open("w") as out, self._stderr.open("w") as err:
            self.process = subprocess.Popen(
                [COMMAND, *map(str, arguments)],
                cwd=folder,
                env={name: str(value) for name, value in {**os.environ, **env}.items() if value is not None},
                stdin=given,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def wait_until(self, condition, timeout=60):
        """Poll `condition()` until it is true, and fail if the command ends first."""
        deadline = time.monotonic() + timeout
        while True:
            ended = self.process.poll() is not None
            if value := condition():
                return value
            assert not ended, f"ended early with exit code {self.process.returncode}:\n{self.stderr}"
            assert time.monotonic() < deadline, f"still waiting after {timeout} s:\n{self.stderr}"
            time.sleep(0.05)

    def signal(self, number, group=False):
        """Signal the command or, as a terminal does on Ctrl-C, its whole process group."""
        (os.killpg if group else os.kill)(self.process.pid, number)

    def wait(self, timeout=240):
        result = Result(self.process.wait(timeout), self.stdout, self.stderr)
        assert "Traceback" not in result.stdout + result.stderr, result.stdout + result.stderr
        return result


class Cli:
    """`cli(*arguments)` runs the command to its end in `cli.folder`. In `env`, None unsets a variable."""

    def __init__(self, folder, output_folder):
        self.folder = folder
        self._output_folder = output_folder
        self._started = []

    def __call__(self, *arguments, env=None, stdin="", timeout=240):
        return self.start(*arguments, env=env, stdin=stdin).wait(timeout)

    def start(self, *arguments, env=None, stdin=""):
        self._started.append(Background(arguments, self.folder, self._output_folder, env or {}, stdin))
        return self._started[-1]

    def close(self):
        for command in self._started:
            if command.process.poll() is None:
                with suppress(ProcessLookupError):
                    command.signal(signal.SIGKILL, group=True)
                command.wait()


@pytest.fixture
def cli(tmp_path, tmp_path_factory):
    runner = Cli(tmp_path, tmp_path_factory.mktemp("output"))
    yield runner
    runner.close()
