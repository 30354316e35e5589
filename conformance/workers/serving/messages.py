"""What the runner and a worker say to each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from conformance.spec.argument import Argument
from conformance.spec.call import Arguments, Fault, Observation, Setup
from conformance.spec.op import Op
from conformance.spec.target import Target
from conformance.workers.loading.pickled import Pickled


@dataclass(frozen=True)
class Open:
    """Open a target. The answer is its `Device`."""

    target: Target
    rank: int = 0
    ranks: int = 1
    meeting_place: Path | None = None


@dataclass(frozen=True)
class TryContract:
    """The answer lists the promises that the open backend breaks."""


class Signature(Protocol):
    """What a call needs to know of an op."""

    @property
    def arguments(self) -> Sequence[Argument]: ...
    @property
    def returns(self) -> Sequence[Argument]: ...
    @property
    def has_open_signature(self) -> bool: ...


@dataclass(frozen=True)
class LoadKernel:
    key: str
    op: str
    source: str | Pickled  # a pickled op stands for its reference
    arguments: Sequence[Argument]
    returns: Sequence[Argument]
    has_open_signature: bool  # then whatever comes back is taken, and named by its place, such as `return[0]`
    mode: str
    compile_options: Pickled
    uses_collectives: bool
    has_guards: bool = True  # otherwise each tensor's allocation is exact, for a sanitizer to watch
    compiler_flags: Sequence[str] = ()  # for a device's sources


@dataclass(frozen=True)
class LoadOp:
    """Load an op's own code: its reference and its helpers."""

    key: str
    source: Pickled


@dataclass(frozen=True)
class Mirror:
    """Find the code that a load with this key will use, and change its state. The answer is that state's marks."""

    key: str
    source: str | Pickled
    modules: frozenset[str]  # those that the runner has imported
    values: Pickled | None = None  # by variable
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PlannedCall:
    arguments: Arguments
    new_buffers: bool
    is_giant: bool = False  # it repeats the rows of the call before it
    is_traced: bool = False
    is_on_a_side_stream: bool = False
    may_be_too_slow: bool = False  # for an interpreter, which then leaves the case out


@dataclass(frozen=True)
class CallKernel:
    """Each call is answered by an `Observed`. If any is traced, the last answer is their `Reach`."""

    key: str
    calls: Sequence[PlannedCall]
    setup: Setup
    variables: Mapping[str, str | None] = field(default_factory=dict)  # set in the runner since the worker started
    is_timed: bool = False  # then there are two calls for each set of inputs, and they stand for many


@dataclass(frozen=True)
class Evaluate:
    """The answer is `function(op, argument)`, for the op that was loaded under `key`."""

    key: str
    function: Callable[[Op, Any], Any]
    argument: Any
    kernel: str | None = None  # the key of a loaded kernel, which then serves as the op's reference
    variables: Mapping[str, str | None] = field(default_factory=dict)


Load = LoadKernel | LoadOp
Request = Open | TryContract | Mirror | Load | CallKernel | Evaluate


@dataclass(frozen=True)
class Clock:
    is_running: bool


@dataclass(frozen=True)
class Observed:
    observation: Observation
    keeps_clock: bool = False  # the next call starts at once, and this saves a `Clock` for it


@dataclass(frozen=True)
class Loaded:
    """The answer to `LoadKernel`."""

    identity: str | None  # equal for one function, by whatever name or file it was reached
    mutated: Sequence[str]  # the arguments that its own signature says that it changes
    is_emulated: bool = False


@dataclass(frozen=True)
class Done:
    answer: Any = None


@dataclass(frozen=True)
class Skipped:
    """The request cannot run here."""

    reason: str
    is_withdrawn: bool = False  # by the kernel or a lost device, and not by a backend that lacks a layout


@dataclass(frozen=True)
class Refused:
    """The request, or the code that it loads, is at fault."""

    reason: str
    cannot_be_sent: bool = False  # it may still work in the runner's own process


@dataclass(frozen=True)
class Raised:
    error_type: str
    error_text: str  # its first line
    traceback: str
    is_on_purpose: bool
    leaves_worker_unharmed: bool


@dataclass(frozen=True)
class Halted:
    """The emulator stopped the kernel. The worker is unharmed."""

    fault: Fault


@dataclass(frozen=True)
class Died:
    """The runner's own word for a worker that has gone."""


@dataclass(frozen=True)
class Silent:
    """The runner's own word for a worker that is past its time."""

    seconds: float


#: The last reply to a request.
End = Done | Skipped | Refused | Raised | Halted | Died | Silent
Reply = Clock | Observed | End


def starts_the_clock(reply: Reply) -> bool:
    return reply.is_running if isinstance(reply, Clock) else isinstance(reply, Observed) and reply.keeps_clock
