"""Runs the toolkit's Spark jobs: one for each worker, and one for each piece of work that comes in parts.

Each worker is a Spark job with a single task. In one job with many tasks, a task that had failed four times would make
Spark cancel all the others.
"""

import os
import re
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from migrate.config.secrets import without_secrets
from migrate.engines.remote.parts import run_part
from migrate.engines.remote.task import TaskReply, WorkerBootstrap, run_task
from migrate.errors import IncompleteError, InputError

_EVERY_ADDRESS = ("0.0.0.0", "::", "[::]")
_LOCAL_MASTER, _LOOPBACK = re.compile(r"local(\[.*])?"), "127.0.0.1"


class Spark:
    """The `TaskLauncher` for `engine: spark`."""

    def __init__(self) -> None:
        if not find_spec("pyspark"):
            raise InputError(
                "The spark engine needs PySpark. Run `pip install 'keyspaces-migrate[spark]'`, start this with "
                "spark-submit, or use `--engine local`."
            )
        self._group = f"keyspaces-migrate-{uuid.uuid4().hex}"
        self._context: Any = None

    def open(self) -> tuple[str, str]:
        """Use the caller's SparkContext, or make one. It is never stopped, because YARN allows no second one."""
        from pyspark import SparkConf, SparkContext

        if "PYSPARK_GATEWAY_PORT" not in os.environ:  # under spark-submit, the Python is already chosen
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        try:
            settings = SparkConf().setIfMissing("spark.app.name", "keyspaces-migrate")
            self._context = SparkContext.getOrCreate(settings.set("spark.ui.showConsoleProgress", "false"))
        except Exception as error:
            raise IncompleteError(
                f"Cannot start Spark: {_cause(error)}. Check the master's address, and that Java 17 is installed."
            ) from None
        if _LOCAL_MASTER.fullmatch(self._context.master):
            return _LOOPBACK, _LOOPBACK
        settings = self._context.getConf()
        name = settings.get("spark.driver.host").strip("[]")
        address = settings.get("spark.driver.bindAddress", name)
        return name if address in _EVERY_ADDRESS else address.strip("[]"), name

    def run(self, bootstrap: WorkerBootstrap) -> TaskReply:
        try:
            self._context.setJobGroup(self._group, "keyspaces-migrate worker")
            reply: TaskReply = self._context.parallelize([bootstrap], 1).map(_task).collect()[0]
        except Exception as error:
            return TaskReply(problem=_cause(error))
        return reply

    def run_parts(self, bootstrap: WorkerBootstrap, work: bytes, numbers: Sequence[int]) -> list[TaskReply]:
        try:
            self._context.setJobGroup(self._group, "keyspaces-migrate comparison")
            tasks = self._context.parallelize(numbers, len(numbers))
            return list(tasks.map(partial(_part, bootstrap, work)).collect())
        except Exception as error:
            return [TaskReply(problem=_cause(error))] * len(numbers)

    def cancel(self) -> None:
        with suppress(Exception):  # Spark has gone, and its jobs with it
            self._context.cancelJobGroup(self._group)


def _task(bootstrap: WorkerBootstrap) -> TaskReply:
    from pyspark import SparkFiles

    return run_task(bootstrap, Path(SparkFiles.getRootDirectory()))


def _part(bootstrap: WorkerBootstrap, work: bytes, number: int) -> TaskReply:
    from pyspark import SparkFiles

    # Spark removes these folders when the application ends, even after an executor has been killed.
    scratch = os.environ["SPARK_LOCAL_DIRS"].split(",")
    return run_part(bootstrap, work, number, Path(SparkFiles.getRootDirectory()), Path(scratch[number % len(scratch)]))


def _cause(error: Exception) -> str:
    """Return the innermost of the Python and Java exceptions whose tracebacks are in Spark's message."""
    named = re.findall(r"\w(?:Error|Exception): (.+)", str(error))
    return without_secrets(str(named[-1] if named else error)).strip().rstrip(".")
