"""The errors that cross floors."""

import difflib
import traceback
from collections.abc import Iterable


class UsageError(Exception):
    """The request cannot be carried out. Fronts show the message and no traceback."""


class DefinitionError(UsageError):
    """An op's declaration, generator or reference is at fault."""


class Unavailable(Exception):
    """A target, an implementation or a layout cannot run here. The message becomes the reason for a skip."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """An error for a mistyped name, with the nearest valid one."""
    options = {option.lower(): option for option in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), options, n=1, cutoff=0.5)
    if nearest:
        return UsageError(f"unknown {kind} {name!r}; did you mean {options[nearest[0]]!r}?")
    return UsageError(f"unknown {kind} {name!r}; choose from {', '.join(options.values()) or '(none)'}")


def locate_exception(error: BaseException, file: object) -> str:
    """Such as ` (op.py:12)`, for the last line of `file` that the error passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    return f" ({file}:{lines[-1]})" if lines else ""


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip()
