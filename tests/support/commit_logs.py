"""The `follow` section for nodes on this machine, and the readers that it leads to."""

import os
from functools import cache
from pathlib import Path

import psutil
import pytest


def follow_section(folder, *nodes, **more):
    """`folder` gets the spool, and a link to each node's files that is named after its address."""
    links = Path(folder, "nodes")
    links.mkdir(parents=True, exist_ok=True)
    for node in nodes:
        (links / node.host).unlink(missing_ok=True)
        (links / node.host).symlink_to(storage_of(node))
    commitlog, spool = f"{links}/{{address}}/commitlog", str(Path(folder, "spool"))
    return {"shell": [], "commitlog": commitlog, "spool": spool, "abandon_hours": 2 / 60, **more}


def storage_of(node):
    """The folder that holds a node's `commitlog` and `data`."""
    storage = node.folder / "data" if hasattr(node, "folder") else _storage_behind(node.port)
    if not (storage and (storage / "commitlog").is_dir()):
        pytest.skip("the node's files are not on this machine; set KEYSPACES_MIGRATE_NO_DOCKER=1")
    return storage


@cache
def _storage_behind(port):
    prefix = "-Dcassandra.storagedir="
    for process in psutil.process_iter(["cmdline"]):
        for word in process.info["cmdline"] or ():
            if word.startswith(prefix) and any(
                each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in process.net_connections()
            ):
                return Path(word.removeprefix(prefix))
    return None


def readers_in(spool):
    """The processes that stay on the node, for the spool at this path. A follower's relays are not among them."""
    inside = os.path.realpath(spool) + os.sep
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if (process.info["cwd"] or "").startswith(inside)
        and any(each.path.endswith("/lock") for each in process.as_dict(["open_files"])["open_files"] or ())
    ]
