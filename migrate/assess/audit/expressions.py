"""Reconstructs the strings that a program builds with `+`, adjacent literals, `append`, `+=`, constants and
formatting."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from migrate.assess.audit.languages import Language
from migrate.assess.audit.placeholders import HOLE, substituted
from migrate.assess.audit.tokens import CodeToken, CodeTokenKind
from migrate.cql.syntax.lexer import CqlText

# Without a limit, constants that are built from other constants could double in size without end.
_MAX_CONSTANT_CHARACTERS = 10_000
_MOST_TOKENS_AHEAD = 1_000  # how far after a statement its later additions are looked for
_MOST_ADDITIONS = 12
_APPEND = re.compile(r"(?i)append(line)?|concat|push_str|WriteString")
_PREPARE = re.compile(r"(?i)(?:cass_session_)?prepare(?:_?(?:async|statement|query|n))?")
_JOIN = re.compile(r"(?i)join|joinToString|mkString|implode")
_FORMAT = re.compile(r"(?i)format(ted)?|sprintf|fmt")
_WRAPPER = re.compile(r"(?i)format|sprintf|fmt|dedent|")  # hands its string on to the call around it
_STRING_METHODS = frozenset({"trimIndent", "trimMargin", "stripMargin", "trim", "strip", "to_string", "to_owned"})
_GLUED = re.compile(rf"[\w{HOLE}]{{2}}")


class ProgramString(NamedTuple):
    """A string in a program, with HOLE for each part that is known only at run time.

    Its line feeds match the file's.
    """

    text: str
    line: int
    receiver: str = ""  # the call that it is an argument of, as in `session.execute`, or the word before it
    variable: str = ""  # the name that it is assigned to
    alternative: str = ""  # its text with the other branch of each conditional expression in it, if it has any
    additions: tuple[str, ...] = ()  # what later statements append to its variable, perhaps in a branch or a loop
    names: frozenset[str] = frozenset()  # the words in the expression, which may lead to its unknown parts
    is_prepared: bool = False


def texts(
    tokens: list[CodeToken],
    source: CqlText,
    language: Language,
    shared: Mapping[str, str],
    is_wanted: Callable[[ProgramString], bool],
) -> Iterator[ProgramString]:
    """Yield each wanted string expression in a file. `shared` holds the constants that other files define."""
    reader = _ExpressionReader(tokens, source, language)
    reader.learn_constants(shared)
    return (reader.followed(start, text) for start, text in reader.expressions() if is_wanted(text))


class _ExpressionReader:
    def __init__(self, tokens: list[CodeToken], source: CqlText, language: Language) -> None:
        self._tokens, self._source, self._plus = tokens, source, language.plus
        self._calls_without_brackets = language.calls_without_brackets
        self._constants: dict[str, str] = {}
        self._shared: Mapping[str, str] = {}
        self._closers: dict[int, int] = {}
        self._openers: list[int | None] = []  # the bracket that each token is inside
        stack: list[int] = []
        for at in range(len(tokens)):
            if self._code(at) in (")", "]", "}") and stack:
                self._closers[stack.pop()] = at
            self._openers.append(stack[-1] if stack else None)
            if self._code(at) in ("(", "[", "{"):
                stack.append(at)

    def learn_constants(self, shared: Mapping[str, str]) -> None:
        """Treat a name as a constant if the file assigns to it exactly once, and assigns a string."""
        changes = (at for at in range(len(self._tokens)) if self._code(at) in ("=", ":=", "+=", ".="))
        assignments = Counter(map(self._assigned_name, changes))
        mentioned = {word for token in self._tokens for word in re.findall(r"\w+", token.text)} - assignments.keys()
        self._constants, self._shared = {name: shared[name] for name in mentioned if name in shared}, shared
        for start, text in self.expressions():
            if self._code(start - 1) in ("=", ":=") and len(text.text) <= _MAX_CONSTANT_CHARACTERS:
                name = self._assigned_name(start - 1)
                if assignments[name] == 1:
                    self._constants[name] = text.text.replace("\n", "\r")

    def expressions(self) -> Iterator[tuple[int, ProgramString]]:
        taken: set[int] = set()
        for at, token in enumerate(self._tokens):
            extends_constant = self._constant(at) is not None and self._code(at + 1) in self._plus
            if at in taken or not (token.kind is CodeTokenKind.STRING or extends_constant):
                continue
            operands = list(self._operands(at))
            taken.update(place for start, end in operands for place in (start, end - 1))
            text = substituted(self._joined(operands), self._constants, self._arguments(at, operands[-1][1]))
            yield at, ProgramString(text, self._line(at), self._receiver(at), self._variable_built(at))

    def followed(self, start: int, text: ProgramString) -> ProgramString:
        """Add what else the program does with the string that starts at a token."""
        operands = list(self._operands(start))
        end = operands[-1][1]
        other = substituted(self._joined(operands, branch=-1), self._constants, self._arguments(start, end))
        additions, is_prepared = self._later_uses(text.variable, end) if text.variable else ([], False)
        close = self._closers.get(start - 1, end)  # of the call whose first argument it is
        if text.receiver:
            options = "".join(self._code(at) for at in range(end, min(close, end + _MOST_TOKENS_AHEAD)))
            is_prepared |= bool(_PREPARE.fullmatch(text.receiver.rpartition(".")[2])) or "prepare:true" in options
        return text._replace(
            alternative=other if other != text.text else "",
            additions=tuple(additions),
            names=frozenset(self._code(at) for at in range(start, max(end, min(close, end + _MOST_TOKENS_AHEAD)))),
            is_prepared=is_prepared,
        )

    def _later_uses(self, variable: str, start: int) -> tuple[list[str], bool]:
        """Return what is appended to a variable until it is assigned again, and whether it is then prepared."""
        additions: list[str] = []
        at = start
        while (at := at + 1) < min(len(self._tokens), start + _MOST_TOKENS_AHEAD):
            if self._code(at - 1).lstrip("$") != variable:
                continue
            if self._code(at - 2) == "(" and _PREPARE.fullmatch(self._callee(at - 2)[-1]):
                return additions, True
            if self._code(at) == "=" and self._code(at + 1).lstrip("$") == variable:
                following = self._next_operand(at + 2, "")
            elif self._code(at) in ("=", ":="):
                break
            else:
                following = None if self._code(at) in self._plus else self._next_operand(at - 1, variable)
            if following and (operands := list(self._operands(following, ""))):
                added = substituted(self._joined(operands), self._constants, ())
                additions.append(added.replace("\n", "\r"))
                at = operands[-1][1]
        return additions[:_MOST_ADDITIONS], False

    def _constant(self, at: int) -> str | None:
        """The value of the name at an index, which may follow the name of its class."""
        name = self._code(at).lstrip("$")
        qualified = f"{self._code(at - 2)}.{name}" if self._code(at - 1) in (".", "::") else ""
        return self._shared.get(qualified, self._constants.get(name))

    def _code(self, at: int) -> str:
        """Return the word or symbol at an index. It is empty for a string, or for an index outside the file."""
        inside = 0 <= at < len(self._tokens) and self._tokens[at].kind is not CodeTokenKind.STRING
        return self._tokens[at].text if inside else ""

    def _kind(self, at: int) -> CodeTokenKind | None:
        return self._tokens[at].kind if 0 <= at < len(self._tokens) else None

    def _line(self, at: int) -> int:
        return self._source.line_at(self._tokens[at].offset)

    def _assigned_name(self, equals: int) -> str:
        """Return the name before `=`, skipping a type as in `name: String =`, `name: &str =` or `name string =`."""
        at = equals - 1
        if self._code(at).lower() in ("str", "string"):
            at -= 1 + (self._code(at - 1) == "&")
            at -= self._code(at) == ":"
        return self._code(at).lstrip("$")

    def _operands(self, start: int, variable: str | None = None) -> Iterator[tuple[int, int]]:
        """Where each part of the expression starts and ends."""
        variable = self._variable_built(start) if variable is None else variable
        is_item = self._is_in_joined_list(start)
        at: int | None = start
        while at is not None and (end := self._operand_end(at)) > at:
            yield at, end
            at = end + 1 if is_item and self._code(end) == "," else self._next_operand(end, variable)

    def _is_in_joined_list(self, at: int) -> bool:
        """Whether a token is an item of a list that is joined with white space, as in `" ".join([...])`."""
        if (opener := self._openers[at]) is None or self._code(at - 1) not in ("(", "[", "{", ","):
            return False
        closer = self._closers.get(opener, opener)
        around = [*range(max(opener - 5, 0), opener + 2), *range(closer, min(closer + 5, len(self._tokens)))]
        return any(_JOIN.fullmatch(self._code(each)) for each in around) and any(
            self._kind(each) is CodeTokenKind.STRING and self._tokens[each].text.isspace() for each in around
        )

    def _variable_built(self, start: int) -> str:
        """The `q` of `q = "..."`, `q.append("...")` or `q = new StringBuilder("...")`."""
        at = start - 1
        if self._code(at) == "(":
            if self._code(at - 2) == "." and _APPEND.fullmatch(self._code(at - 1)):
                return self._code(at - 3)
            at -= 1 + (self._kind(at - 1) is CodeTokenKind.WORD)
            at -= 2 * (self._code(at) in (".", "::")) + (self._code(at) == "new")
        return self._assigned_name(at) if self._code(at) in ("=", ":=", "+=", ".=") else ""

    def _operand_end(self, at: int) -> int:
        if self._kind(at) is CodeTokenKind.STRING:
            at += 1
            while self._code(at) == "." and self._code(at + 1) in (*_STRING_METHODS, "join"):
                at = self._closers.get(at + 2, at + 1) + 1
            return at
        if self._kind(at) is CodeTokenKind.WORD:
            at += 1
            is_argument = self._kind(at) in (CodeTokenKind.WORD, CodeTokenKind.STRING)
            at += self._calls_without_brackets and is_argument and self._line(at) == self._line(at - 1)
        elif self._code(at) != "(":
            return at
        while True:
            if self._code(at) in ("(", "[") and at in self._closers:
                at = self._closers[at] + 1
            elif self._code(at) in (".", "->", "::") and self._code(at) not in self._plus:
                at += 2
            else:
                return min(at, len(self._tokens))

    def _next_operand(self, at: int, variable: str) -> int | None:
        if self._code(at) in (*self._plus, "<<"):
            return at + 1
        if self._kind(at) is CodeTokenKind.STRING and self._kind(at - 1) is CodeTokenKind.STRING:
            return at
        at += self._code(at) == ")"
        at += self._code(at) == ";"
        if variable and self._code(at).lstrip("$") == variable:
            at += 1
            if self._code(at) in ("+=", ".="):
                return at + 1
        if self._code(at) == "." and _APPEND.fullmatch(self._code(at + 1)) and self._code(at + 2) == "(":
            return at + 3
        return None

    def _value(self, start: int, end: int, branch: int | None = None) -> str:
        if self._kind(start) is CodeTokenKind.STRING:
            is_separator = end > start + 2 and self._code(start + 2) == "join"  # as in `", ".join(marks)`
            return HOLE if is_separator else self._tokens[start].text
        if end - start == 2 and self._kind(start + 1) is CodeTokenKind.STRING:  # as in `pack "text"`
            return self._tokens[start + 1].text
        if self._code(end - 1) == ")" and self._kind(end - 2) is CodeTokenKind.STRING:
            is_one_call = self._closers.get(start + 1) == end - 1
            if is_one_call and "table" in self._code(start).lower() and self._tokens[end - 2].text.isidentifier():
                return self._tokens[end - 2].text  # as in `qualifiedTable(settings, "users")`
        if branch is not None and (branches := self._branches(start, end)):
            return self._joined(branches[branch], None).replace("\n", "\r")
        is_name = end - start == 1 or (end - start == 3 and self._kind(end - 1) is CodeTokenKind.WORD)
        value = self._constant(end - 1) if is_name else None
        return HOLE if value is None else value

    def _branches(self, start: int, end: int) -> list[list[tuple[int, int]]]:
        """The operands of each result of `(c ? a : b)`, `(a if c else b)` or `(if (c) a else b)`."""
        if self._closers.get(start) != end - 1:
            return []
        inside = {self._code(at): at for at in range(end - 2, start, -1) if self._openers[at] == start}
        if "?" in inside and ":" in inside:
            firsts = [inside["?"] + 1, inside[":"] + 1]
        elif "if" in inside and "else" in inside:
            first = self._closers.get(start + 2, start) + 1 if inside["if"] == start + 1 else start + 1
            firsts = [first, inside["else"] + 1]
        else:
            return []
        branches = [list(self._operands(first, "")) for first in firsts]
        return branches if all(branches) else []

    def _joined(self, operands: list[tuple[int, int]], branch: int | None = 0) -> str:
        """Join the operands, with the first or the last result of each conditional one, or with a HOLE for None."""
        parts = [""]
        line = self._line(operands[0][0])
        for start, end in operands:
            if value := self._value(start, end, branch):
                if self._code(start - 1) == "," and parts[-1]:  # the next item of a joined list
                    parts.append(" ")
                if self._line(start) > line and not _GLUED.match(parts[-1][-1:] + value[0]):
                    parts.append("\n" * (self._line(start) - line))
                    line = self._line(start)
                parts.append(value)
                line += value.count("\n")
        return "".join(parts)

    def _arguments(self, start: int, end: int) -> list[str]:
        """What follows in `format("...", a, b)`, `"...".format(a, b)` or `"..." % (a, b)`."""
        if self._code(end) == "%":
            at = end + 1 + (self._code(end + 1) == "(")
        elif self._code(end) == "." and _FORMAT.fullmatch(self._code(end + 1)):
            at = end + 3
        elif self._code(end) == "," and self._code(start - 1) == "(" and _FORMAT.fullmatch(self._callee(start - 1)[-1]):
            at = end + 1
        else:
            return []
        values = []
        while (following := self._operand_end(at)) > at and self._code(following) not in (*self._plus, "="):
            values.append(self._value(at, following).replace("\n", "\r"))
            if self._code(following) != ",":
                break
            at = following + 1
        return values

    def _callee(self, bracket: int) -> list[str]:
        """The last two names before a bracket, or one."""
        at = bracket - 1 - (self._code(bracket - 1) == "!")
        if self._code(bracket) != "(" or self._kind(at) is not CodeTokenKind.WORD:
            return [""]
        return [self._code(at - 2), self._code(at)] if self._code(at - 1) in (".", "->", "::") else [self._code(at)]

    def _receiver(self, at: int) -> str:
        if self._code(at - 1) in ("==", "!=", "===", "!=="):
            return "equals"
        before = at - 1 - (self._code(at - 1) == "<<")
        if self._kind(before) is CodeTokenKind.WORD and self._code(before - 1) != "(":
            return self._code(before)
        bracket = self._openers[at]
        for _ in range(3):
            if bracket is None or self._code(bracket) != "(":
                break
            if not _WRAPPER.fullmatch((callee := self._callee(bracket))[-1]):
                return ".".join(callee)
            bracket = self._openers[bracket]
        return ""
