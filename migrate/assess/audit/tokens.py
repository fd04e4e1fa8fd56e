"""Reduces the tokens of Pygments' lexers to strings, words and symbols.

The lexers agree on where a string is but split it in different ways, so each string is put back together here. A
decoded string has exactly the line feeds that it has in the file, so that each statement in it gets the right line
number.
"""

import html
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache
from itertools import groupby
from typing import NamedTuple

from pygments.token import Comment, Literal, Name, String, _TokenType

from migrate.assess.audit.languages import Language

# A value that the program works out is written as its expression between these two.
OPEN, CLOSE = "\x02", "\x03"

_QUOTED = re.compile(r'''([A-Za-z0-9$@]*)(#*)("""+|\'\'\'|["'`])(.*)\3\2''', re.DOTALL)
# Strings between brackets: those of C++, Lua and PowerShell, and then those of Ruby, Perl and Elixir.
_BRACKETED = re.compile(
    r"""\w*R"\w*\((.*)\)\w*" | \[=*\[(.*)\]=*\] | @["'](\n.*)["']@ | (?:%[qQ]?|qq?\s*|~[sSc])[^\w\s](.*).""",
    re.DOTALL | re.VERBOSE,
)
_HEREDOC = re.compile(r"<<[^\n]*(\n.*)\n[^\n]*", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPES = {"n": "\r", "r": "\r", "t": " ", "s": " "}  # a carriage return ends a CQL comment but starts no line
_MARGIN = re.compile(r"^[ \t]*\|", re.MULTILINE)
_BRACES = re.compile(r"(\{\{|\}\})|\{([^{}]*)\}")
_CDATA = re.compile(r"<!\[CDATA\[|\]\]>")
_CODE = re.compile(r"(?P<word>[@$]?\w+)|[+.:=!<>]=|->|::|<<|=>|\.\.|<>|\+\+|[^\s\\]")


class CodeTokenKind(Enum):
    STRING = "string"
    WORD = "word"
    SYMBOL = "symbol"


class CodeToken(NamedTuple):
    kind: CodeTokenKind
    text: str
    offset: int


Lexed = list[tuple[int, _TokenType, str]]


def lex(text: str, language: Language) -> Lexed:
    """Return Pygments' tokens, sorted by offset because Ruby's lexer yields a heredoc out of order."""
    if language.name == "cpp":  # the lexer takes a macro for a comment, strings and all
        text = re.sub(r"(?m)^#[ \t]*define[ \t]+(\w+)", lambda match: f";{match[1]}=".ljust(len(match[0])), text)
    if language.name == "hocon":
        text = re.sub(r"(?m)^([ \t]*)//", r"\1##", text)
    long_strings: Lexed = []

    def take_out(match: re.Match[str]) -> str:
        long_strings.append((match.start("body"), String.Heredoc, match["body"]))
        return re.sub(r"[^\n]", " ", match[0])

    if language.long_string:
        text = re.sub(language.long_string, take_out, text, flags=re.DOTALL)
    found = (each for each in language.lexer.get_tokens_unprocessed(text + "\n") if each[2])
    return sorted([*found, *long_strings], key=lambda token: token[0])


def without_comments(text: str, lexed: Lexed) -> str:
    """Return the text with comments and documentation replaced by spaces, so that offsets do not change."""
    return _blanked(text, (token for token in lexed if _is_comment(token[1]) or _is(token[1], String.Doc)))


def outside_strings(text: str, lexed: Lexed) -> str:
    return _blanked(text, (token for token in lexed if _is(token[1], String)))


def _blanked(text: str, tokens: Iterable[tuple[int, _TokenType, str]]) -> str:
    parts, end = [], 0
    for offset, _, value in tokens:
        if offset >= end:
            parts += [text[end:offset], re.sub(r"[^\n]", " ", value)]
            end = offset + len(value)
    return "".join([*parts, text[end:]])


def code_tokens(lexed: Lexed, language: Language) -> list[CodeToken]:
    tokens: list[CodeToken] = []
    at = 0
    while at < len(lexed):
        offset, kind, value = lexed[at]
        # Python's lexer takes any triple-quoted string that starts a line for documentation.
        is_argument = value.endswith(('"', "'")) and bool(tokens) and tokens[-1].text in ("(", "[", ",", "=", "+")
        if _is(kind, String.Doc) and is_argument:
            tokens.append(CodeToken(CodeTokenKind.STRING, _decoded(value, language), offset))
        elif _is_string(kind) and not _is(kind, String.Delimiter):
            raw, at = _whole_string(lexed, at, language)
            tokens.append(
                CodeToken(CodeTokenKind.STRING, raw if _is(kind, String.Heredoc) else _decoded(raw, language), offset)
            )
            continue
        elif not _is_comment(kind) and not _is(kind, String.Doc):
            if (
                tokens
                and tokens[-1].kind is CodeTokenKind.SYMBOL
                and tokens[-1].offset + len(tokens[-1].text) == offset
            ):
                _, symbol, offset = tokens.pop()  # some lexers give `+=` a character at a time
                value = symbol + value
            tokens += (
                CodeToken(
                    CodeTokenKind.WORD if match["word"] else CodeTokenKind.SYMBOL, match[0], offset + match.start()
                )
                for match in _CODE.finditer(value)
            )
        at += 1
    return tokens


def markup_values(lexed: Lexed, language: Language) -> Iterator[CodeToken]:
    """Each value of a YAML, JSON or properties file, and each text and attribute of an XML file."""
    for is_value, run in groupby(lexed, lambda each: _is_value(each[1], each[2], language)):
        pieces = list(run)
        raw = "".join("\n" * value.count("\n") if _is_comment(kind) else value for _, kind, value in pieces)
        if not is_value or not (text := raw.strip()):
            continue
        if language.name == "yaml" and text[0] == "'":
            text = text[1:-1].replace("''", "'")
        elif text[0] in "'\"" and text[-1] == text[0]:
            text = text[1:-1] if language.name == "xml" else _unescaped(text[1:-1])
        elif language.name == "properties":
            text = _unescaped(text)
        if language.name == "xml":
            text = html.unescape(_CDATA.sub("", text.replace("&#10;", "\r")))
        yield CodeToken(CodeTokenKind.STRING, text, pieces[0][0] + len(raw) - len(raw.lstrip()))


@cache
def _is(kind: _TokenType, *families: _TokenType) -> bool:
    return any(kind[: len(family)] == family for family in families)


def _is_comment(kind: _TokenType) -> bool:
    return _is(kind, Comment) and not _is(kind, Comment.Preproc)


def _is_string(kind: _TokenType) -> bool:
    return _is(kind, String) and not _is(kind, String.Doc, String.Symbol, String.Regex)


def _is_value(kind: _TokenType, value: str, language: Language) -> bool:
    if language.name == "xml":
        return not _is(kind, Name.Tag, Name.Attribute)
    if language.name == "json":
        return _is(kind, String)
    if language.name == "properties":
        return _is(kind, String) or (value.isspace() and "\n" not in value)
    return _is(kind, Literal, Name.Constant, Name.Variable) or value.isspace()


def _whole_string(lexed: Lexed, at: int, language: Language) -> tuple[str, int]:
    """The string that starts at `lexed[at]` with its interpolations marked, and the place of the token after it."""
    parts = []
    depth = 0
    first = lexed[at][1]
    while at < len(lexed):
        _, kind, value = lexed[at]
        if _is(kind, String.Interpol) and value.endswith(("{", "(")):
            parts.append(value if depth else OPEN)
            depth += 1
        elif depth and _is(kind, String.Interpol) and value.endswith(("}", ")")):
            depth -= 1
            parts.append(value if depth else CLOSE)
        elif _is(first, String.Heredoc) and not _is(kind, String.Heredoc):
            break
        elif depth or _is_string(kind) or _is_gap(lexed, at) or _is_variable_in_string(lexed, at, language):
            parts.append(value)
        else:
            break
        at += 1
    return "".join(parts), at


def _is_gap(lexed: Lexed, at: int) -> bool:
    """Haskell goes on with a string after white space between two backslashes."""
    return lexed[at][2].isspace() and lexed[at - 1][2] == "\\"


def _is_variable_in_string(lexed: Lexed, at: int, language: Language) -> bool:
    """`$name` in Kotlin, Scala or a shell. Kotlin's lexer also calls a string that is one word a name."""
    return _is(lexed[at][1], Name) and (
        lexed[at - 1][2] == "$"
        or (language.name == "bash" and lexed[at][2].startswith("$"))
        or (language.name == "kotlin" and at + 1 < len(lexed) and _is(lexed[at + 1][1], String))
    )


def _decoded(raw: str, language: Language) -> str:
    if match := _BRACKETED.fullmatch(raw):
        return match[match.lastindex or 0]
    if match := _HEREDOC.fullmatch(raw):
        return match[1]
    if not (match := _QUOTED.fullmatch(raw)):
        return raw
    prefix, _, quote, body = match.groups()
    if "$" in prefix and language.name == "csharp":
        body = _BRACES.sub(lambda part: part[1] or f"{OPEN}{part[2]}{CLOSE}", body)
    if language.name == "haskell":  # a string goes on after a gap between two backslashes
        body = re.sub(r"\\(\s+)\\", r"\1", body)
    if "@" in prefix or language.name == "vb.net":
        return body.replace('""', '"')
    if quote == '"""' and language.name in ("kotlin", "scala", "groovy"):
        return _MARGIN.sub("", body)
    is_raw = "r" in prefix.lower() or (language.name, quote) in (("go", "`"), ("csharp", '"""'))
    return body if is_raw else _unescaped(body)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPES.get(match[1], match[1]), text)
