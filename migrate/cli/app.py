"""Registers the commands, and turns any exception into a short message and an exit code."""

import gc
import os
import sys
import traceback
from typing import Annotated

import typer

from migrate.cli.assess import SeveralValues, assess
from migrate.cli.audit import SeveralLogs, audit
from migrate.cli.check import check
from migrate.cli.conformance import conformance
from migrate.cli.copy import copy
from migrate.cli.create import create
from migrate.cli.cutover import cutover
from migrate.cli.demo import demo
from migrate.cli.follow import follow
from migrate.cli.options import print_json
from migrate.cli.playbook_schema import playbook_schema
from migrate.cli.protect import protect
from migrate.cli.prune import prune
from migrate.cli.rehearse import rehearse
from migrate.cli.replay import replay
from migrate.cli.reset import reset
from migrate.cli.run import run
from migrate.cli.sample import sample
from migrate.cli.status import pace, status
from migrate.cli.sync import sync
from migrate.cli.undo import undo
from migrate.cli.verify import verify
from migrate.config.endpoint import refuse_password
from migrate.config.secrets import without_secrets
from migrate.errors import ExitCode, MigrateError

DEBUG_VARIABLE = "KEYSPACES_MIGRATE_DEBUG"

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

# In the order that a migration uses them, which is their order in --help.
app.command(cls=SeveralValues)(assess)
app.command()(demo)
app.command()(sample)
app.command(cls=SeveralLogs)(audit)
app.command()(check)
app.command()(create)
app.command()(copy)
app.command()(sync)
app.command()(follow)
app.command()(verify)
app.command()(cutover)
app.command()(undo)
app.command()(protect)
app.command()(run)
app.command()(status)
app.command()(pace)
app.command()(reset)
app.command()(prune)
app.command()(rehearse)
app.command()(replay)
app.command()(conformance)
app.command()(playbook_schema)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"keyspaces-migrate {version('keyspaces-migrate')}")
        raise typer.Exit


@app.callback()
def _top(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Move Apache Cassandra keyspaces to Amazon Keyspaces, and prove that every row arrived.

    \b
    Example:
      keyspaces-migrate assess --source cassandra://cass-1 --keyspace shop
      keyspaces-migrate run migration/playbooks/shop.yaml --target keyspaces://us-east-2

    \b
    Exit codes:
      0 clean, 1 needs attention, 2 bad usage or input, 3 could not finish, 130 interrupted
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # BLAS is unused, and its threads waste CPU at import.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # as the workers need, which may be forked from here
    gc.set_threshold(100_000)  # Most objects live until exit, so frequent collections would free nothing.
    arguments = sys.argv[1:]
    try:
        for argument in arguments:
            refuse_password(argument)  # before any message about a misplaced argument can repeat it
        code = app(arguments or ["--help"], prog_name="keyspaces-migrate", standalone_mode=False)
        if code == ExitCode.INTERRUPTED:  # Typer turns Ctrl-C into this exit code.
            raise KeyboardInterrupt
    except (Exception, KeyboardInterrupt) as error:
        code = _report(error, as_json="--json" in arguments)
    gc.freeze()  # This skips a needless collection at exit, which takes a tenth of a second.
    sys.exit(code)


def _report(error: BaseException, as_json: bool) -> int:
    from migrate.report.console import note

    if os.environ.get(DEBUG_VARIABLE) == "1":
        print(without_secrets("".join(traceback.format_exception(error))), end="", file=sys.stderr)
    message, code = _explain(error)
    note(message if code == ExitCode.INTERRUPTED else f"Error: {message}")
    if as_json:
        print_json({"error": message, "exit_code": int(code)})
    return int(code)


def _explain(error: BaseException) -> tuple[str, ExitCode]:
    match error:
        case MigrateError():
            return str(error), error.exit_code
        case KeyboardInterrupt() | typer.Abort():
            return "Interrupted. The same command carries on from here.", ExitCode.INTERRUPTED
        case typer.TyperException():
            context = getattr(error, "ctx", None)
            command = context.command_path if context else "keyspaces-migrate"
            return f"{error.format_message()}\nSee `{command} --help`.", ExitCode.BAD_INPUT
        case OSError(strerror=str(reason)):
            return f"{error.filename}: {reason}." if error.filename else f"{reason}.", ExitCode.INCOMPLETE
    return (
        f"keyspaces-migrate had an internal error: {type(error).__name__}: {without_secrets(str(error))}\n"
        f"Set {DEBUG_VARIABLE}=1 to see where, and please report it.",
        ExitCode.INCOMPLETE,
    )
