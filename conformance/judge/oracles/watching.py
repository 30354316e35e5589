"""Watching where a reference indexes outside a tensor.

NumPy, torch and Paddle forgive a slice past the end and a negative index. A kernel reads other memory there, so the
input is invalid.
"""

import operator
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from conformance.judge.oracles.instrumenting import framework_of, with_arrays_as, within, wrapping
from conformance.judge.oracles.work import is_of_user
from conformance.spec.call import Arguments
from conformance.spec.op import Op

_MOST_VALUES = 4096


class Stray(NamedTuple):
    """A line that indexed outside a tensor."""

    file: str
    line: int
    wraps: bool  # with a negative index; otherwise with a slice

    def __str__(self) -> str:
        return f"{'wraps a negative index' if self.wraps else 'slices past the end'} at {self.file}:{self.line}"


class IndexWatch:
    """Notes the lines at which a reference indexes outside a tensor.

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

        The last tile or window of a loop passes the end on purpose, unless data has set its width. A loop starts at 0.
        """
        odd = {
            site
            for site in self._tails
            if (self._data and len(self._widths[site]) > 1)
            or (len(self._starts[site]) == 1 and (self._starts[site] != {0} or self._widths[site] & self._data))
        }
        return frozenset(self._strays | odd)

    def around(self, op: Op) -> Op:
        """Return the op with its reference watched."""
        watched = with_arrays_as(_watched_array(self), op)
        watching = {"paddle": _watching_paddle, "torch": _watching_torch}.get(framework_of(op))
        return within(partial(watching, self), watched) if watching else watched

    def checked(self, tensor: Any, key: Any) -> Any:
        """Note whether the caller's caller indexes outside the tensor, and return the key to index with."""
        frame, parts, axis = sys._getframe(2), list(key) if isinstance(key, tuple) else [key], 0
        if not is_of_user(frame):
            return key
        for place, part in enumerate(parts):
            if part is Ellipsis:
                axis = tensor.ndim - sum(map(_axes_taken, parts[place + 1 :]))
                continue
            site = Stray(frame.f_code.co_filename, frame.f_lineno, wraps=not isinstance(part, slice))
            if isinstance(part, slice):
                if part.stop is not None and axis < tensor.ndim:
                    self._check_slice(part, tensor.shape[axis], site)
            elif _is_negative(part, frame):
                self._strays.add(site)
                parts[place] = (0 if type(part) is int else part.clip(min=0)) if site in self._redirects else part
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


def _watched_array(watch: IndexWatch) -> type[Any]:
    class Watched(np.ndarray[Any, Any]):
        def __getitem__(self, key: Any) -> Any:
            return super().__getitem__(watch.checked(self, key))

        def __setitem__(self, key: Any, value: Any) -> None:
            super().__setitem__(watch.checked(self, key), value)

        def __array_wrap__(self, array: Any, *_: Any) -> Any:
            return array.view(Watched) if array.ndim else array.view(np.ndarray)[()]

    return Watched


def _watching_torch(watch: IndexWatch) -> Any:
    """Return a context that watches torch's tensors. A patch of `Tensor` would make it a sequence for good."""
    torch = sys.modules["torch"]
    base: Any = torch.overrides.TorchFunctionMode
    indexing = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)

    class Watching(base):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function in indexing:
                args = args[0], watch.checked(*args[:2]), *args[2:]
            return function(*args, **(kwargs or {}))

    return Watching()


def _watching_paddle(watch: IndexWatch) -> Any:
    def checking(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda tensor, key, *value: method(tensor, watch.checked(tensor, key), *value)

    return wrapping(checking, sys.modules["paddle"].Tensor, "__getitem__", "__setitem__")


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return int(part.ndim) if _name_of(getattr(part, "dtype", None)) == "bool" else 1


def _is_negative(index: Any, frame: FrameType) -> bool:
    """Return whether an index holds a negative number. One that is written in the source, as in `x[-1]`, is meant."""
    if type(index) is int:
        constants = frame.f_code.co_consts if index < 0 else [index]
        return not any(index in each if isinstance(each, tuple) else each == index for each in constants)
    return _name_of(getattr(index, "dtype", None)).startswith("int") and bool((index < 0).any())


@cache
def _name_of(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]
