"""The playbook's `follow` section, which says how to read the commit logs of the source's nodes."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from migrate.config.document import Count, Section

ADDRESS = "{address}"  # stands for a node's address in the shell command and in folders


def _plain(text: str) -> str:
    if "\0" in text:
        raise ValueError("should not hold a null character.")
    return text


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("should be a full path on the node, which starts with /.")
    return path


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Word = Annotated[str, Field(min_length=1), AfterValidator(_plain)]
NodeFolder = Annotated[Word, AfterValidator(_absolute)]


class FollowSettings(Section):
    shell: tuple[Word, ...]
    """The words that run a command on a node, as in [ssh, "cassandra@{address}"]. [] is this machine."""
    python: Word = "python3"
    """The node's Python, 3.6 or later."""
    commitlog: NodeFolder | None = None
    """The node's commitlog_directory, which may hold {address}. Default: asked of the node, from Cassandra 4.0 on."""
    data: Annotated[tuple[NodeFolder, ...], BeforeValidator(_listed)] = ()
    """The node's data_file_directories. Default: asked of the node, or else `data` beside the commit log's folder."""
    hints: NodeFolder | None = None
    """The node's hints_directory. Default: asked of the node, or else `hints` beside its first folder of data."""
    sync_seconds: Annotated[float, Field(ge=0)] | None = None
    """The commitlog_sync_period of nodes that compress their logs and cannot be asked for it. 0 in batch mode."""
    spool: NodeFolder = "/var/tmp/keyspaces-migrate"
    """The folder on the node in which a reader keeps the changes that have not been applied yet."""
    spool_megabytes: Count = 1024
    """The most that a reader keeps there. Past that, the changes are found by a scan instead."""
    abandon_hours: Annotated[float, Field(gt=0)] = 24
    """How long a reader waits for its follower before it removes its spool and ends."""
