"""Chooses which files to audit under the given paths, and records those that it leaves out."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from migrate.assess.audit.coverage import Coverage, Unread
from migrate.assess.audit.languages import is_document
from migrate.cql.script import read_text
from migrate.errors import InputError

MAX_SOURCE_BYTES = 2 * 2**20

_VENDORED = frozenset({"__pycache__", "bower_components", "node_modules", "site-packages", "third_party", "vendor"})
# These are also good names for a package, so they are build output only outside a `src` folder.
_BUILT = frozenset({"build", "dist", "obj", "out", "target"})
_GENERATED = re.compile(r".*(?:[.-]min\.js|\.bundle\.js|\.pb\.\w+|_pb2\.py|-lock\.\w+)")
_TEST = re.compile(
    r"""(?:^|/) (?: (?:[Tt]ests?|spec|testdata|__tests__|src/(?:it|\w+Test)|[^/]+(?:\.\w*Tests?|[_-]tests))/
    | (?:test_[^/]+\.py | conftest\.py | [^/]+(?:[._](?:test|spec)|[a-z0-9](?:Tests?|IT)|_SUITE)\.\w+)$ )""",
    re.VERBOSE,
)


class AuditedFile(NamedTuple):
    path: Path
    root: Path  # the path that the user gave: the file itself, or a folder above it

    @property
    def is_named(self) -> bool:
        """Whether the user gave this file itself, and not a folder that contains it."""
        return self.path == self.root

    @property
    def name(self) -> str:
        """The part of the path that belongs to the project, and so says something about the file."""
        return self.path.name if self.is_named else self.path.relative_to(self.root).as_posix()

    @property
    def is_test(self) -> bool:
        return not self.is_named and _TEST.search(self.name) is not None


def files_in(paths: Iterable[Path], exclude: Sequence[str], coverage: Coverage) -> list[AuditedFile]:
    """List each file once, even if several of the paths lead to it. `exclude` holds patterns as in `.gitignore`."""
    files: dict[Path, AuditedFile] = {}
    for root in dict.fromkeys(paths):
        if not root.exists():
            raise InputError(f"Cannot read {root}: there is no such file or folder.")
        if root.is_dir():
            found = sorted(_walk(root, _patterns(exclude, root), coverage), key=_by_number)
        elif _patterns(exclude, Path()).match_file(root):
            coverage.leave_out(root, Unread.EXCLUDED)
            continue
        else:
            found = [root]
        if not found and not coverage.unread.get(Unread.EXCLUDED):
            raise InputError(f"{root} holds no CQL scripts or source code. Name the files themselves.")
        for path in found:
            if path.resolve() not in files or path == root:
                files[path.resolve()] = AuditedFile(path, root)
    return list(files.values())


def read_source(path: Path) -> str:
    """Read a file of source code. The lexers are slow, so the size limit is far lower than for a CQL script."""
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_SOURCE_BYTES >> 20} MB for source code.")
    return read_text(path)


def _patterns(exclude: Sequence[str], root: Path) -> GitIgnoreSpec:
    """A pattern may start at the audited folder, or spell the way to that folder as the user's shell would."""
    lines = []
    for pattern in exclude:
        negation, path = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
        prefixes = ("./", f"{root}/", f"./{root}/", f"{root.absolute()}/")
        inside = (f"/{path.removeprefix(prefix)}" for prefix in prefixes if path.startswith(prefix))
        lines += [negation + each for each in (path, *inside)]
    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise InputError(f"--exclude takes patterns as in .gitignore, such as 'tests/' or '*.sql': {error}.") from None


def _walk(root: Path, excluded: GitIgnoreSpec, coverage: Coverage) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Leave it out with --exclude.")

    for name, folders, files in os.walk(root, onerror=refuse):
        folder, inside = Path(name), Path(name).relative_to(root)
        in_sources = "src" in (root.name, *inside.parts)
        for each in list(folders):
            is_excluded = excluded.match_file(f"{inside / each}/")
            if is_excluded or _is_skipped(folder / each, in_sources):
                coverage.leave_out(folder / each, Unread.EXCLUDED if is_excluded else Unread.SKIPPED, is_folder=True)
                folders.remove(each)
        for each in files:
            path = folder / each
            if excluded.match_file(inside / each):
                coverage.leave_out(path, Unread.EXCLUDED)
            elif each.startswith(".") or _GENERATED.fullmatch(each) or not path.is_file():
                coverage.leave_out(path, Unread.SKIPPED)
            elif is_document(path):
                coverage.leave_out(path, Unread.NOT_CODE)
            else:
                yield path


def _is_skipped(folder: Path, in_sources: bool) -> bool:
    name = folder.name
    if name.startswith(".") or name in _VENDORED or (name in _BUILT and not in_sources):
        return True
    # Unlike those of Path, these functions do not raise where permission is denied.
    return os.path.islink(folder) or os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110, PTH114


def _by_number(path: Path) -> str:
    """Puts V2 before V10, so that migrations define the schema in their own order."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), str(path))
