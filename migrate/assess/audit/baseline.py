"""Reads and writes the baseline file, which lists the findings that a project has accepted for now.

A finding is known by its rule, its file, its table and a digest of the text of its line. So it stays accepted when
lines move or a message is reworded, and the file holds none of the application's text.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from migrate.assess.audit.causes import at_each_place, with_places_of
from migrate.assess.audit.languages import is_cql, is_script, language_of
from migrate.cql.script import read_text
from migrate.errors import InputError
from migrate.keyspaces.rules import Finding

FORMAT, VERSION = "keyspaces-migrate audit baseline", 1
_REWRITE = "Write it again with --write-baseline."


class Identity(NamedTuple):
    rule: str
    file: str
    table: str
    digest: str


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rule: str
    file: str
    table: str
    digest: str
    count: PositiveInt


class _Document(BaseModel):
    format: Literal["keyspaces-migrate audit baseline"]
    version: Literal[1]
    findings: list[_Entry]


class BaselineOutcome(NamedTuple):
    accepted: int  # the places whose findings were left out because the baseline lists them
    gone: int  # its entries that match no finding now


def identities(findings: Iterable[Finding], folder: Path) -> list[Identity]:
    """Return each finding's identity, with its file relative to `folder`."""
    lines: dict[str, list[str]] = {}
    found = []
    for finding in findings:
        file = text = ""
        if finding.file:
            file = Path(os.path.relpath(Path(finding.file).resolve(), folder.resolve())).as_posix()
            with suppress(InputError, IndexError):  # a query log, for example, has no lines of text
                if finding.line:
                    lines[file] = lines.get(file) or read_text(Path(finding.file)).split("\n")
                    text = "".join(lines[file][finding.line - 1].split())
        digest = hashlib.sha256(text.encode()).hexdigest()[:16] if text else ""
        found.append(Identity(finding.rule, file, finding.table or "", digest))
    return found


def write_baseline(path: Path, findings: Iterable[Finding]) -> None:
    """Write one entry a line, in order, so that a change to the file is easy to review."""
    counts = Counter(identities((each for finding in findings for each in at_each_place(finding)), path.parent))
    entries = ",".join(f"\n  {json.dumps({**each._asdict(), 'count': counts[each]})}" for each in sorted(counts))
    write_output(path, f'{{"format": "{FORMAT}", "version": {VERSION}, "findings": [{entries}\n]}}\n')


def write_output(path: Path, text: str) -> None:
    """Write a file that the user named, with the usual permissions, since other steps of a CI job read it."""
    language = language_of(path)
    if path.is_file() and (is_cql(path) or is_script(path) or (language and not language.is_configuration)):
        raise InputError(f"{path} is a script or source code, so it was not replaced. Name the file to write.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


class Baseline:
    """A baseline file, which is read and checked when this is constructed."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        if not path.exists():
            raise InputError(f"There is no baseline at {path}. Make one with --write-baseline.")
        try:
            document = json.loads(read_text(path))
            if isinstance(document, dict) and isinstance(version := document.get("version"), int) and version > VERSION:
                raise InputError(
                    f"{path} has version {version}, and this release reads {VERSION}. Upgrade the toolkit."
                )
            entries = _Document.model_validate(document).findings
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: this is not JSON ({error.msg}). {_REWRITE}") from None
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"])) or "its content"
            raise InputError(f"{path} is not an audit's baseline: {key} is missing or wrong. {_REWRITE}") from None
        except (RecursionError, ValueError):
            raise InputError(f"{path} is not an audit's baseline. {_REWRITE}") from None
        self._counts: Counter[Identity] = Counter()
        for entry in entries:
            self._counts[Identity(entry.rule, entry.file, entry.table, entry.digest)] += entry.count

    def new_among(self, findings: list[Finding]) -> tuple[list[Finding], BaselineOutcome]:
        """Return the findings that the baseline does not list. One more copy of a listed line is a new finding."""
        left, new = self._counts.copy(), []
        groups = list(map(at_each_place, findings))
        known = iter(identities((each for group in groups for each in group), self._folder))
        for group in groups:
            unlisted = []
            for finding, identity in zip(group, known, strict=False):
                if left[identity]:
                    left[identity] -= 1
                else:
                    unlisted.append(finding)
            new += [with_places_of(unlisted[0], unlisted[1:])] if unlisted else []
        return new, BaselineOutcome(self._counts.total() - left.total(), left.total())
