"""Runs Cassandra from its Maven jars on an installed Java."""

import os
import signal
import sys
from typing import Any

from migrate.config.follow import FollowSettings
from migrate.rehearsal.local.java import fetch_jars, find_java
from migrate.rehearsal.local.spec import NodeSpec, system_properties
from migrate.rehearsal.local.supervisor import NodeSupervisor

_EXPORTS = """
    java.base/jdk.internal.misc java.base/jdk.internal.ref java.base/sun.nio.ch java.sql/java.sql
    java.management.rmi/com.sun.jmx.remote.internal.rmi java.rmi/sun.rmi.registry java.rmi/sun.rmi.server
    """.split()  # noqa: SIM905
_OPENS = """
    java.base/java.io java.base/java.lang java.base/java.lang.module java.base/java.lang.reflect java.base/java.math
    java.base/java.net java.base/java.nio java.base/java.util java.base/java.util.concurrent
    java.base/java.util.concurrent.atomic java.base/sun.nio.ch java.base/jdk.internal.loader java.base/jdk.internal.math
    java.base/jdk.internal.module java.base/jdk.internal.ref java.base/jdk.internal.reflect
    java.base/jdk.internal.util.jar jdk.management/com.sun.management.internal
    """.split()  # noqa: SIM905

_LOGBACK = """<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%level %date %msg%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
"""


class Jvm:
    def __init__(self, spec: NodeSpec, supervisor: NodeSupervisor) -> None:
        self._supervisor = supervisor
        self._log = supervisor.folder / "cassandra.log"
        self.config_folder = supervisor.folder / "conf"
        self.settings: dict[str, Any] = {}
        self.follow_settings = FollowSettings(
            shell=(),
            python=sys.executable,
            commitlog=str(supervisor.folder / "data" / "commitlog"),
            spool=str(supervisor.folder / "spool"),
        )
        java = find_java(spec.release.javas, f"Without a Docker engine, a local Cassandra {spec.version} node")
        jars = fetch_jars(spec.release.coordinates)
        logback = supervisor.folder / "logback.xml"
        logback.write_text(_LOGBACK)
        location = supervisor.folder / "cassandra-rackdc.properties"
        location.write_text(f"dc={spec.data_center or 'datacenter1'}\nrack=rack1\n")
        self._command = [
            str(java.program),
            f"-Xmx{spec.heap}",
            "-XX:+UseParallelGC",
            *([] if spec.busy else _light_flags(spec)),
            "-XX:-UsePerfData",  # a killed JVM would leave its counters' file behind
            f"-javaagent:{next(jar for jar in jars if jar.name.startswith('jamm-'))}",
            *(_module_flags() if java.version > 8 else []),
            *system_properties(spec),
            *spec.java_flags,
            "-Djava.net.preferIPv4Stack=true",
            f"-Djava.io.tmpdir={supervisor.folder}",
            f"-Dlogback.configurationFile={logback}",
            f"-Dcassandra.config={(self.config_folder / 'cassandra.yaml').as_uri()}",
            f"-Dcassandra-rackdc.properties={location.as_uri()}",
            f"-Dcassandra.storagedir={supervisor.folder / 'data'}",
            f"-Dcassandra.triggers_dir={self.config_folder}",
            "-Dcassandra-foreground=yes",
            "-cp",
            os.pathsep.join(map(str, jars)),
            "org.apache.cassandra.service.CassandraDaemon",
        ]

    def start(self) -> None:
        self._log.write_text("")
        self._supervisor.run(self._command, self._log)

    def stop(self, kill: bool) -> None:
        self._supervisor.stop(signal.SIGKILL if kill else signal.SIGTERM)

    def is_running(self) -> bool:
        return self._supervisor.is_running()

    def log(self) -> str:
        return self._log.read_text(errors="replace")


def _light_flags(spec: NodeSpec) -> list[str]:
    """Returns JVM flags for a node that mostly starts up and creates small tables. They favour a quick start."""
    return [
        "-XX:TieredStopAtLevel=1",
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:-BytecodeVerificationRemote",  # checking Cassandra's own classes is a tenth of a start
        # Where it may, Cassandra locks the initial heap into memory. The young generation soon touches all it is given.
        "-Xms160m",
        "-XX:NewSize=64m",
        "-XX:MaxNewSize=192m",
        "-XX:MetaspaceSize=128m",  # each growth would take a full collection
        "-Dorg.apache.cassandra.disable_mbean_registration=true",  # there is no JMX port
        "-Dcassandra.set_sep_thread_name=false",
        "-Dcassandra.sstable_activity_tracking=false",
        *([] if spec.durable else ["-Dcassandra.skip_sync=true"]),
    ]


def _module_flags() -> list[str]:
    exports = [f"--add-exports={package}=ALL-UNNAMED" for package in _EXPORTS]
    return exports + [f"--add-opens={package}=ALL-UNNAMED" for package in _OPENS]
