"""Small pieces of Python source."""

from collections.abc import Iterable, Sequence

_LONGEST_LINE = 120
_INDENT = "    "


def indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line if line else "" for line in lines]


def call_lines(head: str, arguments: Sequence[str], tail: str = "") -> list[str]:
    """One line if that fits in a function's body, and otherwise a line for each argument."""
    line = f"{head}({', '.join(arguments)}){tail}"
    if len(_INDENT + line) <= _LONGEST_LINE:
        return [line]
    return [f"{head}(", *indented(f"{each}," for each in arguments), f"){tail}"]
