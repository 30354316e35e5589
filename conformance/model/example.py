"""The calls that an inferred op is known by."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from conformance.model.call import Arguments, Outputs, Setup
from conformance.model.target import Target


@dataclass(frozen=True)
class Captured:
    """What a running program showed of one call."""

    read_outputs: Callable[[], Outputs]
    origin: str  # its layer, its test or its line
    was_on_host: bool
    left_open: Sequence[str] = ()  # outputs that the op is known not to define


@dataclass(frozen=True)
class Example:
    """A model's calls do not all fit in memory, so the arguments are read when they are needed."""

    read: Callable[[], Arguments]
    elements: int
    setup: Setup = field(default_factory=Setup)
    captured: Captured | None = None

    @classmethod
    def of(cls, arguments: Arguments) -> "Example":
        elements = sum(value.size for value in arguments.values() if isinstance(value, np.ndarray))
        return cls(partial(dict, arguments), elements)


@dataclass(frozen=True)
class Capture:
    """Where a captured op comes from."""

    folder: Path
    cpu: Target  # of its framework
    takes_floats: bool
    left_out: Mapping[str, Sequence[str]]  # by reason, the ops of the folder that have calls which are not replayed
