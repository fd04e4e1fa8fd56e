"""Tells a file's language from its name or its first line. Any language that Pygments knows can be searched for CQL."""

import re
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from pathlib import Path

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.util import ClassNotFound

from migrate.cql.script import SUFFIXES


@dataclass(frozen=True)
class Language:
    name: str  # as Pygments knows it
    plus: tuple[str, ...] = ("+",)  # the operators that join two strings
    is_markup: bool = False  # it has values, and no expressions
    long_string: str = ""  # a pattern for strings that its lexer does not know, whose text is the group `body`

    @property
    def lexer(self) -> Lexer:
        return _lexer(self.name)

    @property
    def calls_without_brackets(self) -> bool:
        return self.name in ("haskell", "ocaml", "fsharp")

    @property
    def is_configuration(self) -> bool:
        return self.is_markup or self.name in ("hocon", "toml")


_HEREDOC = (
    r"""<<[-~]?["']?(?P<mark>[A-Z_a-z]\w*)["']?[^\n]{0,200}(?P<body>\n(?:(?!<<[-~"'A-Z]).)*?)\n[ \t]*(?P=mark)\b"""
)
# Languages that join strings in their own way, and those that must win where several claim a suffix.
_SUFFIXES = {
    Language("bash"): ".sh .bash .ksh .zsh",
    Language("common-lisp"): ".cl .lisp",
    Language("cpp"): ".c .cc .cpp .cxx .h .hh .hpp .hxx .ipp",
    Language("d", ("~",)): ".d",
    Language("elixir", ("<>",), long_string=r'(?:~[a-zA-Z]+)?"""(?P<body>.*?)"""'): ".ex .exs",
    Language("erlang", ("++",)): ".erl .hrl",
    Language("fsharp"): ".fs .fsx",
    Language("haskell", ("<>", "++"), long_string=r"\[[a-z]\w*\|(?P<body>(?:(?!\[\w+\|).)*?)\|\]"): ".hs",
    Language("hocon"): ".conf",
    Language("javascript"): ".js .jsx .cjs .mjs",
    Language("json", is_markup=True): ".json",
    Language("julia", ("*",)): ".jl",
    Language("kotlin"): ".kt .kts",
    Language("lua", ("..",)): ".lua",
    Language("nim", ("&",)): ".nim",
    Language("objective-c"): ".m .mm",
    Language("ocaml", ("^",), long_string=r"\{(?P<mark>[a-z_]*)\|(?P<body>[^|]*)\|(?P=mark)\}"): ".ml",
    Language("perl", (".",), long_string=_HEREDOC): ".pl .pm .t",
    Language("php", (".",)): ".php .inc",
    Language("properties", is_markup=True): ".properties .ini .cfg .env",
    Language("python"): ".py",
    Language("scala"): ".scala .sc .sbt",
    Language("terraform", long_string=_HEREDOC): ".tf .hcl",
    Language("typescript"): ".ts .tsx .cts .mts",
    Language("vb.net", ("&", "+")): ".vb .bas",
    Language("xml", is_markup=True): ".xml .config",
    Language("yaml", is_markup=True): ".yaml .yml",
    Language("zig", ("++",)): ".zig",
}
_BY_SUFFIX = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_BY_NAME = {language.name: language for language in _SUFFIXES}
_BY_NAME |= {"ini": _BY_NAME["properties"], "node": _BY_NAME["javascript"], "sh": _BY_NAME["bash"]}
_BY_NAME |= dict.fromkeys(("make", "docker"), _BY_NAME["bash"])  # their lexers do not look inside a command
_TEMPLATES = frozenset(
    ".tmpl .tpl .template .gotmpl .tftpl .j2 .jinja .jinja2 .erb .eex .ejs .mustache .hbs .ftl .vm .in .dist".split()  # noqa: SIM905
)
_DOCUMENTS = frozenset(
    """.md .markdown .mdx .rst .adoc .tex .po .html .htm .css .scss .sass .less .svg .csv .tsv .log .diff .patch .lock
    .sum .map""".split()  # noqa: SIM905
)
_INTERPRETER = re.compile(r"#!\s*(?:\S*/)?(?:env\s+(?:-S\s+)?)?([a-z]+)")


def language_of(path: Path) -> Language | None:
    """Return the language of a program or a configuration, or of a template for one."""
    path = _rendered(path)
    if is_script(path) or is_document(path) or path.suffix.lower() == ".txt":
        return None
    return _BY_SUFFIX.get(path.suffix.lower()) or _known_to_pygments(path.name)


def language_of_text(text: str) -> Language | None:
    """Return the language that a first line such as `#!/usr/bin/env python3` names."""
    try:
        return _named(line[1]) if (line := _INTERPRETER.match(text)) and _named(line[1]).lexer else None
    except ClassNotFound:
        return None


def is_script(path: Path) -> bool:
    """Whether a file is named as a script of CQL or SQL, or as a template for one."""
    return _rendered(path).suffix.lower() in SUFFIXES


def is_cql(path: Path) -> bool:
    return _rendered(path).suffix.lower() in (".cql", ".cqlsh")


def is_document(path: Path) -> bool:
    return _rendered(path).suffix.lower() in _DOCUMENTS


def _rendered(path: Path) -> Path:
    """Return the name of the file that a template makes."""
    return Path(path.stem) if path.suffix.lower() in _TEMPLATES else path


def _named(name: str) -> Language:
    return _BY_NAME.get(name) or Language(name)


def _known_to_pygments(file_name: str) -> Language | None:
    by_suffix, others = _pygments_patterns()
    name = by_suffix.get(Path(file_name).suffix) or by_suffix.get(Path(file_name).suffix.lower())
    name = name or next((name for pattern, name in others if pattern.match(file_name)), None)
    return _named(name) if name else None


@cache
def _pygments_patterns() -> tuple[dict[str, str], list[tuple[re.Pattern[str], str]]]:
    """Index the lexers' file patterns, since Pygments' own search tries every one for each file."""
    by_suffix: dict[str, str] = {}
    others = []
    for _, aliases, patterns, _ in get_all_lexers(plugins=False):
        for pattern in patterns if aliases else ():
            if re.fullmatch(r"\*\.\w+", pattern):
                by_suffix.setdefault(pattern[1:], aliases[0])
            else:
                others.append((re.compile(translate(pattern)), aliases[0]))
    return by_suffix, others


@cache
def _lexer(name: str) -> Lexer:
    # Pygments has no lexer for HOCON, the Java driver's format, but its strings and `#` comments are Python's.
    return get_lexer_by_name("python" if name == "hocon" else name)
