"""One call as it is kept: its arguments before it, and what it changed and returned."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from conformance.backends.host_arrays import to_numpy
from conformance.capture.frameworks import NUMPY, Memory, framework_named, framework_of
from conformance.capture.watched import RANDOM, CannotCapture, Watched
from conformance.model.dtypes import Array, is_supported
from conformance.model.leaves import Leaf, flatten
from conformance.model.placeholders import Constant
from conformance.stored.capture import CapturedCall, StoredTensor, digest_of
from conformance.stored.values import encode_values

_LARGEST_CONSTANT = 4096


@dataclass(frozen=True)
class _Seen:
    tensor: Any
    memory: Memory
    array: Array
    digest: str

    @property
    def identity(self) -> object:
        return (self.memory, self.array.shape, self.array.dtype) if self.array.size else id(self.tensor)


class Snapshot:
    """Made before the call. Raises `CannotCapture`."""

    def __init__(self, watched: Watched, args: tuple[Any, ...], kwargs: dict[str, Any], most_bytes: int) -> None:
        self._watched, self._room = watched, most_bytes
        self._positional, self._keywords = watched.named(args, kwargs)
        arguments = {**self._positional, **self._keywords}
        self._framework = framework_named(watched.framework or _framework_among(list(arguments.values())))
        self._tensors: dict[str, _Seen] = {}
        self._places: set[str] = set()
        self._values = {name: self._plain(name, value) for name, value in arguments.items()}
        self._argument_places = sorted({"cpu", *self._places})
        self._random_states = self._states()
        #: By digest.
        self.arrays = {each.digest: each.array for each in self._tensors.values()}

    def finish(self, result: Any, signature: str) -> CapturedCall:
        if self._states() != self._random_states:
            raise CannotCapture(RANDOM)
        if self._framework is NUMPY and (name := _framework_among(result)) != NUMPY.name:
            if self._tensors:
                raise CannotCapture("it takes NumPy arrays and gives a framework's tensors")
            self._framework = framework_named(name)
        mutated, returned = self._mutated(), self._returned(result)
        if not self._tensors and not any(framework_of(each) for each in flatten("", result).values()):
            raise CannotCapture("it takes and gives no tensor")
        if not mutated and not returned and self._watched.framework:
            raise CannotCapture("it changes and returns nothing")
        self.arrays |= {each.digest: each.array for each in (*mutated.values(), *returned.values())}
        arguments = {each.identity: name for name, each in self._tensors.items()}
        shared = _overlaps(self._tensors)
        return CapturedCall(
            op=self._watched.name,
            source=self._watched.source,
            framework=self._framework.name,
            signature=signature,
            positional=list(self._positional),
            keywords=list(self._keywords),
            values=encode_values({name: value for name, value in self._values.items() if name not in self._tensors}),
            tensors={name: _stored(each, *shared.get(name, (None, 0))) for name, each in self._tensors.items()},
            mutated={name: each.digest for name, each in mutated.items()},
            returned={name: _stored(each) for name, each in returned.items()},
            was_on_host=self._places <= {"cpu"},
            aliases={name: arguments[each.identity] for name, each in returned.items() if each.identity in arguments},
            numbers=[name for name, each in flatten("return", result).items() if isinstance(each, int | float)],
            left_open=self._watched.left_open,
            homes=self._watched.find_homes(),
        )

    def _states(self) -> list[object]:
        return [NUMPY.random_state("cpu"), *map(self._framework.random_state, self._argument_places)]

    def _plain(self, path: str, value: Any) -> Any:
        """With each tensor replaced by a leaf, and each object by a constant."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if framework_of(value) is self._framework:
            return self._leaf(path, value)
        if type(value) is dict and all(type(key) in (str, int) for key in value):
            return {key: self._plain(f"{path}[{key}]", part) for key, part in value.items()}
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            parts = [self._plain(f"{path}[{index}]", part) for index, part in enumerate(value)]
            return parts if isinstance(value, list) else tuple(parts)
        if isinstance(value, np.generic):
            return self._plain(path, value.item())
        constant = _python_constant(value) or self._framework.constant(value) or NUMPY.constant(value)
        if constant is None:
            raise CannotCapture(f"it takes an object of the class {type(value).__name__}")
        if constant.kind == "device":
            self._places.add(constant.value)
        return constant

    def _leaf(self, path: str, tensor: Any) -> Leaf:
        if (seen := self._read(tensor)) is None:
            raise CannotCapture("a tensor that it takes holds nothing yet")
        twin = next((name for name, other in self._tensors.items() if other.identity == seen.identity), path)
        self._tensors.setdefault(twin, seen)
        return Leaf(twin)

    def _read(self, tensor: Any) -> _Seen | None:
        framework = framework_of(tensor)
        assert framework is not None
        if (memory := framework.memory(tensor)) is None:
            return None
        if math.prod(tensor.shape) > self._room:
            raise CannotCapture("a tensor is larger than the size limit")
        try:
            array = np.array(to_numpy(tensor), order="C")
        except TypeError:
            array = None
        if array is None or not is_supported(array.dtype) or not array.dtype.isnative:
            raise CannotCapture(f"a tensor has the dtype {tensor.dtype}")
        self._places.add(memory.place)
        return _Seen(tensor, memory, array, digest_of(array))

    def _mutated(self) -> dict[str, _Seen]:
        mutated = {}
        for name, before in self._tensors.items():
            after = self._read(before.tensor)
            if after is None or (after.array.shape, after.array.dtype) != (before.array.shape, before.array.dtype):
                raise CannotCapture("it changes the shape or the dtype of an argument")
            if after.digest != before.digest:
                mutated[name] = after
        return mutated

    def _returned(self, result: Any) -> dict[str, _Seen]:
        returned = {}
        for name, value in flatten("return", result).items():
            if value is None:
                continue
            if isinstance(value, int | float | np.generic):
                value = np.array(value)
            if framework_of(value) is None:
                raise CannotCapture(f"it returns an object of the class {type(value).__name__}")
            if seen := self._read(value):
                returned[name] = seen
        return returned


def _framework_among(values: Any) -> str:
    frameworks = [framework_of(each) for each in flatten("", values).values()]
    return next((each.name for each in frameworks if each and each is not NUMPY), NUMPY.name)


def _python_constant(value: Any) -> Constant | None:
    if value is ...:
        return Constant("ellipsis")
    if isinstance(value, slice):
        ends = (value.start, value.stop, value.step)
        return Constant("slice", ends) if all(each is None or type(each) is int for each in ends) else None
    if type(value) is np.ndarray and value.size <= _LARGEST_CONSTANT and value.dtype.kind in "biuf":
        # In a call that has a framework's tensors, a small NumPy array is kept as a constant.
        return Constant("array", (value.dtype.name, value.shape, value.reshape(-1).tolist()))
    return None


def _stored(seen: _Seen, memory: int | None = None, offset: int = 0) -> StoredTensor:
    array, strides = seen.array, seen.memory.strides
    axes = zip(array.shape, strides, array.strides, strict=False)
    is_dense = not array.size or all(length == 1 or step * array.itemsize == dense for length, step, dense in axes)
    # No backend can make a tensor with negative strides.
    kept = None if is_dense or min(strides) < 0 else strides
    return StoredTensor(seen.digest, array.dtype.name, array.shape, seen.memory.place, kept, memory, offset)


def _overlaps(tensors: Mapping[str, _Seen]) -> dict[str, tuple[int, int]]:
    """For each tensor that shares an element with another: the number of their group, and its offset in the group."""
    groups: list[set[str]] = []
    for one, other in itertools.combinations(tensors, 2):
        if _overlap(tensors[one], tensors[other]):
            joined = [group for group in groups if group & {one, other}]
            groups = [*(group for group in groups if group not in joined), {one, other}.union(*joined)]
    shared = {}
    for number, group in enumerate(groups):
        start = min(tensors[name].memory.address for name in group)
        for name in group:
            shared[name] = number, (tensors[name].memory.address - start) // tensors[name].array.itemsize
    return shared


def _overlap(one: _Seen, other: _Seen) -> bool:
    pair = (one, other)
    if one.memory.place != other.memory.place or one.array.dtype != other.array.dtype:
        return False
    if not all(each.array.size and min(each.memory.strides, default=0) >= 0 for each in pair):
        return False
    # Device memory cannot be viewed from here. So NumPy compares two stand-ins, which have the tensors' shapes, strides
    # and distance from each other. They point outside `anchor`, and must never be read.
    start = min(each.memory.address for each in pair)
    size, anchor = one.array.itemsize, np.zeros(1, np.uint8)
    firsts = [as_strided(anchor, (2,), (each.memory.address - start,))[1:] for each in pair]
    arrays = [
        as_strided(first, each.array.shape, [step * size for step in each.memory.strides])
        for first, each in zip(firsts, pair, strict=True)
    ]
    return bool(np.shares_memory(arrays[0], arrays[1]))
