"""Checks logins against dummy credentials. Like the service, it accepts SigV4, or a user name and a password."""

import hashlib
import hmac
import secrets
from collections.abc import Generator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf
from urllib.parse import quote

from migrate.clock import Clock
from migrate.rehearsal.protocol.replies import RefusalError
from migrate.rehearsal.timing import WALL_CLOCK
from migrate.wire.messages import ErrorCode

SERVICE_USER = "rehearsal-at-000000000000"  # its password is the secret key
_SIGNATURE_SECONDS = 900


@dataclass(frozen=True)
class Credentials:
    access_key: str = "AKIDREHEARSAL"
    secret_key: str = field(default_factory=lambda: secrets.token_hex(20), repr=False)
    token: str | None = field(default=None, repr=False)
    expires_at: float = inf


class LoginChecker:
    """Knows the credentials that one rehearsal target accepts."""

    def __init__(self, credentials: Credentials, region: str, clock: Clock = WALL_CLOCK) -> None:
        self._clock = clock
        self.permanent = credentials
        self.region = region
        self._known = {credentials.access_key: credentials}

    def issue(self, seconds: float) -> Credentials:
        """Issues temporary credentials. As on the service, a connection stays open after its credentials expire."""
        temporary = Credentials(
            f"ASIA{secrets.token_hex(8).upper()}",
            token=secrets.token_hex(32),
            expires_at=self._clock.now() + seconds,
        )
        self._known[temporary.access_key] = temporary
        return temporary

    def accepted(self, access_key: str, token: str | None) -> Credentials | None:
        """Returns the credentials with this key and token, unless they are unknown or have expired."""
        known = self._known.get(access_key)
        return known if known and known.token in (None, token) and self._clock.now() <= known.expires_at else None

    def environment(self, credentials: Credentials) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": credentials.access_key,
            "AWS_SECRET_ACCESS_KEY": credentials.secret_key,
            **({"AWS_SESSION_TOKEN": credentials.token} if credentials.token else {}),
            "AWS_DEFAULT_REGION": self.region,
            "AWS_REGION": self.region,
        }

    def exchange(self) -> Generator[bytes, bytes, None]:
        """Runs one login. The caller sends it each response of the client, and it yields each challenge.

        It returns once the client is logged in, and raises RefusalError if the login fails.
        """
        opening = yield b""
        if opening == b"SigV4\0\0":
            nonce = secrets.token_hex(16)
            self._check_signed((yield f"nonce={nonce}".encode()).decode(errors="replace"), nonce)
        elif not hmac.compare_digest(
            opening.partition(b"\0")[2], f"{SERVICE_USER}\0{self.permanent.secret_key}".encode()
        ):
            raise _refusal("Provided username and/or password are incorrect")

    def _check_signed(self, answer: str, nonce: str) -> None:
        fields = {name: value for name, _, value in (pair.partition("=") for pair in answer.split(","))}
        credentials, stamp = self._known.get(fields.get("access_key", "")), fields.get("amzdate", "")
        if credentials is None or credentials.token not in (None, fields.get("session_token")):
            raise _failure("The security token included in the request is invalid")
        expected = signature(credentials, self.region, stamp, nonce)
        if not hmac.compare_digest(expected.encode(), fields.get("signature", "").encode()):
            raise _failure("Invalid signature")
        if self._clock.now() > credentials.expires_at:
            raise _failure("The security token included in the request is expired")
        try:
            signed_at = datetime.strptime(stamp.partition(".")[0], "%Y-%m-%dT%H:%M:%S").replace(tzinfo=UTC)
        except ValueError:
            raise _failure("Invalid date") from None
        if abs(self._clock.now() - signed_at.timestamp()) > _SIGNATURE_SECONDS:
            raise _failure("Signature expired")


def signature(credentials: Credentials, region: str, stamp: str, nonce: str) -> str:
    """Computes the SigV4 signature that a client should send. `stamp` is the client's time, in ISO 8601 form."""
    scope = (stamp[:10].replace("-", ""), region, "cassandra", "aws4_request")
    query = {
        "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
        "X-Amz-Credential": "/".join((credentials.access_key, *scope)),
        "X-Amz-Date": stamp,
        "X-Amz-Expires": str(_SIGNATURE_SECONDS),
    }
    query_line = "&".join(f"{name}={quote(value, safe='')}" for name, value in query.items())
    request = ("PUT", "/authenticate", query_line, "host:cassandra", "", "host", _sha256(nonce))
    to_sign = ("AWS4-HMAC-SHA256", stamp, "/".join(scope), _sha256("\n".join(request)))
    digest = f"AWS4{credentials.secret_key}".encode()
    for message in (*scope, "\n".join(to_sign)):
        digest = hmac.digest(digest, message.encode(), "sha256")
    return digest.hex()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _failure(reason: str) -> RefusalError:
    return _refusal(f"Authentication failure: {reason}")


def _refusal(message: str) -> RefusalError:
    return RefusalError(message, "Use the credentials that were printed.", code=ErrorCode.BAD_CREDENTIALS)
