"""What every test can rely on: no real credentials, repeatable examples, and the shared fixtures."""

import gc
import os
import signal
from collections import Counter
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

pytest_plugins = [
    "tests.support.aws",
    "tests.support.cli",
    "tests.support.nodes",
    "tests.support.rehearsal",
    "tests.support.s3",
    "tests.support.trips",
]

_FEW_SLOW_TESTS = {
    f"test_{name}.py"
    for name in ("three_nodes", "two_data_centers", "spark", "soak", "runbooks", "operator", "start_up", "node")
}

# A background job ignores Ctrl-C, and one under nohup a hang-up. The commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")
# Hypothesis also draws on the constants of whichever modules are loaded, so examples would depend on test order.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(scope="session", autouse=True)
def no_real_credentials(tmp_path_factory):
    """Dummy AWS keys, and a home folder that is the user's own but for the places where logins are kept."""
    # Downloads should outlive this run, so their folders have to exist before they are linked.
    platformdirs.user_cache_path("keyspaces-migrate", ensure_exists=True)
    (Path.home() / ".m2").mkdir(exist_ok=True)
    home = tmp_path_factory.mktemp("home")
    for entry in Path.home().iterdir():
        if entry.name not in {".aws", ".boto", ".cassandra", ".cqlshrc"}:
            (home / entry.name).symlink_to(entry)

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "CASSANDRA_", "CQLSH_"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def corpus(pytestconfig):
    """Schemas and queries from other projects, which are kept outside this one."""
    folder = pytestconfig.rootpath.parent / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip(f"no corpus at {folder}")
    return folder


def pytest_collection_modifyitems(items):
    """Each process takes a file at a time. Slow files go first, so that no process is left running one at the end:
    those with a few slow tests, then those with the most tests that use a node.
    """
    with_nodes = Counter(item.path for item in items if {"source", "target"} & set(item.fixturenames))
    items.sort(key=lambda item: (item.path.name not in _FEW_SLOW_TESTS, -with_nodes[item.path]))


def pytest_collection_finish():
    """What has been imported stays, so the garbage collector need not go over it in every test."""
    gc.freeze()
    gc.set_threshold(20_000)
