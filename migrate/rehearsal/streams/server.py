"""Serves the streams API over HTTP. It checks each request's signature, and its input against the service model."""

import hmac
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.validate import ParamValidator

from migrate.rehearsal.auth import LoginChecker
from migrate.rehearsal.options import LOOPBACK
from migrate.rehearsal.streams.operations import OPERATIONS, ApiError, Json, invalid
from migrate.rehearsal.streams.shards import Streams

URL_VARIABLE = "AWS_ENDPOINT_URL_KEYSPACESSTREAMS"
_MOST_REQUEST_BYTES = 2**16
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/\S+, ?SignedHeaders=(\S+), ?Signature=([0-9a-f]+)")

OnLoop = Callable[[Callable[[], Json]], Json]  # calls a function on the thread that owns the streams


@contextmanager
def serving_streams(streams: Streams, logins: LoginChecker, on_loop: OnLoop) -> Iterator[str]:
    """Serves the API on a free port until the `with` block ends, and gives its URL."""
    with _Server(streams, logins, on_loop) as server:
        Thread(target=server.serve_forever, args=[0.05], name="rehearsal streams", daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_address[1]}"
        finally:
            server.stopped = True
            server.shutdown()


class _Server(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, streams: Streams, logins: LoginChecker, on_loop: OnLoop) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.streams, self.logins, self.on_loop, self.stopped = streams, logins, on_loop, False


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", 60, True

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # The client has gone, which is its own affair.
            self.close_connection = True

    def log_message(self, *_: Any) -> None:
        """Keeps requests out of the output of `rehearse`."""

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.server.stopped:
            return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
        if not (length.isdecimal() and len(length) < 10 and int(length) <= _MOST_REQUEST_BYTES):
            return self.send_error(HTTPStatus.BAD_REQUEST, f"A request has a length of at most {_MOST_REQUEST_BYTES}")
        try:
            status, reply = HTTPStatus.OK, self._answer(self.rfile.read(int(length)))
        except ApiError as error:
            status, reply = HTTPStatus.BAD_REQUEST, dict(error.body)
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/x-amz-json-1.0")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return None

    def _answer(self, body: bytes) -> Json:
        if not self._is_signed(body):
            raise ApiError("AccessDeniedException", "Sign the request with the credentials that were printed")
        name = self.headers.get("X-Amz-Target", "").removeprefix("KeyspacesStreams.")
        if name not in OPERATIONS:
            raise ApiError("UnknownOperationException", f"The operations are {', '.join(OPERATIONS)}")
        return self.server.on_loop(partial(OPERATIONS[name], self.server.streams, _validated(name, body)))

    def _is_signed(self, body: bytes) -> bool:
        match, logins = _AUTHORIZATION.fullmatch(self.headers.get("Authorization", "")), self.server.logins
        if not (match and (known := logins.accepted(match[1], self.headers.get("X-Amz-Security-Token")))):
            return False
        headers = {name: self.headers.get(name, "") for name in match[2].split(";")}
        request = AWSRequest("POST", f"http://{LOOPBACK}{self.path}", headers, body)
        request.context["timestamp"] = self.headers.get("X-Amz-Date", "")
        signer = SigV4Auth(Credentials(known.access_key, known.secret_key), "cassandra", logins.region)
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        return hmac.compare_digest(expected, match[3])


@cache
def _input_shape(operation: str) -> Any:
    return botocore.session.get_session().get_service_model("keyspacesstreams").operation_model(operation).input_shape


def _validated(operation: str, body: bytes) -> Json:
    try:
        request: Json = json.loads(body)
    except (ValueError, RecursionError):
        raise invalid("The request is not JSON") from None
    shape = _input_shape(operation)
    if (report := ParamValidator().validate(request, shape)).has_errors():
        raise invalid(report.generate_report())
    for name, value in request.items():  # botocore leaves upper limits and enumerations to the server
        limits, size = shape.members[name].metadata, value if isinstance(value, int) else len(value)
        if size > limits.get("max", size) or value not in limits.get("enum", [value]):
            raise invalid(f"{name} is outside its limits")
    return request
