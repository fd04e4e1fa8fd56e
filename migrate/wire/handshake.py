"""The exchange that opens a connection: STARTUP, and then a SASL login if the server asks for one. It does no I/O."""

from typing import NamedTuple, Protocol

from migrate.wire import frames
from migrate.wire.frames import Frame, MalformedError, Opcode
from migrate.wire.messages import ErrorCode, RequestError, open_reply

DRIVER_NAME = "keyspaces-migrate"  # the name under which a node lists our connections among its clients
_DSE_AUTHENTICATOR = "DseAuthenticator"


class Authenticator(Protocol):
    """The client's side of one SASL exchange."""

    def initial_response(self) -> bytes: ...

    def evaluate_challenge(self, challenge: bytes) -> bytes: ...


class LoginRequiredError(RequestError):
    """The server asks for a login, and we have none."""


class HandshakeRequest(NamedTuple):
    opcode: Opcode
    body: bytes


class Handshake:
    """The caller sends `request` and passes the reply to `receive`, until `request` is None."""

    def __init__(self, server_name: str, authenticator: Authenticator | None) -> None:
        options = frames.string_map({"CQL_VERSION": "3.0.0", "DRIVER_NAME": DRIVER_NAME})
        self.request: HandshakeRequest | None = HandshakeRequest(Opcode.STARTUP, options)
        self._server_name = server_name
        self._authenticator = authenticator

    def receive(self, reply: Frame) -> None:
        """Raises RequestError if the server refuses us, and MalformedError if the reply does not fit the request."""
        assert self.request
        body = open_reply(reply)
        match self.request.opcode, reply.opcode:
            case (Opcode.STARTUP, Opcode.READY) | (Opcode.AUTH_RESPONSE, Opcode.AUTH_SUCCESS):
                self.request = None
            case Opcode.STARTUP, Opcode.AUTHENTICATE:
                if self._authenticator is None:
                    raise LoginRequiredError(ErrorCode.BAD_CREDENTIALS, f"{self._server_name} asks for a login")
                # DSE wants the name of a mechanism first, and then asks for the password with a challenge.
                is_dse = body.string().rpartition(".")[2] == _DSE_AUTHENTICATOR
                self._respond(b"PLAIN" if is_dse else self._authenticator.initial_response())
            case Opcode.AUTH_RESPONSE, Opcode.AUTH_CHALLENGE:
                assert self._authenticator
                self._respond(self._authenticator.evaluate_challenge(body.value() or b""))
            case _:
                raise MalformedError(f"opcode {reply.opcode} is no answer to {self.request.opcode.name}")

    def _respond(self, token: bytes) -> None:
        self.request = HandshakeRequest(Opcode.AUTH_RESPONSE, frames.value(token))
