"""Reads a CQL script that may be a template, with placeholders and the tags of a template engine."""

import re

from migrate.assess.audit.placeholders import HOLE, filled
from migrate.cql.schema import Located, ScriptProblem
from migrate.cql.script import read_script
from migrate.keyspaces.rules.application import UncheckedString

_TAG = "\x01"  # where a tag such as `{% if x %}` stood
_PART = re.compile(
    r"""(?P<kept>\$\$.*?\$\$)
    | (?P<tag> \{%(?:(?!\{%).)*?%\} | \{\#(?:(?!\{\#).)*?\#\} | <%(?!=|-\s*[\w.]+\s*%>)(?:(?!<%).)*?%> | </?\#[^<>]*>
        | \{\{[-~]?\s*(?:[\#/^!]|(?:if|else|end|range|with|define)\b|\$\w+\s*:?=)[^{}]*\}\} )
    | (?P<comment> (?:--|//|\#(?!\{))[^\n]* | /\*.*?(?:\*/|\Z) )
    | (?P<hole> \{\{[-~]?\s*[.$]?[A-Za-z_][^{}:]*\}\} | [$\#%]\{[^{}]*\} | \$\([^()]*\) | \$[A-Za-z_]\w*
        | <%(?:(?!<%).)*?%>
        | <<\w+(?::[^<>]*)?>> | @\w+@ | %\w+% | %(?:\(\w+\))?[sdv] | __[A-Z][A-Z_]*__
        | (?<![\w>])<[\w-]+>(?=[.;]|\s+WITH) | (?<![\w'"]):\w+(?=\.)
        | \{\w*\}(?=[.]) | (?i:(?<=keyspace\s)|(?<=exists\s)|(?<=use\s))\{\w*\} )
    | '(?P<quoted>[^']*)' | "[^"\n{$<%]*"
    """,
    re.VERBOSE | re.DOTALL,
)
_INSIDE_QUOTES = re.compile(r"\{\{[^{}]*\}\}|[$#%]\{[^{}]*\}|\$[A-Za-z_]\w*|<%[^%]*%>")
_STATEMENT = re.compile(r"(?:'[^']*'|\$\$.*?\$\$|[^;])++;?|;", re.DOTALL)


def read_template(text: str, file: str) -> list[Located]:
    """Return the script's statements and problems. A script that parses as it is has no placeholders.

    Both sides of a template's `if` are read. A statement that then does not parse is unchecked, and not at fault.
    """
    items: list[Located] = list(read_script(text, file))
    if not any(isinstance(item, ScriptProblem) for item in items):
        return items
    marked = _PART.sub(_marked, text)
    if HOLE not in marked and _TAG not in marked:
        return items
    parts, line, templated = [], 1, set[int]()
    for statement in _STATEMENT.findall(marked):
        last = line + statement.count("\n")
        if HOLE in statement or _TAG in statement:
            first = last - statement.lstrip().count("\n")
            templated.update(range(first, last + 1))
            statement = filled(statement.replace(_TAG, " "))[0]
            statement += "\n" * (last - line - statement.count("\n"))
        parts.append(statement)
        line = last
    return [
        UncheckedString(file=file, line=item.line)
        if isinstance(item, ScriptProblem) and item.line in templated
        else item
        for item in read_script("".join(parts), file)
    ]


def _marked(match: re.Match[str]) -> str:
    """Replace a placeholder with HOLE and remove a comment, keeping the line feeds. A tag leaves a mark."""
    if match["quoted"] is not None:
        return _INSIDE_QUOTES.sub(HOLE, match[0])
    # `read_script` reads these comments, and reports one that is not closed.
    if match["comment"] and re.match(r"(?is)--\s*changeset|/\*(?:\s*Warning|(?!.*\*/))", match[0]):
        return match[0]
    mark = {"hole": HOLE, "tag": _TAG, "comment": " "}.get(match.lastgroup or "")
    return mark + "\n" * match[0].count("\n") if mark else match[0]
