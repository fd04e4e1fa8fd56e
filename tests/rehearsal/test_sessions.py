"""What a driver sends while it connects: its version of the protocol, USE, and reads of system tables."""

import pytest
from cassandra import ConsistencyLevel, InvalidRequest
from cassandra.query import SimpleStatement

from tests.support.rehearsal import service_session


def test_use_and_system_reads_take_only_the_levels_of_a_read(rehearse, module_keyspace):
    rehearsal = rehearse(peers=0)
    for cql in ("SELECT key FROM system.local", f"USE {module_keyspace}"):
        for level in ("ANY", "QUORUM", "ALL"):
            with pytest.raises(InvalidRequest, match=f"Consistency level {level} is not supported"):
                rehearsal.session.execute(SimpleStatement(cql, consistency_level=getattr(ConsistencyLevel, level)))
        rehearsal.session.execute(SimpleStatement(cql, consistency_level=ConsistencyLevel.LOCAL_ONE))
    assert {each["rule"] for each in rehearsal.stats()["refused"]} == {"driver-consistency"}


def test_protocol_v3_works_and_is_reported_as_doubtful(rehearse, plain):
    rehearsal = rehearse(peers=0)
    with service_session(rehearsal.url, rehearsal.env, protocol_version=3) as session:
        session.execute(session.prepare(f"INSERT INTO {plain} (k, c, v) VALUES (?, ?, ?)"), [1, 2, b"x"])
        assert list(session.execute(session.prepare(f"SELECT c, v FROM {plain} WHERE k = ?"), [1])) == [(2, b"x")]
        local = session.prepare("SELECT cluster_name FROM system.local WHERE key = ?")
        assert list(session.execute(local, ["local"])) == [("Amazon Keyspaces",)]
    (doubt,) = rehearsal.stats()["doubtful"]
    assert "protocol v3" in doubt["message"]
