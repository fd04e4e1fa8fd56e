"""The `conformance` command."""

from typing import Annotated

from typer import Option

from migrate.cli.options import DEFAULT_DIRECTORY, Directory, Json, finish, password_prompt


def conformance(
    target: Annotated[str, Option(metavar="URL", help="The account to try: keyspaces://REGION.", show_default=False)],
    workspace: Directory = DEFAULT_DIRECTORY,
    json: Json = False,
) -> None:
    """Try each rule of the service on your own account.

    Shows where the model behind assess, audit and rehearse is wrong. It works in a scratch keyspace, which it drops
    again, and costs a few cents.

    \b
    Example:
      keyspaces-migrate conformance --target keyspaces://us-east-2
    """
    from migrate.report.conformance import show_conformance
    from migrate.report.console import note
    from migrate.steps.conformance import conformance

    finish(conformance(target, workspace.path, password_prompt(), note), show_conformance, workspace, as_json=json)
