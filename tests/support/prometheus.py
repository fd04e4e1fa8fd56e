"""A real Prometheus on loopback, with the configuration and the alert rules in deploy/."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.sessions import dead_port

DEPLOY = Path(__file__).parents[2] / "deploy"


def program(name):
    """Without it the test skips, but fails in CI."""
    if not (found := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not on the PATH")
    return found


def get(url):
    """Returns the status and the body, whatever the status is."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=60) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


class Prometheus:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def query(self, expression):
        status, body = get(f"{self.url}/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, body
        return json.loads(body)["data"]["result"]

    def firing(self):
        """Returns the summary of each alert that is firing, by its name."""
        alerts = json.loads(get(f"{self.url}/api/v1/alerts")[1])["data"]["alerts"]
        firing = (each for each in alerts if each["state"] == "firing")
        return {each["labels"]["alertname"]: each["annotations"]["summary"] for each in firing}


@contextmanager
def running_prometheus(folder, target):
    """Scrapes `target`, which is HOST:PORT, and evaluates the rules, twice a second."""
    settings = (DEPLOY / "prometheus.yml").read_text().replace("127.0.0.1:9464", target)
    (folder / "prometheus.yml").write_text(re.sub(r"(?<=_interval: )15s", "500ms", settings))
    shutil.copy(DEPLOY / "alerts.yml", folder)
    with dead_port() as port:
        log = folder / "log"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with log.open("w") as output:
        process = subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while "Server is ready to receive web requests" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield Prometheus(port)
    finally:
        process.kill()
        process.wait()
