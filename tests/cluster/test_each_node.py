"""Asking a node that fails for a moment, as its views do while a keyspace is being created or dropped."""

import pytest
from cassandra.protocol import ServerError

from migrate.cluster.channel import RefusedError
from migrate.cluster.each_node import ask_each
from tests.support.sessions import connect


@pytest.mark.parametrize(("failures", "answers", "unreachable"), [(2, ["local"], 0), (100, [], 1)])
def test_a_server_error_that_passes_does_not_make_a_node_unreachable(source, failures, answers, unreachable):
    errors = [RefusedError("NullPointerException", ServerError(0, "NullPointerException", None))] * failures

    def question(channel, _):
        if errors:
            raise errors.pop()
        return channel.query("SELECT key FROM system.local")[0]["key"]

    with connect(source.url) as session:
        found = ask_each(session, session.members, question)
    assert (list(found.by_host_id.values()), len(found.unreachable)) == (answers, unreachable)
