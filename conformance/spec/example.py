"""The calls that an inferred op is known by."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from conformance.spec.call import Arguments, Outputs, Setup
from conformance.spec.target import Target


@dataclass(frozen=True)
class Captured:
    """What a running program showed of one call."""

    read_outputs: Callable[[], Outputs]
    origin: str  # its layer, its test or its line
    was_on_host: bool
    left_open: Sequence[str] = ()  # outputs that the op is known not to define
    mutated: Sequence[str] = ()
    position: int = 0  # among the calls of all ops
    number: str | None = None  # such as `call 51 of 400`
    is_routine: bool = False  # it is one of many steps of a loop, and one plain call of it will do


@dataclass(frozen=True)
class Example:
    """One given or captured call. Its arguments are read on demand, as a model's calls do not all fit in memory."""

    read: Callable[[], Arguments]
    elements: int
    setup: Setup = field(default_factory=Setup)
    captured: Captured | None = None
    tracked: Sequence[str] = ()  # the tensors that required a gradient

    @property
    def behaviour(self) -> tuple[str, ...]:
        """The tensors that it changed in a program."""
        return tuple(self.captured.mutated) if self.captured else ()

    @classmethod
    def of(cls, arguments: Arguments, setup: Setup, tracked: Sequence[str]) -> "Example":
        elements = sum(value.size for value in arguments.values() if isinstance(value, np.ndarray))
        return cls(partial(dict, arguments), elements, setup, tracked=tracked)


def spread_of(examples: Mapping[str, Example], most: int, most_elements: float) -> dict[str, Example]:
    """Return some examples, in their order. Those that do rare things are chosen first, then others from all over."""
    behaviours: dict[tuple[str, ...], list[str]] = {}
    for name, each in examples.items():
        behaviours.setdefault(each.behaviour, []).append(name)
    # With its bits reversed, a count jumps about: 0, 1/2, 1/4, 3/4 and so on.
    orders = (sorted(enumerate(names), key=lambda each: f"{each[0]:032b}"[::-1]) for names in behaviours.values())
    chosen, elements = set[str](), 0
    for _, name in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*orders))):
        if len(chosen) < most and elements + examples[name].elements <= most_elements:
            chosen.add(name)
            elements += examples[name].elements
    return {name: each for name, each in examples.items() if name in chosen}


@dataclass(frozen=True)
class CaptureGaps:
    """What a capture folder lacks."""

    left_out: Mapping[str, Sequence[str]]  # by reason, the ops with calls that gave nothing to test
    losses: Mapping[str, Sequence[str]]  # by reason, the ops with calls that a replay would have had to test
    idle_watches: Sequence[str]  # each `--watch` that has no call there


@dataclass(frozen=True)
class Capture:
    """Where a captured op comes from."""

    folder: Path
    name: str  # of the op in the folder
    cpu: Target  # of its framework
    takes_floats: bool
    is_built_in: bool  # into a framework, and so no user's op
    only_on: Target | None  # the device, for a user's op that never ran on the CPU and may have no code for it
    gaps: CaptureGaps
