"""Accounts for what an audit read and what it left out."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from migrate.plurals import some_of

_NAMED_IN_A_NOTE = 3


class Unread(Enum):
    """Why a file or a folder was not audited, as the words that say so."""

    EXCLUDED = "Left out by --exclude"
    SKIPPED = "Left out as hidden, vendored, generated, built or linked"
    NOT_CODE = "Left out as documentation, data or files of no known language"
    OTHER_DATABASE = "Left out as SQL for another database"
    MAY_HOLD_CQL = "Not read, although they seem to hold CQL, because their language is not known"
    UNREADABLE = "Not read, because they are too large, not UTF-8 or not open to this user"


@dataclass
class Coverage:
    """Each file under the audited paths is read, or is listed here itself or by a folder, whose name ends in `/`."""

    files_read: int = 0
    unread: dict[Unread, list[str]] = field(default_factory=lambda: defaultdict(list))

    def leave_out(self, path: Path, reason: Unread, *, is_folder: bool = False) -> None:
        self.unread[reason].append(f"{path}/" if is_folder else str(path))

    @property
    def folders_unread(self) -> int:
        return sum(name.endswith("/") for names in self.unread.values() for name in names)

    @property
    def files_unread(self) -> int:
        return sum(map(len, self.unread.values())) - self.folders_unread

    @property
    def notes(self) -> list[str]:
        reasons = (reason for reason in Unread if self.unread.get(reason))
        return [f"{each.value}: {some_of(sorted(self.unread[each]), _NAMED_IN_A_NOTE)}." for each in reasons]

    def to_json(self) -> dict[str, Any]:
        return {
            "files_read": self.files_read,
            "files_unread": self.files_unread,
            "folders_unread": self.folders_unread,
            "unread": {reason.name.lower(): sorted(self.unread.get(reason, ())) for reason in Unread},
        }
