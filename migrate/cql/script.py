"""Reads CQL files in the forms that people have them: schema dumps, migration scripts and cqlsh transcripts.

A statement that cannot be parsed becomes a `ScriptProblem`, and reading continues with the next one.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from migrate.cql.parser import statement_at
from migrate.cql.schema import ScriptProblem, is_system_keyspace
from migrate.cql.statements import Statement
from migrate.cql.syntax.lexer import CqlSyntaxError, CqlText, Lexeme
from migrate.errors import InputError

MAX_FILE_BYTES = 64 * 2**20
SUFFIXES = (".cql", ".cqlsh", ".ddl", ".sql")

_BANNER = re.compile(
    r"""(?: Connected\ to\ .+\ at\  | \[cqlsh\  | Use\ HELP\ for\ help | Warnings?\ ?: | WARNING: | Recommendation:
          | Password: | Consistency\ level\ set | \([0-9]+\ rows\) | (?:\S*[$%]\ +)?cqlsh(?:\.py)?\b )""",
    re.VERBOSE,
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PROMPT = re.compile(r"^(?:[^\s@]+@)?cqlsh(?::\w+)?>", re.MULTILINE)
_CONTINUATION = re.compile(r"^ +\.\.\.(?= |$)", re.MULTILINE)
_LOOKS_LIKE_CQL = re.compile(r"(?i:CREATE|ALTER|DROP|INSERT|SELECT|UPDATE|DELETE|BEGIN)\b|.*?(?:;|[(,]\s*$)")
# DESCRIBE prints some tables only inside a comment that opens with this warning.
_COMMENTED_TABLE = re.compile(
    r'^/\*\s*Warning: Table "?(?P<keyspace>\w+)"?\.(?P<table>\S+) (?:omitted|is incomplete) because[^\n]*\n',
    re.MULTILINE,
)
_CHANGESET = re.compile(r"^--[ \t]*changeset\b.*", re.IGNORECASE | re.MULTILINE)
_END_DELIMITER = re.compile(r"""(?i)\bendDelimiter:(?:"([^"]+)"|(\S+))""")
_UNDO_SCRIPT = re.compile(r"U[0-9][0-9._]*__.*|(?:.*[._-])?(?:down|rollback)\.\w+")
# Pillar, goose, sql-migrate, dbmate and Play keep a change and its undo in one file, each under such a comment.
_DIRECTION = re.compile(
    r"^[ \t]*--[ \t]*(?:(?:\+goose |\+migrate |migrate:|!)(up|down)s?\b|(up|down):[ \t]*$)",
    re.IGNORECASE | re.MULTILINE,
)


def script_files(paths: Iterable[Path]) -> list[Path]:
    """List the files in the order given, each once. A folder's scripts come in the order a migration tool runs them."""
    files = [file for path in paths for file in (_scripts_in(path) if path.is_dir() else [path])]
    return list(dict.fromkeys(files))


def read_file(path: Path) -> Iterator[Statement | ScriptProblem]:
    return read_script(read_text(path), str(path))


def read_migration(path: Path) -> Iterator[Statement | ScriptProblem]:
    """Like `read_file`, but skip the "down" sections that undo a change. Line numbers are preserved."""
    text = read_text(path)
    marks = list(_DIRECTION.finditer(text))
    kept = [text[: marks[0].start()] if marks else text]
    for mark, following in zip_longest(marks, marks[1:]):
        section = text[mark.start() : following and following.start()]
        kept.append("\n" * section.count("\n") if (mark[1] or mark[2]).lower() == "down" else section)
    return read_script("".join(kept), str(path))


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB. Leave out its data, or split it.")
    if "\0" in text[:1024]:
        raise InputError(f"{path} is not UTF-8 text (it may be UTF-16, or compressed). Save it as UTF-8.")
    return text


def read_script(text: str, file: str | None = None) -> Iterator[Statement | ScriptProblem]:
    """Yield each statement, or a `ScriptProblem` for text that cannot be parsed. USE is not applied to names."""
    text, inexact = _with_commented_tables(CqlText(_with_changeset_semicolons(_without_terminal(text)), file))
    yield from inexact
    source = CqlText(text, file)
    offset = 0
    while (first := next(source.lexemes(offset))).kind != "END":
        if first.text in (";", "\ufeff"):  # files that were joined keep their byte order marks
            offset = first.end
        elif _BANNER.match(source.text, first.start):
            offset = _line_end(source, first.start)
        else:
            item: Statement | ScriptProblem
            try:
                item, offset = statement_at(source, first.start)
            except CqlSyntaxError as error:
                item, offset = _recover(source, first, error)
            yield item


def with_semicolons(text: str, delimiter: str) -> str:
    """Replace a migration tool's own delimiter with a semicolon, wherever it ends a line.

    Liquibase's delimiters are often written as patterns, such as `\\nGO` or `^/$`, of which only the text is used.
    """
    mark = re.sub(r"\\[nrs][*+?]?|^\^|(?<=[^$\\])\$$|\\", "", delimiter).strip()
    apart = r"(?<!\S)" if mark[:1].isalnum() else r"(?<!\*)"
    return re.sub(rf"(?im){apart}{re.escape(mark)}(?=[ \t]*$)", ";", text) if mark else text


def _scripts_in(folder: Path) -> list[Path]:
    files = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not _UNDO_SCRIPT.fullmatch(path.name)
    ]
    if not files:
        raise InputError(f"{folder} holds no file that ends in {', '.join(SUFFIXES)}. Name the files themselves.")
    return sorted(
        files, key=lambda path: [_version_order(part) for part in path.relative_to(folder).with_suffix("").parts]
    )


def _version_order(name: str) -> tuple[str, list[int], list[int | str]]:
    """Return a sort key that puts V2 before V10, and V1__a before V1.1__b and V1_2__c."""
    prefix, version, rest = (*re.split(r"([0-9]+(?:[._][0-9]+)*)", name.lower(), maxsplit=1), "", "")[:3]
    words = [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", rest))]
    return prefix, [int(number) for number in re.findall(r"[0-9]+", version)], words


def _without_terminal(text: str) -> str:
    """Remove the prompts and colour codes of a recorded cqlsh session. Line numbers are preserved."""
    text, prompts = _PROMPT.subn("", _COLOUR.sub("", text))
    return _CONTINUATION.sub("", text) if prompts else text


def _with_changeset_semicolons(text: str) -> str:
    """Apply the `endDelimiter` of each changeset in a script that is formatted for Liquibase."""
    marks = list(_CHANGESET.finditer(text))
    kept = [text[: marks[0].start()] if marks else text]
    for mark, following in zip_longest(marks, marks[1:]):
        body, delimiter = text[mark.end() : following and following.start()], _END_DELIMITER.search(mark[0])
        kept += [mark[0], with_semicolons(body, delimiter[1] or delimiter[2]) if delimiter else body]
    return "".join(kept)


def _with_commented_tables(source: CqlText) -> tuple[str, list[ScriptProblem]]:
    """Take the tables that DESCRIBE prints inside a comment out of it, and report those that may not be exact.

    From 4.0, a server prints every COMPACT STORAGE table so, exactly, and right under the warning. The cqlsh of earlier
    releases does so only where CQL cannot express the table, and leaves a blank line after the warning.
    """
    text, kept, problems, end = source.text, [], [], 0
    for warning in _COMMENTED_TABLE.finditer(text):
        if warning.start() < end or is_system_keyspace(warning["keyspace"]):
            continue
        close = text.find("\n*/", warning.end() - 1)
        close = len(text) if close < 0 else close
        start = text.find("CREATE TABLE", warning.end(), close)
        start = close if start < 0 else start
        kept += [text[end : warning.start()], "\n" * text.count("\n", warning.start(), start), text[start:close], "\n"]
        end = close + len("\n*/")
        if start == close or not text.startswith("Approximate", warning.end()):
            message = f"DESCRIBE could not print {warning['keyspace']}.{warning['table']} exactly."
            problems.append(ScriptProblem(message, file=source.file, line=source.line_at(warning.start("table"))))
    return "".join([*kept, text[end:]]), problems


def _line_end(source: CqlText, offset: int) -> int:
    end = source.text.find("\n", offset)
    return len(source.text) if end < 0 else end


def _recover(source: CqlText, first: Lexeme, error: CqlSyntaxError) -> tuple[ScriptProblem, int]:
    """Describe a syntax error, and return the offset at which to continue reading."""
    line = source.line_at(first.start)
    line_end = _line_end(source, first.start)
    if (
        first.text != "/*"
        and error.offset <= line_end
        and not _LOOKS_LIKE_CQL.match(source.text, first.start, line_end)
    ):
        return ScriptProblem(
            "This line is not CQL, and was skipped.", is_prose=True, file=source.file, line=line
        ), line_end

    resume, open_quote = _next_statement(source, first, error.offset)
    if open_quote is not None:
        cause = f"the quote opened on line {source.line_at(open_quote)} does not seem to be closed"
    else:
        cause = f"on line {source.line_at(error.offset)}, {error}"
    return ScriptProblem(f"This statement cannot be read: {cause}.", file=source.file, line=line), resume


def _next_statement(source: CqlText, first: Lexeme, error_offset: int) -> tuple[int, int | None]:
    """Return where the statement after a broken one starts, and the offset of an unclosed quote if there is one."""
    in_batch = first.spelling == "BEGIN"
    previous = first
    for lexeme in source.lexemes(first.end):
        if (swallowed := source.swallowed_statement(lexeme)) is not None:
            return swallowed, lexeme.start
        in_batch = in_batch and lexeme.spelling not in ("APPLY", "CREATE", "ALTER", "DROP")
        if lexeme.kind == "END":
            break
        ends = lexeme.text == ";" or (source.opens_statement(lexeme) and previous.spelling != "AS")
        if ends and lexeme.start >= error_offset and not in_batch:
            return lexeme.start, None
        previous = lexeme
    return len(source.text), None
