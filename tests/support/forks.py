"""Starts Python processes quickly, by forking them from a server that has already imported the product.

Imports are most of the cost of a short run. Each fork is a real process with its own session, working folder,
environment and files, but its parent is the server and not the caller. This file is also the server's program.
"""

import atexit
import gc
import importlib
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, nullcontext, suppress
from fcntl import F_DUPFD, fcntl
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

_MAX_FILES = 200


def _interpreter_settings(env):
    return {name: value for name, value in env.items() if name.startswith("PYTHON")}


class ForkServer:
    """Starts at its first use, and ends when its standard input is closed."""

    def __init__(self, folder):
        self._address = str(Path(folder, "socket"))
        self._settings = _interpreter_settings(os.environ)
        self._env = dict(os.environ)
        self._process = None

    def suits(self, env):
        """Whether a fork can have this environment. It cannot change the variables that Python reads as it starts."""
        return _interpreter_settings(env) == self._settings

    def run(self, program, argv, cwd, env, files, fork_workers=False):
        """`files` maps each descriptor that the process will have to one of ours."""
        if not Path(self._address).exists():
            self._start()
        caller = socket.socket(socket.AF_UNIX)
        caller.connect(self._address)
        socket.send_fds(caller, [b"."], list(files.values()))
        connection = Connection(caller.detach())
        os.umask(umask := os.umask(0o077))  # the only way to read it
        connection.send((program, argv, str(cwd), dict(env), umask, list(files), fork_workers))
        return Forked(argv, connection)

    def _start(self):
        from migrate.engines.local import ENVIRONMENT  # these too are read only when a process starts

        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address)
            listener.listen()
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                env=self._env | ENVIRONMENT,
                start_new_session=True,
            )

    def close(self):
        if self._process:
            self._process.communicate()

    @contextmanager
    def forking_workers(self):
        """Within the block, the parent process of the local workers is also forked from this server."""
        server = self

        class Popen(subprocess.Popen):
            def __new__(cls, args, *_, **options):
                env = options.get("env") or os.environ
                if not (options.get("pass_fds") and args[:3] == [sys.executable, "-P", "-c"] and server.suits(env)):
                    return super().__new__(cls)
                with Path(os.devnull).open("r+") as nothing:
                    files = {0: nothing.fileno(), 1: nothing.fileno(), 2: 2} | {n: n for n in options["pass_fds"]}
                    return server.run(args[3], ["-c", *args[4:]], Path.cwd(), env, files)

        with patch.object(subprocess, "Popen", Popen):
            yield


class Forked:
    """A forked process, with those methods of `subprocess.Popen` that its callers use."""

    def __init__(self, args, connection):
        self.args, self._connection = args, connection
        self.pid = connection.recv()
        self.returncode = None

    def poll(self, timeout=0):
        if self.returncode is None and self._connection.poll(timeout):
            with self._connection:
                self.returncode = self._connection.recv()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


def import_product():
    for package in map(importlib.import_module, ("migrate", "transforms")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.", onerror=lambda _: None):
            with suppress(Exception):  # left to fail in the command that needs it, where a test can see why
                importlib.import_module(module.name)
    from migrate.config.playbook import load_playbook
    from migrate.cql.kernels import load_kernels
    from migrate.cql.parser import parse_statement, parse_type
    from migrate.state import saved_passes, table_record, typed_json
    from migrate.target.records import TargetRecord

    # Each of these builds something at its first use, which every fork would otherwise build again.
    load_playbook(None, source="cassandra://127.0.0.1", keyspace="any")
    for kind in table_record.TableRecord, saved_passes.SavedPass, TargetRecord:
        with suppress(ValueError):
            typed_json.from_json(kind, "")
    load_kernels()
    parse_type("int")
    parse_statement("USE anything")


def _build_commands_and_templates():
    """Building these is a fifth of a short command. Each fork changes only its own copy."""
    import typer.main

    from migrate.cli.app import app
    from migrate.report.html.page import environment

    typer.main.get_command = cache(typer.main.get_command)
    typer.main.get_command(app)
    for name in environment().list_templates():
        environment().get_template(name)


def _serve(listener):
    gc.disable()
    import_product()
    _build_commands_and_templates()
    gc.freeze()
    gc.enable()
    child_ended, tell_ended = socket.socketpair()
    signal.signal(signal.SIGCHLD, lambda *_: None)
    tell_ended.setblocking(False)
    signal.set_wakeup_fd(tell_ended.fileno())
    callers = {}  # by the number of the process that each is waiting for
    while sys.stdin not in (ready := select.select([listener, child_ended, sys.stdin], [], [])[0]):
        if listener in ready:
            with suppress(EOFError, OSError):  # the caller has been killed
                pid, caller = _fork(listener, [child_ended, tell_ended, *callers.values()])
                callers[pid] = caller
        if child_ended in ready:
            child_ended.recv(4096)
            _report_exit_codes(callers)


def _report_exit_codes(callers):
    while callers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with suppress(OSError), callers.pop(ended[0]) as caller:
            caller.send(os.waitstatus_to_exitcode(ended[1]))


def _fork(listener, server_files):
    """Forks the process that the next caller asks for. Returns its number and the connection to that caller."""
    folder = Path(listener.getsockname()).parent
    caller, _ = listener.accept()
    _, descriptors, *_ = socket.recv_fds(caller, 1, _MAX_FILES)
    connection = Connection(caller.detach())
    try:
        program, argv, cwd, env, umask, numbers, fork_workers = connection.recv()
        if pid := os.fork():
            return pid, connection
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            os.umask(umask)
            connection.send(os.getpid())
            for each in (listener, connection, *server_files):
                each.close()
            _renumber_descriptors(dict(zip(numbers, descriptors, strict=True)))
            with ForkServer(folder).forking_workers() if fork_workers else nullcontext():
                os._exit(_interpret(program, argv, cwd, env))
        finally:
            os._exit(1)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _renumber_descriptors(files):
    above = max(*files, *files.values()) + 1
    spares = {number: fcntl(descriptor, F_DUPFD, above) for number, descriptor in files.items()}
    for descriptor in files.values():
        os.close(descriptor)
    for number, spare in spares.items():
        os.dup2(spare, number)
        os.close(spare)


def _interpret(program, argv, cwd, env):
    """Do what `python -c` does, except for freeing every object at the end."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, tempfile.tempdir, code = argv, None, 0
    try:
        exec(program, {"__name__": "__main__"})
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return code


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
