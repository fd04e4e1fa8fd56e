"""A standalone Spark cluster on loopback, from the pyspark package: a master, and a worker with two cores."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import psutil

_SMALL_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_UNSHARE = "unshare", "--map-root-user", "--mount"


@dataclass(frozen=True)
class SparkCluster:
    folder: Path  # with the configuration, and every log
    env: dict  # with which a driver finds the cluster
    worker: psutil.Process

    def processes(self, word):
        """Return the descendants of the Spark worker whose command line contains this word."""
        found = []
        for child in self.worker.children(recursive=True):
            with suppress(psutil.Error):
                found += [child] * (word in " ".join(child.cmdline()))
        return found


def can_hide_folders():
    return bool(shutil.which("unshare")) and not subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode


def spark_home():
    return Path(find_spec("pyspark").origin).parent


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def _daemon(name, arguments, folder, env, ready, hidden=None):
    log = folder / f"{name}.log"
    command = [spark_home() / "bin" / "spark-class", f"org.apache.spark.deploy.{name.lower()}.{name}"]
    command += ["--host", "127.0.0.1", "--webui-port", "0", *arguments]
    if hidden:  # In a mount namespace of its own, the process sees an empty folder there.
        command = [*_UNSHARE, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden, *command]
    with log.open("w") as out:
        process = psutil.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
    try:
        deadline = time.monotonic() + 120
        while ready not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield process
    finally:
        with suppress(psutil.Error):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    each.kill()
        process.wait()


def configure_spark(folder, master):
    """Writes Spark's settings to the folder, and returns the variables with which Spark finds them."""
    (folder / "events").mkdir()
    settings = {
        "spark.master": master,
        "spark.master.rest.enabled": "false",
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "512m",
        "spark.driver.extraJavaOptions": _SMALL_JVM,
        "spark.executor.cores": 1,
        "spark.executor.memory": "512m",
        "spark.executor.extraJavaOptions": _SMALL_JVM,
        "spark.local.dir": folder,
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": folder / "events",
    }
    (folder / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    env = {
        "SPARK_HOME": str(spark_home()),
        "SPARK_CONF_DIR": str(folder),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LAUNCHER_OPTS": _SMALL_JVM,
        "SPARK_DAEMON_JAVA_OPTS": _SMALL_JVM,
        "SPARK_DAEMON_MEMORY": "256m",
        "PYSPARK_PYTHON": sys.executable,
    }
    if java := os.environ.get("JAVA17_HOME"):
        env["JAVA_HOME"] = java
    return env


@contextmanager
def spark_cluster(folder, hidden=None):
    """Run the cluster for the length of the block. Its processes get no AWS credentials and no passwords.

    The executors cannot see what is in the folder `hidden`. That needs `can_hide_folders`.
    """
    port = _free_port()
    master = f"spark://127.0.0.1:{port}"
    env = configure_spark(folder, master)
    bare = {name: os.environ[name] for name in ("PATH", "HOME")} | {"AWS_EC2_METADATA_DISABLED": "true"} | env
    slots = ["--cores", "2", "--memory", "2g", "--work-dir", folder / "work", master]
    with (
        _daemon("Master", ["--port", str(port)], folder, bare, "I have been elected leader"),
        _daemon("Worker", slots, folder, bare, "Successfully registered", hidden) as worker,
    ):
        yield SparkCluster(folder, env, worker)
