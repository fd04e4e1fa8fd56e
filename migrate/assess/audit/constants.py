"""Collects the string constants of a project, since a statement is often made of those that other files define."""

import re
from collections import defaultdict
from pathlib import Path

# A name in capitals may hold a piece of a statement, or another such name. Any other may hold only a table's name.
_DEFINITION = re.compile(
    r"""\b(?P<name>[A-Z]\w++) (?::\ ?&?\w++|\ string)? \ ?=\s*
    (?: (?P<quote>["'])(?P<text>(?:(?!(?P=quote))[^\\\n]){1,300})(?P=quote) | (?:\w+\.)?(?P<alias>[A-Z][A-Z0-9_]++) )
    \ ?(?:[;,)]|\n(?!\s*[+."']))""",
    re.VERBOSE,
)
_TABLE_NAME = re.compile(r"[\w.]+")
_MOST_ALIASES = 4


class SharedConstants:
    def __init__(self) -> None:
        self._texts: dict[str, set[str]] = defaultdict(set)
        self._aliases: dict[str, set[str]] = defaultdict(set)

    def learn(self, path: Path, code: str) -> None:
        for match in _DEFINITION.finditer(code):
            name, text = match["name"], match["text"]
            for key in (name, f"{path.stem}.{name}"):
                if match["alias"] and match["alias"] != name:
                    self._aliases[key].add(match["alias"])
                elif text and (name.isupper() or _TABLE_NAME.fullmatch(text)):
                    self._texts[key].add(text)

    def values(self) -> dict[str, str]:
        """Return the constants on which all files agree, by `NAME` and by `File.NAME`."""
        values = {name: min(texts) for name, texts in self._texts.items() if len(texts) == 1}
        values = {name: text for name, text in values.items() if name not in self._aliases}
        for _ in range(_MOST_ALIASES):
            for name, others in self._aliases.items():
                texts = {*self._texts.get(name, ()), *(values.get(other, "") for other in others)}
                if len(texts) == 1 and "" not in texts:
                    values[name] = min(texts)
        return values
