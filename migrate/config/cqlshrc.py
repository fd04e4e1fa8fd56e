"""Reads cqlsh's files of settings. No message here quotes a value, since any line may be the password's."""

import configparser
import os
from pathlib import Path

from migrate.errors import InputError

_MOST_BYTES = 2**20


def usual_cqlshrc() -> Path:
    """Return the file that cqlsh reads by default. Old releases kept it directly in the home folder."""
    path, old = Path.home() / ".cassandra" / "cqlshrc", Path.home() / ".cqlshrc"
    return old if os.path.isfile(old) and not os.path.exists(path) else path  # noqa: PTH110, PTH113, as these never raise


def decode_text(data: bytes) -> str:
    """Decode a file as an editor may have saved it: in UTF-8, or in UTF-16 with a byte order mark."""
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


class CqlshFile:
    """A cqlshrc or a credentials file. One that does not exist is empty, unless it is `required`."""

    def __init__(self, path: Path, *, required: bool = False) -> None:
        self.path = path
        self._parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            with path.open("rb") as file:
                if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
                    raise InputError(f"Cannot read {path}. It is over 1 MiB, so it is not one of cqlsh's files.")
            self._parser.read_string("\n".join(decode_text(data).replace("\r\n", "\n").split("\r")))
        except FileNotFoundError:
            if required:
                raise InputError(f"There is no file {path}, which cqlshrc= names.") from None
        except (OSError, configparser.Error, UnicodeError) as error:
            line = getattr(error, "lineno", None) or next((at for at, _ in getattr(error, "errors", ())), None)
            raise InputError(
                f"Cannot read {path}{f', line {line}' if line else ''}. It should be a UTF-8 file that you may read, "
                "with `name = value` lines under [section] headings."
            ) from None

    def get(self, section: str, option: str) -> str | None:
        sections = (each for each in self._parser.sections() if each.strip().lower() == section.lower())
        return next(filter(None, (self._parser.get(each, option, fallback=None) for each in sections)), None)

    def number(self, section: str, option: str, most: int) -> int | None:
        if (text := self.get(section, option)) is None:
            return None
        if not (text.isascii() and text.isdigit() and len(text) < 10 and 0 < int(text) <= most):
            raise InputError(f"In {self.path}, {option} under [{section}] must be a whole number from 1 to {most}.")
        return int(text)

    def hostname(self) -> str | None:
        """The node that cqlsh would connect to, unless that is left to its command line."""
        return os.environ.get("CQLSH_HOST") or self.get("connection", "hostname")

    def port(self) -> str | None:
        return os.environ.get("CQLSH_PORT") or self.get("connection", "port")
