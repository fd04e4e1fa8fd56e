"""Runs one of the playbook's hooks in a shell, without the toolkit's secrets and with a limit on its time."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event

from migrate.config.hooks import Hook
from migrate.config.playbook import Playbook
from migrate.config.secrets import without_secrets
from migrate.monitoring.running_hook import hook_file, note_hook

VARIABLE_PREFIX = "KEYSPACES_MIGRATE_"

# The key's id is no secret, but AWS's tools refuse to look for other credentials if they find it alone.
_CREDENTIAL_VARIABLE = re.compile(
    rf"{VARIABLE_PREFIX}.*(PASSWORD|SECRET|TOKEN)|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|.*_TOKEN)"
)
_ALWAYS_PASSED = ("PATH", "HOME")  # A weak password can be part of these by chance, and no command works without them.
_STANDARD_ERROR = 2
_POLL_SECONDS = 0.1


def run_hook(
    playbook: Playbook,
    hook: Hook,
    seconds: float,
    variables: Mapping[str, str] | None = None,
    give_up: Event | None = None,
    noted_in: Path | None = None,
) -> str | None:
    """Runs the hook, if the playbook has it. Returns None if all went well, and otherwise a sentence that says what
    failed, which is fit for an event.

    After `seconds`, on Ctrl-C, or once `give_up` is set, the hook is killed with all its children. Its output goes to
    standard error, because standard output is kept for the result. The hook gets `variables` with VARIABLE_PREFIX
    before each name. While it runs it is `noted_in` a file, for `end_leftover_hook`.
    """
    command = playbook.hooks.command(hook)
    if command is None:
        return None
    give_up = give_up or Event()
    if give_up.is_set():
        return f"The {hook} hook was skipped, because the command has ended."
    named = {"HOOK": str(hook), "KEYSPACE": playbook.keyspace, **(variables or {})}
    with hook_file(noted_in) as file:
        try:
            process = subprocess.Popen(
                ["/bin/sh", "-c", command],
                cwd=playbook.origin.path.parent if playbook.origin.path else None,
                env=_environment() | {VARIABLE_PREFIX + name: value for name, value in named.items()},
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                start_new_session=True,
                pass_fds=[file.fileno()] if file else [],
            )
        except (OSError, ValueError) as error:  # The locale may be unable to encode the command.
            return f"The {hook} hook could not be started: {getattr(error, 'strerror', None) or type(error).__name__}."
        if file:
            note_hook(file, hook, process.pid, seconds)
        return _wait_for(process, hook, seconds, give_up)


def _wait_for(process: subprocess.Popen[bytes], hook: Hook, seconds: float, give_up: Event) -> str | None:
    deadline = time.monotonic() + seconds
    try:
        while (code := process.poll()) is None:
            if give_up.is_set():
                return f"The {hook} hook was killed, because the command has ended."
            if (left := deadline - time.monotonic()) <= 0:
                return f"The {hook} hook was killed, because it had not ended after {round(seconds, 1):g} s."
            with suppress(subprocess.TimeoutExpired):
                process.wait(min(left, _POLL_SECONDS))
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if code < 0:
        return f"The {hook} hook was ended by signal {-code}."
    return f"The {hook} hook failed with exit code {code}." if code else None


def _environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _ALWAYS_PASSED or not (_CREDENTIAL_VARIABLE.fullmatch(name) or without_secrets(value) != value)
    }
