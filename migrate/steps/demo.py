"""The `demo` command: runs a whole migration on this machine, from a seeded Cassandra node to a rehearsal target."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.resources import as_file, files
from pathlib import Path

from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.config.playbook import Step, load_playbook
from migrate.errors import ExitCode
from migrate.rehearsal.demo_application import DemoApplication
from migrate.rehearsal.demo_data import ROWS, Seeded, seed
from migrate.rehearsal.local import LocalNode, NodeSpec, local_nodes
from migrate.rehearsal.options import Options
from migrate.rehearsal.target import running_target
from migrate.results.common import StepResult
from migrate.results.demo import DemoCutover, DemoResult, DemoTable
from migrate.results.run import RunResult
from migrate.results.verify import count_differences
from migrate.state.counts import Count
from migrate.state.live import Progress
from migrate.steps.context import Migration
from migrate.steps.cutover import cutover
from migrate.steps.follow import follow
from migrate.steps.run import run

_MOST_FREEZE_SECONDS = 60  # It takes about two, unless the machine is busy.


def demo(
    directory: Path,
    rows: int = ROWS,
    notify: Callable[[str], None] = lambda _: None,
    watch: Callable[[Progress | None], None] = lambda _: None,
    on_step: Callable[[Step, StepResult], None] = lambda *_: None,
) -> DemoResult:
    """Runs the demo in a new folder under `directory`. Its nodes are deleted at the end, so no later run can resume
    it."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        notify("Starting two local Cassandra nodes. The first run downloads Cassandra.")
        nodes = stack.enter_context(local_nodes(NodeSpec(), NodeSpec()))
        source, backend = (Login(Endpoint.parse(node.url)) for node in nodes)
        target = stack.enter_context(running_target(backend, Options()))
        stack.enter_context(_aws_environment(target.env))
        with as_file(files("migrate.rehearsal") / "shop.yaml") as path:
            playbook = load_playbook(path, source=str(source.endpoint), target=target.url)

        folder = Path(tempfile.mkdtemp(prefix=time.strftime("demo-%Y%m%d-%H%M%S-"), dir=directory))
        with Migration(playbook, folder, notify=notify, watch=watch) as migration:
            notify(f"Seeding the keyspace {playbook.keyspace} with {rows:,} rows")
            seeded = seed(migration.source, playbook.keyspace, rows)
            result = run(migration, on_step=on_step)
            stored = stack.enter_context(Session(backend, "backend"))
            tables = [_outcome(f"{playbook.keyspace}.{name}", each, result, stored) for name, each in seeded.items()]
            moved = None
            if result.exit_code <= ExitCode.NEEDS_ATTENTION:
                moved = _cut_over(migration, nodes[0], stored, watch)
    return DemoResult(result, tables, moved, folder, folder / "report.html")


def _cut_over(
    copied: Migration, node: LocalNode, backend: Session, watch: Callable[[Progress | None], None]
) -> DemoCutover:
    """Follows the source while an application writes to it, and then moves that application to the target."""
    copied.notify("Starting an application that places orders, and following its writes")
    with tempfile.TemporaryDirectory() as scratch:
        application = DemoApplication(copied.source, copied.target, copied.playbook.keyspace, Path(scratch))
        playbook = copied.playbook.model_copy(update={"follow": node.follow_settings, "hooks": application.hooks})
        with application.running(), Migration(playbook, copied.directory, None, copied.notify, watch) as migration:
            follow(migration, until_ready=True)
            result = cutover(migration, within=_MOST_FREEZE_SECONDS, accept_rejected=True)
    orders = application.before_switch, application.after_switch, application.stored_orders(backend)
    return DemoCutover(result, *orders)


def _outcome(name: str, seeded: Seeded, result: RunResult, backend: Session) -> DemoTable:
    rejected = stored = differing = None
    if copied := result.results.get(Step.COPY):
        rejected = next(each.tally.counts[Count.REJECTED] for each in copied.tables if each.name == name)
        stored = len(backend.query(f"SELECT (int) 1 FROM {name}"))  # count(*) can time out on a busy machine
    if verified := result.results.get(Step.VERIFY):
        differing = next(
            (count_differences(each) for each in verified.tables if each.name == name and each.complete), None
        )
    return DemoTable(name, seeded.rows, seeded.oversized, rejected, stored, differing)


@contextmanager
def _aws_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Replaces all AWS variables, here and in the workers, so that the user's own credentials are never read."""

    def replace(new: Mapping[str, str]) -> dict[str, str]:
        old = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("AWS_")}
        os.environ.update(new)
        return old

    before = replace({**variables, "AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull})
    try:
        yield
    finally:
        replace(before)
