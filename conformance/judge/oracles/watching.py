"""Watching a reference as it runs: where it indexes outside a tensor, and how much work it does.

NumPy forgives a slice past the end and a negative index. A kernel reads other memory there, so the input is invalid.
Work is counted in lines and bytes, because a clock would choose other cases on another machine.
"""

import math
import operator
import sys
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from conformance.spec.call import Arguments
from conformance.spec.leaves import mapped

_LIBRARIES = frozenset({"conformance", "ml_dtypes", "numpy", "paddle", "torch", "triton", *sys.stdlib_module_names})
_NUMPY = frozenset({"numpy"})
_MOST_VALUES = 4096
_TENSORS_OF_A_STEP = 3  # two operands and a result


class Stray(NamedTuple):
    """A line that indexed outside a tensor."""

    file: str
    line: int
    wraps: bool  # with a negative index; otherwise with a slice

    def __str__(self) -> str:
        return f"{'wraps a negative index' if self.wraps else 'slices past the end'} at {self.file}:{self.line}"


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
        if is_thorough and _is_in(frame, _NUMPY):
            work.visits = max(work.visits, _visits_of(frame))
        return None if _is_in(frame, _LIBRARIES) else on_line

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


def _is_in(frame: FrameType, packages: frozenset[str]) -> bool:
    name = str(frame.f_globals.get("__name__"))
    return name.partition(".")[0] in packages and not name.startswith("conformance.catalogue")


class IndexWatch:
    """Notes the lines at which a NumPy reference indexes outside a tensor.

    With `redirects`, a negative index reads the first element, which shows whether its wrapping mattered.
    """

    def __init__(self, arguments: Arguments, redirects: frozenset[Stray] = frozenset()) -> None:
        vectors = [each for each in arguments.values() if isinstance(each, np.ndarray) and each.dtype.kind in "iu"]
        self._data = {value for each in vectors if each.ndim == 1 for value in each[:_MOST_VALUES].tolist()}
        self._redirects = redirects
        self._strays: set[Stray] = set()
        self._widths: defaultdict[Stray, set[int]] = defaultdict(set)
        self._starts: defaultdict[Stray, set[int]] = defaultdict(set)
        self._tails: set[Stray] = set()

    @property
    def strays(self) -> frozenset[Stray]:
        """The lines that indexed outside a tensor.

        The last tile or window of a loop passes the end on purpose, unless data has set its width.
        """
        odd = {
            site
            for site in self._tails
            if (self._data and len(self._widths[site]) > 1)
            or (len(self._starts[site]) == 1 and self._widths[site] & self._data)
        }
        return frozenset(self._strays | odd)

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        watch = self

        class Watched(np.ndarray[Any, Any]):
            def __getitem__(self, key: Any) -> Any:
                return super().__getitem__(watch.checked(self.shape, key))

            def __setitem__(self, key: Any, value: Any) -> None:
                super().__setitem__(watch.checked(self.shape, key), value)

            def __array_wrap__(self, array: Any, *_: Any) -> Any:
                return array.view(Watched) if array.ndim else array.view(np.ndarray)[()]

        def watched(**arguments: Any) -> Any:
            originals: dict[int, Any] = {}

            def view(array: Any) -> Any:
                seen = array.view(Watched)
                originals[id(seen)] = array, seen
                return seen

            def plain(array: Any) -> Any:
                return originals[id(array)][0] if id(array) in originals else array.view(np.ndarray)

            return mapped(function(**mapped(arguments, np.ndarray, view)), Watched, plain)

        return watched

    def checked(self, shape: tuple[int, ...], key: Any) -> Any:
        frame, parts, axis = sys._getframe(2), list(key) if isinstance(key, tuple) else [key], 0
        for place, part in enumerate(parts):
            if part is Ellipsis:
                axis = len(shape) - sum(map(_axes_taken, parts[place + 1 :]))
                continue
            if isinstance(part, slice):
                if part.stop is not None and axis < len(shape) and not _is_in(frame, _LIBRARIES):
                    self._check_slice(part, shape[axis], Stray(frame.f_code.co_filename, frame.f_lineno, wraps=False))
            elif _is_negative(part, frame):
                self._strays.add(site := Stray(frame.f_code.co_filename, frame.f_lineno, wraps=True))
                parts[place] = np.maximum(np.asarray(part), 0)[()] if site in self._redirects else part
            axis += _axes_taken(part)
        return tuple(parts) if isinstance(key, tuple) else parts[0]

    def _check_slice(self, part: slice, length: int, site: Stray) -> None:
        start, stop = 0 if part.start is None else operator.index(part.start), operator.index(part.stop)
        is_data = type(part.stop) is not int
        self._widths[site].add(stop - start)
        self._starts[site].add(start)
        if (start < 0 <= stop and part.step is None) or (stop < 0 and is_data):
            self._strays.add(site)
        elif stop > max(length, start):
            is_placed_by_data = start in self._data and start % (stop - start)
            is_tail = not (is_data or is_placed_by_data or part.start is None) and start < length
            (self._tails if is_tail else self._strays).add(site)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return int(part.ndim) if getattr(part, "dtype", None) == np.bool_ else 1


def _is_negative(index: Any, frame: FrameType) -> bool:
    """Return whether an index holds a negative number. One that is written in the source, as in `x[-1]`, is meant."""
    if type(index) is int:
        if index >= 0 or _is_in(frame, _LIBRARIES):
            return False
        constants = frame.f_code.co_consts
        return not any(index in each if isinstance(each, tuple) else each == index for each in constants)
    is_integer = isinstance(index, np.ndarray | np.generic) and index.dtype.kind == "i"
    return bool(is_integer and index.size and np.asarray(index).min() < 0)
