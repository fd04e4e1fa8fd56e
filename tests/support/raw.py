"""Cells read through the driver exactly as the server sent them."""

from contextlib import contextmanager
from typing import ClassVar

from cassandra.cqltypes import BytesType
from cassandra.protocol import ResultMessage, _ProtocolHandler


class _RawResult(ResultMessage):
    @classmethod
    def read_type(cls, stream, user_types):
        ResultMessage.read_type(stream, user_types)
        return BytesType


class _RawHandler(_ProtocolHandler):
    message_types_by_opcode: ClassVar = {**_ProtocolHandler.message_types_by_opcode, ResultMessage.opcode: _RawResult}


@contextmanager
def raw_session(node):
    """A second session on a node fixture, whose rows hold bytes or None in every column."""
    with node.session.cluster.connect() as session:
        session.client_protocol_handler = _RawHandler
        yield session
