"""Serve a local stand-in for Amazon Keyspaces."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from migrate.cluster.login import Prompt, find_login
from migrate.config.endpoint import Endpoint
from migrate.errors import InputError
from migrate.rehearsal.faults import parse_shares
from migrate.rehearsal.options import Options
from migrate.rehearsal.server import listening
from migrate.rehearsal.target import Target, running_target

# Cassandra stops at 50 KB, far below what the service takes.
_ROOMY_BATCHES = {"batch_size_fail_threshold": "32768KiB"}


@contextmanager
def rehearse(
    backend: str | None, options: Options, prompt: Prompt | None = None, notify: Callable[[str], None] = lambda _: None
) -> Iterator[Target]:
    """A target in front of the Cassandra at the URL `backend` or, without one, of a node that lasts as long as it."""
    with ExitStack() as stack:
        if backend is None:
            from migrate.rehearsal.local import NodeSpec, local_node

            _check_before_waiting(options)
            notify("Starting a local Cassandra node as the backend. The first start downloads it.")
            backend = stack.enter_context(local_node(NodeSpec(yaml=_ROOMY_BATCHES))).url
        endpoint = Endpoint.parse(backend)
        if endpoint.capabilities.managed:
            raise InputError("--backend is the Cassandra that keeps the rehearsal's rows, as in cassandra://localhost.")
        yield stack.enter_context(running_target(find_login(endpoint, "backend", prompt), options))


def _check_before_waiting(options: Options) -> None:
    """A mistyped flag should not cost the start of a node."""
    if options.faults:
        parse_shares(options.faults)
    with listening(options.port, options.peers):
        pass
