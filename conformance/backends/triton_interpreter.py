"""Bounding the work of Triton's interpreter, which runs its kernels on a CPU.

It takes about 25 microseconds for each operation of each program. Those are counted, because a clock would choose
other cases on another machine.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from conformance.spec.errors import Unsupported

_MOST_STEPS, _ELEMENTS_OF_A_STEP = 1 << 15, 1 << 13
# On tensors as small as this, a program is never cut short. So an endless loop still fails.
_FEW_ELEMENTS = 1 << 12
_TOO_SLOW = f"Triton's interpreter would take over {_MOST_STEPS:,} steps, so that case needs a device"


class _TooSlow(BaseException):
    """It is no `Exception`, so that neither the interpreter nor a launcher's handler takes it for an error."""


@dataclass
class Meter:
    """The interpreter's work in one call of a kernel."""

    most_steps: float = math.inf
    steps: int = 0
    _steps_before_launch: int = 0
    _programs: int = 0
    _programs_done: int = 0
    _may_cut_a_program: bool = False

    def launch(self, largest_tensor: int) -> None:
        self._steps_before_launch, self._programs_done = self.steps, 0
        self._may_cut_a_program = largest_tensor > _FEW_ELEMENTS

    def set_grid(self, *lengths: int) -> None:
        self._programs = math.prod(map(int, lengths))

    def start_program(self, *_: int) -> None:
        each = (self.steps - self._steps_before_launch) / max(self._programs_done, 1)
        if self._steps_before_launch + each * self._programs > self.most_steps:
            raise _TooSlow
        self._programs_done += 1

    def step(self, data: Any = None, *_: Any) -> None:
        self.steps += 1 + getattr(data, "size", 0) // _ELEMENTS_OF_A_STEP
        if self._may_cut_a_program and self.steps > self.most_steps:
            raise _TooSlow


_meter = Meter()


@contextmanager
def metered(is_bounded: bool) -> Iterator[Meter]:
    """Count the interpreter's steps. With `is_bounded`, raise `Unsupported` as soon as they would be too many."""
    global _meter
    _meter = Meter(_MOST_STEPS if is_bounded else math.inf)
    try:
        yield _meter
    except _TooSlow:
        raise Unsupported(_TOO_SLOW) from None
    finally:
        _meter = Meter()


def watch_interpreter(interpreter: ModuleType) -> None:
    import wrapt

    def run(launch: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        _meter.launch(max((math.prod(getattr(each, "shape", ())) for each in given), default=0))
        try:
            return launch(*args, **kwargs)
        except interpreter.InterpreterError as error:
            # Only its cause tells an accident from a refusal, and has the kernel's line.
            cause = error
            while isinstance(cause, interpreter.InterpreterError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    def tell(method: str, note: Callable[..., None]) -> None:
        def noted(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
            note(_meter, *args)
            return function(*args, **kwargs)

        wrapt.wrap_function_wrapper(interpreter, method, noted)

    wrapt.wrap_function_wrapper(interpreter, "GridExecutor.__call__", run)
    tell("InterpreterBuilder.set_grid_dim", Meter.set_grid)
    tell("InterpreterBuilder.set_grid_idx", Meter.start_program)
    tell("TensorHandle.__init__", Meter.step)
