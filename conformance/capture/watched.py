"""A callable whose calls are captured."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

from conformance.files.capture import Home


class CannotCapture(Exception):
    """A call cannot be kept. The message is the reason, and names no value, so that calls can be counted by it."""


def reason_to_leave_out(name: str, patterns_by_reason: Mapping[str, str]) -> str | None:
    return next((reason for reason, pattern in patterns_by_reason.items() if re.fullmatch(pattern, name)), None)


@dataclass(eq=False)
class Watched:
    name: str
    source: str  # `package.module:name`
    framework: str | None = None  # None is whichever its tensors belong to
    signature: Signature | None = None
    why_left_out: str | None = None  # for all of its calls
    may_give_a_view: bool = False  # and such a call computes nothing
    left_open: Sequence[str] = ()  # outputs that it does not define
    find_homes: Callable[[], Sequence[Home]] = tuple
    is_layer: bool = False  # then it is a `forward` method, and its first argument is the layer
    step_aside: Callable[[], AbstractContextManager[None]] | None = None  # for a time, its calls go straight to it

    def named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments that went by position, and those that went by keyword."""
        parameters = self.signature.parameters.items() if self.signature else ()
        names = [name for name, each in parameters if each.kind < Parameter.VAR_POSITIONAL]
        names += [f"arg{place}" for place in range(len(names), len(args))]
        return dict(zip(names, args, strict=False)), dict(kwargs)
