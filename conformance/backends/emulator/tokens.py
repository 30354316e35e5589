"""The user's part of a preprocessed C++ file, as tokens that can be edited without moving a line."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

_LINE_MARKER = re.compile(r'^(# \d+ "(.*)".*\n)', re.MULTILINE)
_TOKEN = re.compile(
    r"""((?:^\#.*|\s)*)(
        (?:u8|[uUL])?R"(?P<mark>[^(\s]*)\((?s:.*?)\)(?P=mark)"
        | (?:u8|[uUL])?(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')
        | \d[\w.']* | [\w$]+ | :: | -> | \S | \Z
    )""",
    re.MULTILINE | re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass
class Token:
    before: str  # spaces, directives, and the text of libraries' headers
    text: str  # as it was read
    new: str


class Tokens:
    def __init__(self, preprocessed: str, is_users: Callable[[str], bool]) -> None:
        self._tokens: list[Token] = []
        _, *parts = _LINE_MARKER.split(preprocessed)
        passed: list[str] = []
        for marker, file, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            passed.append(marker)
            for space, word, _ in _TOKEN.findall(text) if is_users(file) else [(text, "", "")]:
                passed.append(space)
                if word:
                    self._tokens.append(Token("".join(passed), word, word))
                    passed = []
        self._end = "".join(passed)

    def __str__(self) -> str:
        return "".join(each.before + each.new for each in self._tokens) + self._end

    def __len__(self) -> int:
        return len(self._tokens)

    def __getitem__(self, at: int) -> str:
        """Return the token as it was read. Outside the file, there is an endless `;`."""
        return self._tokens[at].text if 0 <= at < len(self._tokens) else ";"

    def places_of(self, *words: str) -> list[int]:
        return [at for at, each in enumerate(self._tokens) if each.text in words]

    def has(self, at: int, *words: str) -> bool:
        return all(self[at + offset] == word for offset, word in enumerate(words))

    def edited(self, places: Sequence[int]) -> str:
        return " ".join(self._tokens[at].new for at in places)

    def replace(self, at: int, text: str) -> None:
        self._tokens[at].new = text

    def remove(self, places: Sequence[int]) -> None:
        for at in places:
            self.replace(at, "")

    def prepend(self, at: int, text: str) -> None:
        self._tokens[at].new = text + self._tokens[at].new

    def append(self, at: int, text: str) -> None:
        self._tokens[at].new += text

    def cut(self, places: Sequence[int]) -> str:
        """Take the tokens out, and return them as one line."""
        spaced = (" " * bool(self._tokens[at].before) + self._tokens[at].new for at in places)
        text = "".join(spaced)
        self.remove(places)
        return text

    def closer(self, at: int) -> int:
        """Return the place of the bracket that closes the one here. Any other token closes itself."""
        if self[at] not in _CLOSERS:
            return at
        depth = 0
        for place in range(at, len(self)):
            depth += (self[place] == self[at]) - (self[place] == _CLOSERS[self[at]])
            if not depth:
                return place
        return len(self) - 1

    def outermost(self, start: int, end: int | None = None) -> Iterator[int]:
        """Yield the places from `start`, without what lies in brackets."""
        while start < (len(self) if end is None else end):
            yield start
            start = self.closer(start) + 1

    def next_of(self, start: int, *words: str) -> int:
        return next((at for at in self.outermost(start) if self[at] in words), len(self))

    def split(self, start: int, end: int, separator: str) -> list[range]:
        cuts = [start - 1, *(at for at in self.outermost(start, end) if self[at] == separator), end]
        return [range(before + 1, after) for before, after in itertools.pairwise(cuts)]
