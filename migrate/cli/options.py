"""The options that several commands share, and the way in which every command prints its result and exits."""

import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, TypeVar

from typer import Abort, Argument, BadParameter, Context, Exit, Option

from migrate.errors import ExitCode
from migrate.state.directory import Workspace, open_directory

if TYPE_CHECKING:
    from migrate.cluster.login import Prompt
    from migrate.config.playbook import Playbook
    from migrate.monitoring.metrics import MigrationCollector
    from migrate.results.common import StepResult
    from migrate.steps.context import Migration

R = TypeVar("R", bound="StepResult")

DEFAULT_DIRECTORY = Workspace(Path("migration"))


def _opened(context: Context, given: Workspace) -> Workspace:
    """Opens the workspace for as long as the command runs. Shell completion must not contact S3."""
    return given if context.resilient_parsing else context.with_resource(open_directory(given.path))


Source = Annotated[str | None, Option("--source", metavar="URL", help="The cluster to read: cassandra://[user@]host.")]
Directory = Annotated[
    Workspace,
    Option(
        "--dir",
        parser=lambda given: Workspace(Path(str(given))),
        metavar="DIR",
        callback=_opened,
        help="Where state, samples and reports go: a folder or s3://BUCKET/PREFIX.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would be done, and change nothing.")]
Workers = Annotated[
    int | None, Option(metavar="N", min=1, help="Worker processes. Default: one a core, up to 4; 8 on Spark.")
]
EngineOption = Annotated[
    Literal["local", "spark"] | None, Option("--engine", help="Where the workers run. Default: local.")
]
WriteUnits = Annotated[
    int | None, Option(metavar="N", min=1, help="Write units a second over all tables. Default: what the target takes.")
]
ReadUnits = Annotated[
    int | None, Option(metavar="N", min=1, help="Read units a second to spend on Keyspaces. Default: no limit.")
]
Reverse = Annotated[
    bool, Option("--reverse", help="Roll back: carry what changed on the target since the cut-over to the source.")
]
Report = Annotated[bool, Option("--report", help="Also write an HTML report, under reports/ in --dir.")]


def share(value: float | None) -> float | None:
    """Validates an option that is a fraction of the rows."""
    if value is not None and not 0 < value <= 1:
        raise BadParameter("a share is above 0 and at most 1, as in 0.01 for one row in a hundred.")
    return value


@dataclass(frozen=True)
class PlaybookOptions:
    """The options of every command that takes a playbook."""

    playbook: Annotated[
        Path | None, Argument(metavar="PLAYBOOK", help="A YAML playbook. Flags override it.", show_default=False)
    ] = None
    source: Source = None
    target: Annotated[str | None, Option(metavar="URL", help="Where to write: keyspaces://REGION.")] = None
    keyspace: Annotated[str | None, Option(metavar="NAME", help="The source's keyspace.")] = None
    tables: Annotated[list[str] | None, Option("--table", metavar="NAME", help="Only this table. Repeatable.")] = None
    target_keyspace: Annotated[str | None, Option(metavar="NAME", help="Its name on the target, if another.")] = None
    unknown_ttl: Annotated[
        Literal["none", "row", "default"] | None,
        Option(help="For expiries that cannot be read: never expire, expire with the row, or use the default TTL."),
    ] = None
    workspace: Directory = DEFAULT_DIRECTORY
    json: Json = False
    # The rest are only for commands that move rows.
    metrics: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Serve /metrics and /healthz. Without a host, to this machine alone."),
    ] = None
    report: Report = False
    monitored_as: str | None = None  # the command's name in events, or None if it sends none

    def load(self, **overrides: Any) -> "Playbook":
        """Loads the playbook. `overrides` are a command's own flags by playbook key; None keeps the playbook's
        value."""
        from migrate.config.playbook import load_playbook

        return load_playbook(
            self.playbook,
            source=self.source,
            target=self.target,
            keyspace=self.keyspace,
            target_keyspace=self.target_keyspace,
            only_tables=self.tables,
            unknown_ttl=self.unknown_ttl,
            **overrides,
        )

    @contextmanager
    def migration(self, *, reverse: bool = False, step: str = "", **overrides: Any) -> Iterator["Migration"]:
        """`step` names the module of a step that starts workers at once. They then share this process's imports."""
        playbook = self.load(**overrides)  # Loaded first, so that a mistake is reported before the slow imports.
        with ExitStack() as stack:
            if step and playbook.engine == "local" and not self.workspace.mirror:  # which has connections open
                from migrate.engines.local import forked_ahead

                stack.enter_context(forked_ahead(step))
            migration = self._new_migration(playbook, reverse)
            with self._monitoring(migration), migration:
                yield migration

    def _new_migration(self, playbook: "Playbook", reverse: bool) -> "Migration":
        from migrate.report.console import note
        from migrate.report.progress import ProgressLine
        from migrate.steps.context import Migration

        kind = Migration
        if reverse:
            from migrate.steps.rollback import Rollback

            kind = Rollback
        return kind(playbook, self.workspace, password_prompt(), note, ProgressLine())

    @contextmanager
    def _monitoring(self, migration: "Migration") -> Iterator[None]:
        """Typer ends a command by raising. That is put off until the last event has been sent, with its exit code."""
        if not self.monitored_as:
            yield
            return
        from migrate.steps.monitor import monitored

        ended_by = None
        with ExitStack() as stack:
            metrics = stack.enter_context(self.serving_metrics())
            ending = stack.enter_context(monitored(migration, self.monitored_as, metrics))
            if self.report:
                from migrate.steps.html_report import leaving_report

                stack.enter_context(leaving_report(migration, self.monitored_as, ending))
            try:
                yield
            except (Exit, BadParameter, Abort) as raised:
                ended_by = raised
                ending.exit_code = ExitCode.INTERRUPTED if isinstance(raised, Abort) else raised.exit_code
        if ended_by:
            raise ended_by

    @contextmanager
    def serving_metrics(self) -> Iterator["MigrationCollector | None"]:
        if self.metrics is None:
            yield None
            return
        from migrate.monitoring.metrics import MigrationCollector
        from migrate.monitoring.metrics_server import serving_metrics
        from migrate.report.console import note

        collector = MigrationCollector()
        with serving_metrics(self.metrics, collector) as url:
            note(f"Metrics: {url}")
            yield collector

    def finish(self, result: R, show: Callable[[R, Workspace], None]) -> NoReturn:
        finish(result, show, self.workspace, as_json=self.json)


def takes_playbook(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command whose first parameter is a `PlaybookOptions`, so that Typer sees its fields as options."""
    return _with_options(command, monitored_as=None, metrics=None, report=False)


def moves_rows(command: Callable[..., None]) -> Callable[..., None]:
    """Like `takes_playbook`, for a command that also sends events, and takes --metrics and --report."""
    return _with_options(command, monitored_as=command.__name__)


def moves_rows_and_reports(command: Callable[..., None]) -> Callable[..., None]:
    """Like `moves_rows`, for a command that always writes a report of its own."""
    return _with_options(command, monitored_as=command.__name__, report=False)


def _with_options(command: Callable[..., None], **fixed: Any) -> Callable[..., None]:
    """The fields in `fixed` are not offered as options."""
    shared = {name: each for name, each in inspect.signature(PlaybookOptions).parameters.items() if name not in fixed}
    _, *own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (*shared.values(), *own)]

    @wraps(command)
    def run(**given: Any) -> None:
        options = PlaybookOptions(**{name: given.pop(name) for name in shared}, **fixed)
        command(options, **given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def password_prompt() -> "Prompt | None":
    """Returns a way to ask for a password, or None if there is no terminal to ask on."""
    return getpass if sys.stdin and sys.stdin.isatty() else None


def finish(result: R, show: Callable[[R, Workspace], None], workspace: Workspace, *, as_json: bool) -> NoReturn:
    """Prints a result, as JSON or through `show`, then any errors that it lists, and exits with its code."""
    from migrate.report.console import show_errors

    if as_json:
        print_json(result.to_json(), workspace)
    else:
        show(result, workspace)
    show_errors(getattr(result, "errors", ()))
    raise Exit(int(result.exit_code))


def step_printer(workspace: Workspace, *, as_json: bool) -> Callable[..., None]:
    """Returns what `run` calls as each step ends. With --json it prints nothing, so that the output is one object."""
    from migrate.report.run import show_step

    return (lambda *_: None) if as_json else partial(show_step, workspace)


def print_json(value: Mapping[str, Any], workspace: Workspace = DEFAULT_DIRECTORY) -> None:
    """Prints one line of JSON. Each `Path` in it is written as its location in the workspace."""

    def as_text(item: object) -> str:
        return workspace.location(item) if isinstance(item, Path) else str(item)

    print(json.dumps(value, default=as_text), flush=True)
