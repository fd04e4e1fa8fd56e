"""Takes a login and its TLS settings from cqlsh's files, with the precedence that cqlsh gives them."""

import configparser
import os
from dataclasses import replace
from pathlib import Path

from migrate.config.cqlshrc import CqlshFile, usual_cqlshrc
from migrate.config.endpoint import Endpoint
from migrate.errors import InputError

_TLS_FACTORY = "cqlshlib.ssl.ssl_transport_factory"  # how older files ask for TLS
_LOCAL_HOSTS = {"localhost", "127.0.0.1", "::1"}
_LONGEST_TIMEOUT = 86_400


class SavedSettings:
    """What cqlsh's files say about one endpoint."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._cqlshrc = CqlshFile(endpoint.cqlshrc or usual_cqlshrc(), required=endpoint.cqlshrc is not None)

    @property
    def is_for_another_host(self) -> bool:
        named, ours = self._cqlshrc.hostname(), {host for host, _ in self._endpoint.hosts}
        return named is not None and named.lower() not in ours | (_LOCAL_HOSTS if ours & _LOCAL_HOSTS else set())

    def user(self) -> str | None:
        return next((user for user, _ in self._logins() if user), None)

    def password(self, user: str) -> str | None:
        """A password is for the user beside it. One that stands alone is for the user that the files name elsewhere."""
        usual = self.user() or (user if self._endpoint.cqlshrc else None)
        return next((password for name, password in self._logins() if password and (name or usual) == user), None)

    def apply_to(self, endpoint: Endpoint) -> Endpoint:
        """Turns TLS on if cqlshrc does, with that file's certificates wherever the URL names none.

        `validate = false` has no effect, since a password that goes to an unchecked server is not protected.
        """
        if endpoint.capabilities.amazon_certificates or endpoint.bundle:  # these always use TLS, with known roots
            return endpoint
        if timeout := self._cqlshrc.number("connection", "timeout", _LONGEST_TIMEOUT):
            endpoint = replace(endpoint, connect_seconds=timeout)
        if not (self._asks_for_tls() or endpoint.tls):
            return endpoint
        endpoint = replace(endpoint, tls=True)
        if not endpoint.ca and (self._asks_for_tls() or endpoint.cqlshrc) and (files := self._trusted_files()):
            endpoint = replace(endpoint, ca=files[0], other_cas=tuple(files[1:]))
        if not endpoint.cert and (self._asks_for_tls() or endpoint.cqlshrc) and (cert := self._file("ssl", "usercert")):
            endpoint = replace(endpoint, cert=cert, key=self._file("ssl", "userkey"))
        return endpoint

    def with_certificates(self, endpoint: Endpoint) -> Endpoint:
        """Like `apply_to`, for someone who runs `cqlsh --ssl`: a file that names a certificate is enough to turn TLS
        on."""
        asked = replace(endpoint, tls=True, cqlshrc=self._cqlshrc.path) if self._trusted_files() else endpoint
        return replace(self.apply_to(asked), cqlshrc=endpoint.cqlshrc)

    def _logins(self) -> list[tuple[str | None, str | None]]:
        """Each place that can hold a user and a password, in the order in which they override each other."""
        named = self._cqlshrc.get("authentication", "credentials")
        folder = self._cqlshrc.path.parent if self._endpoint.cqlshrc else Path.home() / ".cassandra"
        credentials = CqlshFile(_expanded(named) if named else folder / "credentials")
        provider = self._cqlshrc.get("auth_provider", "classname") or "PlainTextAuthProvider"
        places = (credentials, "plain_text_auth"), (self._cqlshrc, "authentication"), (credentials, provider)
        logins = [(file.get(section, "username"), file.get(section, "password")) for file, section in places]
        password = self._cqlshrc.get("auth_provider", "password")  # the one place where cqlsh reads %% as %
        return [*logins, (self._cqlshrc.get("auth_provider", "username"), password and password.replace("%%", "%"))]

    def _asks_for_tls(self) -> bool:
        if (text := self._cqlshrc.get("connection", "ssl")) is None:
            return self._cqlshrc.get("connection", "factory") == _TLS_FACTORY
        if (asks := configparser.ConfigParser.BOOLEAN_STATES.get(text.lower())) is None:
            raise InputError(
                f"In {self._cqlshrc.path}, ssl under [connection] is neither true nor false, so the password was not "
                "sent. Write `ssl = true` or `ssl = false` on a line of its own, with no quotes or comment."
            )
        return asks

    def _trusted_files(self) -> list[Path]:
        """As in cqlsh, the variable SSL_CERTFILE comes first, then a host's entry in [certfiles], and then [ssl].

        The other entries of [certfiles] are not used, so a file that is trusted for one cluster vouches for no other.
        """
        if name := os.environ.get("SSL_CERTFILE"):
            return [_existing(name, "SSL_CERTFILE")]
        files = (self._file("certfiles", host) or self._file("ssl", "certfile") for host, _ in self._endpoint.hosts)
        return list(dict.fromkeys(filter(None, files)))

    def _file(self, section: str, option: str) -> Path | None:
        name = self._cqlshrc.get(section, option)
        return _existing(name, f"{option} under [{section}] in {self._cqlshrc.path}") if name else None


def _expanded(name: str) -> Path:
    return Path(os.path.expanduser(name)).absolute()  # noqa: PTH111, as Path.expanduser raises for an unknown user


def _existing(name: str, setting: str) -> Path:
    if not (os.path.isfile(path := _expanded(name)) and os.access(path, os.R_OK)):  # noqa: PTH113, which never raises
        # The value is not shown: an indented line below it, which may be the password's, is a part of it.
        raise InputError(f"{setting} names no file that can be read. Correct it, or give ca= or cert= in the URL.")
    return path
