"""Calls to a kernel, and what came of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

from conformance.model.dtypes import Array

#: Host arrays and scalars by name. Tensors that differ by rank have a leading rank axis.
Arguments: TypeAlias = Mapping[str, Any]


class Purpose(str, Enum):
    FIRST = "first call"
    SAME_BUFFERS = "new data in the same buffers"
    NEW_BUFFERS = "new data in new buffers"
    OTHER_POISON = "other starting values in the outputs"
    REPEAT = "a repeat of an earlier call"


@dataclass(frozen=True)
class Call:
    """One call of a sequence. `data` numbers its set of inputs, and `poison` what its out tensors start with."""

    data: int
    purpose: Purpose
    poison: int | None = None  # None keeps them as the inputs have them

    @property
    def new_buffers(self) -> bool:
        return self.purpose in (Purpose.FIRST, Purpose.NEW_BUFFERS)


@dataclass(frozen=True)
class Setup:
    """What stays the same through a sequence of calls."""

    layouts: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str | None] = field(default_factory=dict)
    omit_defaults: bool = False


@dataclass(frozen=True)
class Observation:
    """Everything that one call changed, on one rank."""

    outputs: dict[str, Array]
    overwritten: dict[str, Array]  # read-only inputs that changed
    overruns: dict[str, str]  # by tensor, where its guard zones changed
    problems: dict[str, str]  # by returned output, why it cannot be compared
    aliases: frozenset[str] = frozenset()  # returned tensors that are arguments of the call
    escaped: bool = False  # a write reached the far end of a guard zone, so other memory may be damaged


@dataclass(frozen=True)
class Breakdown:
    """A call that did not finish."""

    check: str  # exception, crash or timeout
    message: str
    rank: int = 0
