"""One blocking connection to one node, for schema queries and DDL. cassandra-driver encodes and decodes the statements.

The driver's own `Cluster` is not used. It needs libev from Python 3.12 on, connects to every peer, starts threads, and
reduces TLS errors to text. These statements are sent one at a time, so a plain socket is enough, and with it an error
message can say exactly what went wrong.
"""

from __future__ import annotations

import logging
import selectors
import socket
import ssl
from typing import Any

from cassandra import ConsistencyLevel
from cassandra import protocol as messages

from migrate.cluster.login import Login, password_variable
from migrate.cluster.retry import INVALID_STATEMENT, TRANSIENT_FOR_METADATA
from migrate.cluster.tls import WrongNameError
from migrate.config.endpoint import Address, format_address
from migrate.config.secrets import without_secrets
from migrate.errors import IncompleteError
from migrate.plurals import some_of
from migrate.wire.frames import HEADER, MAX_BODY_BYTES, RESPONSE, Frame, MalformedError, Opcode
from migrate.wire.handshake import Handshake, LoginRequiredError
from migrate.wire.messages import (
    MAX_PAGE_ROWS,
    PAGE_SIZE_PROBE,
    ErrorCode,
    RequestError,
    ResultKind,
    halved_page_sizes,
    open_reply,
    parse_rows,
)

CONNECT_SECONDS = 4.0
REQUEST_SECONDS = 60.0

_PAGE_ROWS = MAX_PAGE_ROWS
_NAME_MISMATCHES, _OUTSIDE_VALIDITY = (62, 64), (9, 10)  # OpenSSL's codes
_NOT_CQL = "its answer is not CQL"

logging.getLogger("cassandra").setLevel(logging.CRITICAL)


class UnreachableError(IncompleteError):
    """The node did not answer, or the connection broke. Another node, or a later attempt, may work."""


class RefusedError(IncompleteError):
    """The node answered a statement with an error. `reply` is the driver's message, with its `code` and `message`."""

    def __init__(self, message: str, reply: Any) -> None:
        super().__init__(message)
        self.reply = reply

    def __reduce__(self) -> tuple[Any, ...]:
        return IncompleteError, self.args  # The driver's message cannot be unpickled, and a worker needs only the text.

    @property
    def transient(self) -> bool:
        return self.reply.code in TRANSIENT_FOR_METADATA

    @property
    def invalid(self) -> bool:
        return self.reply.code in INVALID_STATEMENT


class NoPlainTextError(UnreachableError):
    """The node broke off a connection without TLS, which it may be because it expects TLS."""


class LoginMissingError(IncompleteError):
    """The node asks for a login, and the endpoint has no user."""


class LoginRefusedError(IncompleteError):
    """The node refused the login. It also does so while it cannot read its roles from the other nodes."""


class _OlderProtocolError(UnreachableError):
    """The node does not speak the version of the protocol that we tried."""


class Channel:
    """Connects and logs in when it is constructed. `role` is "source" or "target", for messages.

    The message of an UnreachableError from here is only a clause, for the caller to put into a sentence.
    """

    def __init__(self, login: Login, role: str, address: Address, timeout: float = CONNECT_SECONDS) -> None:
        self.address = address
        self._login, self._role = login, role
        self._page_rows = _PAGE_ROWS  # lowered when the node's guardrail refuses a page
        try:
            self._open(4, timeout)
        except _OlderProtocolError:
            self._open(3, timeout)  # Cassandra 2.1

    def close(self) -> None:
        self._socket.close()

    def is_stale(self) -> bool:
        """Whether the node has closed the connection since its last reply. Nothing else makes it send unasked."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(0))

    def query(
        self, cql: str, seconds: float | None = None, consistency: int = ConsistencyLevel.LOCAL_QUORUM
    ) -> list[dict[str, Any]]:
        """Return the rows of every page, for each of which the node has `seconds`.

        Only a missing paging state ends the pages, since Keyspaces also sends empty ones.
        """
        rows: list[dict[str, Any]] = []
        state = None
        while True:
            try:
                self._socket.settimeout(seconds or REQUEST_SECONDS)
                reply = self._page(cql, self._page_rows, state, consistency)
                if _is_invalid(reply) and cql.lstrip()[:6].upper() == "SELECT" and self._lower_page_size():
                    continue
            except OSError as error:
                raise UnreachableError(_why_broken(error)) from None
            except MalformedError as error:
                raise IncompleteError(
                    f"The {self._role}'s answer cannot be read ({error}). Check any proxy on the way.\n"
                    f"The statement was: {cql}"
                ) from None
            if isinstance(reply, messages.ErrorMessage):
                raise RefusedError(f"The {self._role} answered: {reply.message}\nThe statement was: {cql}", reply)
            if not isinstance(reply, messages.ResultMessage):
                raise UnreachableError("it answered a statement with neither a result nor an error")
            rows += [dict(zip(reply.column_names, row, strict=True)) for row in reply.parsed_rows or ()]
            if not (state := reply.paging_state):
                return rows

    def _page(
        self, cql: str, rows: int, state: bytes | None = None, consistency: int = ConsistencyLevel.LOCAL_QUORUM
    ) -> Any:
        return self._ask(messages.QueryMessage(cql, consistency, None, rows, state))

    def _lower_page_size(self) -> bool:
        """Return whether the node refuses any page of our size and takes a smaller one, which is then used."""
        refused = self._page_rows
        taken = (rows for rows in halved_page_sizes(refused) if not _is_invalid(self._page(PAGE_SIZE_PROBE, rows)))
        self._page_rows = next(taken, refused)
        return self._page_rows < refused

    def _open(self, protocol: int, timeout: float) -> None:
        self.protocol = protocol
        context, authenticator = self._login.ssl_context(), self._login.authenticator()
        route, timeout = self._login.route(self.address), max(timeout, self._login.endpoint.connect_seconds)
        try:
            self._socket = socket.create_connection(route.address, timeout)
        except (OSError, UnicodeError) as error:
            raise UnreachableError(_why_not_connected(error, timeout)) from None
        try:
            if context:
                self._socket = context.wrap_socket(self._socket, server_hostname=route.server_hostname)
            handshake = Handshake(format_address(self.address), authenticator)
            while request := handshake.request:
                reply = self._exchange(Frame(protocol, 0, 0, request.opcode, request.body).encode())
                self._socket.settimeout(REQUEST_SECONDS)  # the node is there, and checking a password can be slow
                handshake.receive(reply)
        except RequestError as error:
            self.close()
            raise self._login_error(error) from None
        except (OSError, MalformedError) as error:
            self.close()
            kind = UnreachableError if context or isinstance(error, TimeoutError) else NoPlainTextError
            raise kind(self._why_no_handshake(error)) from None
        except BaseException:
            self.close()
            raise

    def _login_error(self, error: RequestError) -> IncompleteError:
        node = f"The {self._role} at {format_address(self.address)}"
        variable = password_variable(self._role)
        if isinstance(error, LoginRequiredError):
            return LoginMissingError(f"{node} needs a login. Name the user (cassandra://user@host) and set {variable}.")
        if error.code == ErrorCode.PROTOCOL_ERROR:
            return _OlderProtocolError(f"it speaks neither protocol 4 nor 3 ({error.message})")
        if error.code in TRANSIENT_FOR_METADATA:
            return UnreachableError(f"it is not ready ({error.message})")
        sigv4 = self._login.endpoint.uses_sigv4
        password = f"the user, and the password in {variable} or else in cqlsh's files"
        advice = "the AWS credentials, the region and this machine's clock" if sigv4 else password
        reason = without_secrets(error.message).rstrip(".")
        return LoginRefusedError(f"{node} refused the login: {reason}. Check {advice}.")

    def _why_no_handshake(self, error: Exception) -> str:
        if isinstance(error, WrongNameError):
            carried = some_of([repr(name) for name in error.carried], 8) if error.carried else "no name"
            return (
                f"{error.strerror}, and carries {carried}. If it is the right server, add server_name= with one of its "
                "names to the URL, or put this very certificate in the file that ca= names"
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            if error.verify_code in _NAME_MISMATCHES:
                name = self._login.route(self.address).server_hostname
                return f"its certificate is not for {name}. Give server_name= the name that it carries"
            if error.verify_code in _OUTSIDE_VALIDITY:
                return (
                    f"its certificate is not trusted ({error.verify_message}). Check this machine's clock, or renew it"
                )
            return (
                f"its certificate is not trusted ({error.verify_message}). Point ca= at the CA that signed it, or at "
                "the certificate itself"
            )
        if not self._login.endpoint.tls:
            return f"{_why_broken(error)}. If this is a CQL port that expects TLS, add ?ca=FILE or ?tls=true"
        if isinstance(error, ssl.SSLError) and any(word in str(error.reason) for word in ("CERTIFICATE", "UNKNOWN_CA")):
            return "it wants a client certificate that it trusts. Check cert= and key="
        return (
            f"the TLS handshake failed ({_why_broken(error)}). "
            "Check that this port speaks TLS, and whether it wants a client certificate"
        )

    def _ask(self, message: Any) -> Any:
        """Send one of the driver's messages, and return its message for the reply."""
        return decode(self._exchange(messages.ProtocolHandler.encode_message(message, 0, self.protocol, None, False)))

    def _exchange(self, request: bytes) -> Frame:
        """The first byte of the reply is read by itself, since older protocols have a shorter header."""
        self._socket.sendall(request)
        first = self._read(1)
        if RESPONSE < first[0] < RESPONSE | self.protocol:
            raise _OlderProtocolError("it is older than Cassandra 2.1")
        if first[0] != RESPONSE | self.protocol:
            raise ConnectionError(_NOT_CQL)
        version, flags, stream, opcode, length = HEADER.unpack(first + self._read(HEADER.size - 1))
        if length > MAX_BODY_BYTES:
            raise ConnectionError(_NOT_CQL)
        return Frame(version, flags, stream, opcode, self._read(length))

    def _read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not (more := self._socket.recv(min(count - len(data), 1 << 16))):
                raise ConnectionResetError
            data += more
        return bytes(data)


def decode(frame: Frame) -> Any:
    """Have the driver decode a reply."""
    if frame.opcode == Opcode.RESULT and open_reply(frame).integer() in (ResultKind.ROWS, ResultKind.PREPARED):
        # Our own parser goes first. It refuses absurd row counts and nesting, on which the driver would hang, and
        # the result of a PREPARE, which is never sent here.
        parse_rows(frame)
    try:
        return messages.ProtocolHandler.decode_message(
            frame.version & ~RESPONSE, {}, frame.stream, frame.flags, frame.opcode, frame.body, None, None
        )
    except Exception as error:  # the driver raises many kinds of error, and their text can quote a cell
        raise MalformedError(f"decoding a reply failed with {type(error).__name__}") from error


def _is_invalid(reply: Any) -> bool:
    return isinstance(reply, messages.ErrorMessage) and reply.code == ErrorCode.INVALID


def _why_not_connected(error: Exception, timeout: float) -> str:
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the name does not resolve. Check its spelling"
    if isinstance(error, TimeoutError):
        return f"no answer in {timeout:g} s. Check the address, and any firewall or security group on the way"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused. Check the host and port, and that the node is up"
    return f"{error}. Check the address and the network"


def _why_broken(error: Exception) -> str:
    if isinstance(error, MalformedError):
        return _NOT_CQL
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ConnectionResetError | BrokenPipeError | ssl.SSLEOFError):
        return "it closed the connection"
    return str(error.reason).lower().replace("_", " ") if isinstance(error, ssl.SSLError) else str(error)
