"""Calls to a kernel, and what came of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

from conformance.spec.dtypes import Array
from conformance.spec.kind import Kind
from conformance.spec.result import BOUNDS, CRASH, EXCEPTION, RACES, TIMEOUT

#: Host arrays and scalars by name. Tensors that differ by rank have a leading rank axis.
Arguments: TypeAlias = Mapping[str, Any]
#: What a call gave, by output. For an op with ranks, each array has a leading rank axis.
Outputs: TypeAlias = Mapping[str, Array]
#: The code that some calls ran. For a Python file, the jumps from line to line. For a library, the offsets of blocks.
Reach: TypeAlias = Mapping[str, frozenset[tuple[int, int]]]

#: In `Observation.shares`: this call changed what an earlier one returned.
EARLIER_RESULT = "(an earlier result)"
_CHECKS = {
    Kind.RAISED: EXCEPTION,
    Kind.HUNG: TIMEOUT,
    **dict.fromkeys((Kind.OUTSIDE, Kind.MISALIGNED, Kind.UNWRITTEN), BOUNDS),
    **dict.fromkeys((Kind.RACE, Kind.UNFENCED, Kind.BARRIER), RACES),
}


def joined(reaches: Sequence[Reach]) -> Reach:
    units = {unit for reach in reaches for unit in reach}
    return {unit: frozenset().union(*(reach.get(unit, ()) for reach in reaches)) for unit in units}


class Purpose(str, Enum):
    FIRST = "first call"
    SAME_BUFFERS = "new data in the same buffers"
    NEW_BUFFERS = "new data in new buffers"
    OTHER_POISON = "other starting values in the outputs"
    REPEAT = "a repeat of an earlier call"
    OTHER_SEED = "the same tensors and another seed"
    GIANT = "the same rows, repeated"


class Fill(Enum):
    """What the out tensors hold before a call. Bundles store these values."""

    AS_GIVEN = None
    ZEROS = -1
    POISON = 0
    OTHER_POISON = 1


@dataclass(frozen=True)
class Call:
    """One call of a sequence."""

    input_set: int  # its number among the trial's
    purpose: Purpose
    fill: Fill = Fill.AS_GIVEN

    @property
    def new_buffers(self) -> bool:
        return self.purpose in (Purpose.FIRST, Purpose.NEW_BUFFERS)


@dataclass(frozen=True)
class Tiling:
    """How a giant call is made from a small one: by repeating its rows along one size."""

    size: str
    rows: int  # of the small call
    repeats: int
    axes: Mapping[str, int]  # by tensor that has the size, its place in the shape
    scalars: Mapping[str, int]  # the giant values of the scalars that follow from the size
    # Where the rows are the blocks of a pool: by tensor that indexes it, the number of its ids in one block.
    ids_per_row: Mapping[str, int] = field(default_factory=dict)

    def moved_ids(self, arguments: Arguments) -> dict[str, Array]:
        """Return the indices of a pool, which now point into its last repeat. Padding stays as it is."""
        offsets = {name: count * self.rows * (self.repeats - 1) for name, count in self.ids_per_row.items()}
        return {name: (ids := arguments[name]) + (ids >= 0).astype(ids.dtype) * each for name, each in offsets.items()}


@dataclass(frozen=True)
class Setup:
    """What stays the same through a sequence of calls."""

    layouts: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str | None] = field(default_factory=dict)
    omit_defaults: bool = False
    has_nonfinite: bool = False  # infinity or NaN was put into the inputs, or may follow from them
    tiling: Tiling | None = None
    # As a call was given or captured.
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    starts: Mapping[str, int] = field(default_factory=dict)  # in elements, after an aligned address
    on_host: Sequence[str] = ()  # arguments that stay there, and results that may be there
    # What shares memory in the reference's call. It is only for a bundle, whose replay has no reference to ask.
    may_share: Sequence[tuple[str, str]] | None = None


@dataclass(frozen=True)
class Extent:
    """Where an argument lies in memory, inside its buffer with the guard zones. Sizes are in bytes."""

    name: str
    address: int
    size: int
    item_size: int
    buffer_address: int
    buffer_size: int
    is_on_host: bool


@dataclass(frozen=True)
class Fault:
    """What the emulator found in a device's code."""

    kind: Kind
    name: str | None  # of the argument or the variable
    message: str
    option: str = ""  # the name under which `--skip-check` leaves out this kind alone

    @property
    def check(self) -> str:
        return _CHECKS[self.kind]


class Stopped(Exception):
    """The emulator has ended a call, as the kernel could not go on after this fault."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(frozen=True)
class Observation:
    """Everything that one call changed, on one rank."""

    outputs: dict[str, Array]
    overwritten: dict[str, Array] = field(default_factory=dict)  # read-only inputs that changed
    overruns: dict[str, str] = field(default_factory=dict)  # by tensor, where its guard zones changed
    problems: dict[str, str] = field(default_factory=dict)  # by output, why it cannot be compared
    aliases: dict[str, str] = field(default_factory=dict)  # by returned tensor, the argument that it is
    # A returned tensor, and an argument, another result or `EARLIER_RESULT` that has the same memory.
    shares: frozenset[tuple[str, str]] = frozenset()
    numbers: frozenset[str] = frozenset()  # results that were Python's own numbers, and so have no dtype
    texts: frozenset[str] = frozenset()  # results that were strings, and are here as their bytes
    inner: dict[str, Array] = field(default_factory=dict)  # by label, values between the stages of a graph
    skips: dict[str, str] = field(default_factory=dict)  # by output, why this target cannot give it
    blind: dict[str, str] = field(default_factory=dict)  # by check, why it could see nothing of this call
    guarded: frozenset[str] = frozenset()  # returned tensors that had guard zones
    notes: dict[str, str] = field(default_factory=dict)  # by tensor, what to add to the message if it fails
    reduced_precision: tuple[str, ...] = ()  # the switches that were on, such as TF32
    seconds: tuple[float, ...] = ()  # on the first of a timed round: what each of its calls took
    was_interpreted: bool = False  # by Triton's interpreter
    faults: Sequence[Fault] | None = None  # None unless the call launched a kernel in the emulator
    escaped: bool = False  # a write reached the far end of a guard zone, so other memory may be damaged


@dataclass(frozen=True)
class Breakdown:
    """A call that did not finish."""

    kind: Kind
    message: str
    rank: int = 0
    error_type: str | None = None  # the name of the exception's class, or of the signal
    error_text: str = ""  # the first line of what the exception says
    is_on_purpose: bool = False
    name: str | None = None  # of the argument at which the emulator stopped it

    @property
    def check(self) -> str:
        return _CHECKS.get(self.kind, CRASH)


@dataclass(frozen=True)
class Outcome:
    """What came of a sequence of calls."""

    observations: dict[int, list[Observation]]  # by rank, for the calls that finished
    breakdown: Breakdown | None = None
    reach: Reach | None = None  # if it was asked for, and all calls finished

    @property
    def finished_calls(self) -> int:
        return min(map(len, self.observations.values()))
