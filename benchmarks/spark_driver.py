"""The disk and memory that `verify` takes on Spark's driver, for a table and for one with ten times its rows.

A standalone Spark cluster with two executors runs on this machine, and so does moto's S3 server.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import boto3
import psutil

from benchmarks.bench import Bench, environment_without_aws, hardware, scratch
from benchmarks.measure import NoFigureError
from benchmarks.plans import DEFAULT
from benchmarks.shapes import NARROW
from migrate.rehearsal.local import NodeSpec, local_nodes
from tests.support.s3 import moto_server
from tests.support.spark import spark_cluster

_BUCKET = "benchmark"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of the smaller table; default: %(default)s")
    parser.add_argument("--local-dir", action="store_true", help="keep the state on the driver, and not in S3")
    parser.add_argument("--nodes", nargs=2, metavar=("SOURCE", "TARGET"), help="URLs of running nodes with no login")
    given = parser.parse_args()
    figures: dict[str, Any] = {"hardware": hardware()}
    with ExitStack() as stack:
        spec = NodeSpec(heap="2g", busy=True)
        source, target = given.nodes or [node.url for node in stack.enter_context(local_nodes(spec, spec))]
        bench = Bench(stack, DEFAULT, (), source, target, time.monotonic() + 3600)
        endpoint = stack.enter_context(moto_server())
        boto3.Session("none", "none").client("s3", "us-east-1", endpoint_url=endpoint).create_bucket(Bucket=_BUCKET)
        env = stack.enter_context(spark_cluster(stack.enter_context(scratch()))).env
        env |= {"AWS_ENDPOINT_URL_S3": endpoint, "AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"}
        for rows in (given.rows, 10 * given.rows):
            figures[f"{rows} rows"] = _copy_and_verify(bench, rows, env, in_s3=not given.local_dir)
    print(json.dumps(figures, indent=2))


def _copy_and_verify(bench: Bench, rows: int, env: Mapping[str, str], *, in_s3: bool) -> dict[str, float]:
    with bench.dataset(NARROW, rows, own=True) as data, bench.target_keyspace() as keyspace, scratch() as disk:
        place = Path(f"s3://{_BUCKET}/{keyspace}") if in_s3 else disk / "migration"
        create, copy, verify = (
            [*bench.command(step, data, place), "--target-keyspace", keyspace] for step in ("create", "copy", "verify")
        )
        env = {**env, "TMPDIR": str(disk), "SPARK_LOCAL_DIRS": str(disk)}
        on_spark = "--engine", "spark", "--workers", 2
        bench.run(create, env)
        bench.run([*copy, *on_spark], env)
        figures, result = _watch([*verify, *on_spark], env, disk)
    (table,) = result["tables"]
    if (table["source_rows"], table["target_rows"], table["complete"]) != (rows, rows, True):
        raise NoFigureError(f"verify did not compare every row: {table}")
    return figures


def _watch(command: Sequence[object], env: Mapping[str, str], disk: Path) -> tuple[dict[str, float], Any]:
    """Run the driver, and return its peaks and its JSON. Every file that it writes is under `disk`."""
    ours = environment_without_aws()
    figures = dict.fromkeys(("disk_megabytes", "python_megabytes", "java_megabytes", "python_cpu_seconds"), 0.0)

    def note(name: str, value: float) -> None:
        figures[name] = max(figures[name], round(value, 3))

    with TemporaryFile() as output:
        driver = psutil.Popen(list(map(str, command)), env=ours | dict(env), stdin=subprocess.DEVNULL, stdout=output)
        while driver.poll() is None:
            with suppress(OSError, psutil.Error):
                note("python_megabytes", _peak_megabytes(driver))
                note("python_cpu_seconds", sum(driver.cpu_times()[:2]))
                note("java_megabytes", max(map(_peak_megabytes, driver.children(recursive=True)), default=0))
                note("disk_megabytes", sum(path.stat().st_size for path in disk.rglob("*") if path.is_file()) / 1e6)
            time.sleep(0.1)
        if driver.returncode:
            raise NoFigureError(f"exit code {driver.returncode}")
        output.seek(0)
        return figures, json.load(output)


def _peak_megabytes(process: psutil.Process) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(fields.get("VmHWM", "0").split()[0]) * 1024 / 1e6


if __name__ == "__main__":
    main()
