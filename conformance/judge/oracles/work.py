"""Counting the work of a reference, in lines and bytes. A clock would choose other cases on another machine."""

import math
import sys
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

_LIBRARIES = frozenset({"conformance", "ml_dtypes", "numpy", "paddle", "torch", "triton", *sys.stdlib_module_names})
_TENSORS_OF_A_STEP = 3  # two operands and a result


class TooMuchWork(BaseException):
    """A reference ran too many lines. It is no `Exception`, so that no handler in the reference can swallow it."""


@dataclass
class Work:
    lines: int = 0  # of the user's own Python
    peak_bytes: int = 0
    visits: int = 0  # of elements, in the largest of NumPy's own calls
    interpreted_steps: int = 0  # by Triton's interpreter


@contextmanager
def counted_work(most_lines: float, is_thorough: bool) -> Iterator[Work]:
    work, earlier = Work(), sys.gettrace()

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        work.lines += event == "line"
        if work.lines > most_lines:
            raise TooMuchWork
        return on_line

    def on_call(frame: FrameType, *_: Any) -> Any:
        if is_thorough and _module_of(frame).partition(".")[0] == "numpy":
            work.visits = max(work.visits, _visits_of(frame))
        return on_line if is_of_user(frame) else None

    if with_memory := is_thorough and not tracemalloc.is_tracing():
        tracemalloc.start()
    sys.settrace(on_call)
    try:
        with _counting_torchs_memory(work) if is_thorough and "torch" in sys.modules else nullcontext():
            yield work
    finally:
        sys.settrace(earlier)
        if with_memory:
            work.peak_bytes += tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()


def _counting_torchs_memory(work: Work) -> Any:
    """Return a context that estimates the peak of torch's memory from its largest result. `tracemalloc` sees none."""
    torch = sys.modules["torch"]
    base: Any = torch.overrides.TorchFunctionMode

    class Counting(base):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **(kwargs or {}))
            if type(result) is torch.Tensor and result.layout == torch.strided and result._base is None:
                work.peak_bytes = max(work.peak_bytes, _TENSORS_OF_A_STEP * result.nbytes)
            return result

    return Counting()


def _visits_of(call: FrameType) -> int:
    """Return how many elements a NumPy call goes over. A sliding window or an `einsum` needs no memory for them."""
    if call.f_code.co_name != "einsum":
        return max((each.size for each in call.f_locals.values() if isinstance(each, np.ndarray)), default=0)
    subscripts, *operands = call.f_locals["operands"]
    if not isinstance(subscripts, str):
        return 0
    lengths: dict[str, int] = {}
    for labels, operand in zip(subscripts.replace(" ", "").partition("->")[0].split(","), operands, strict=False):
        (first, _, last), shape = labels.partition("..."), np.shape(operand)
        lengths |= zip(first + last[::-1], (*shape[: len(first)], *shape[::-1]), strict=False)
        lengths["..."] = max(lengths.get("...", 1), math.prod(shape[len(first) : len(shape) - len(last)]))
    return math.prod(lengths.values())


def is_of_user(frame: FrameType) -> bool:
    """Return whether a frame runs the reference's own code, and not a library's."""
    name = _module_of(frame)
    return name.partition(".")[0] not in _LIBRARIES or name.startswith("conformance.catalogue")


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
