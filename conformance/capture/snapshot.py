"""One call as it is kept: its arguments before it, and what it changed and returned."""

import math
import resource
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from conformance.backends.host_arrays import (
    TEXT,
    as_pairs,
    has_a_private_format,
    is_complex,
    memory_of,
    packages_of,
    plain_result,
    requires_gradient,
    results_in,
    to_numpy,
    watching_containers,
)
from conformance.capture.frameworks import NUMPY, framework_named, framework_of
from conformance.capture.watched import CannotCapture, Watched
from conformance.files.capture import (
    HOLDS_NOTHING,
    NO_EFFECT,
    NO_TENSOR,
    RANDOM,
    TRACED,
    VIEW,
    CapturedCall,
    StoredTensor,
)
from conformance.files.captured_tensors import digest_of
from conformance.files.values import encode_values
from conformance.spec.dtypes import Array, is_supported, same_bits
from conformance.spec.leaves import Leaf, flatten
from conformance.spec.memory import Memory, Placement, mixing_dtypes, placements_of
from conformance.spec.placeholders import COMPLEX, PAIRS, Constant

_LARGEST_CONSTANT = 4096
# Writing a tensor's file takes two more copies of it.
_FEW_BYTES, _COPIES = 1 << 24, 3
_SYMBOLS = ("Value", "Variable", "Proxy", "SymInt", "SymFloat")  # what a graph has in place of a tensor or a number
_CONTAINER = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class _Seen:
    tensor: Any
    memory: Memory
    array: Array

    @cached_property
    def digest(self) -> str:
        return digest_of(self.array)

    @property
    def identity(self) -> object:
        return (self.memory, self.array.shape, self.array.dtype) if self.array.size else id(self.tensor)


class Snapshot:
    """A copy of a call's arguments, made before the call. Raises `CannotCapture`."""

    def __init__(self, watched: Watched, args: tuple[Any, ...], kwargs: dict[str, Any], most_bytes: int) -> None:
        self._watched, self._room, self._held = watched, most_bytes, 0
        self._positional, self._keywords = watched.named(args, kwargs)
        arguments = {**self._positional, **self._keywords}
        self._framework = framework_named(watched.framework or _framework_among(list(arguments.values())))
        self._tensors: dict[str, _Seen] = {}
        self._names: dict[object, str] = {}  # by identity
        self._places: set[str] = set()
        self._values = {name: self._plain(name, value) for name, value in arguments.items()}
        self._with_changed_containers = watching_containers(arguments)
        self._argument_places = sorted({"cpu", *self._places})
        self._random_states = self._states()

    @property
    def before(self) -> dict[str, Array]:
        return {name: each.array for name, each in self._tensors.items()}

    @property
    def changed(self) -> dict[str, Array]:
        """The new values of the tensors that the call changed. Read this only after the call."""
        return {name: each.array for name, each in self._mutated.items()}

    def finish(self, result: Any, signature: str) -> tuple[CapturedCall, dict[str, Array]]:
        """Return the call, and its tensors by digest."""
        if self._states() != self._random_states:
            raise CannotCapture(RANDOM)
        if self._framework is NUMPY and (name := _framework_among(result)) != NUMPY.name:
            if self._tensors:
                raise CannotCapture("it takes NumPy arrays and gives a framework's tensors")
            self._framework = framework_named(name)
        if self._watched.may_give_a_view and all(map(self._is_a_view, results_in(result).values())):
            raise CannotCapture(VIEW)
        result = self._with_changed_containers(result)
        mutated, returned = self._mutated, self._returned(result)
        if not self._tensors and not any(framework_of(each) for each in results_in(result).values()):
            raise CannotCapture(NO_TENSOR)
        if not mutated and not returned and self._watched.framework:
            raise CannotCapture(NO_EFFECT)
        arrays = {each.digest: each.array for each in (*self._tensors.values(), *mutated.values(), *returned.values())}
        placements = placements_of({name: each.memory for name, each in self._tensors.items()})
        if mutated.keys() & mixing_dtypes(placements, self.before):
            raise CannotCapture("it changes memory that it takes in two dtypes")
        results = results_in(result)
        call = CapturedCall(
            op=self._watched.name,
            source=self._watched.source,
            framework=self._framework.name,
            signature=signature,
            positional=list(self._positional),
            keywords=list(self._keywords),
            values=encode_values({name: value for name, value in self._values.items() if name not in self._tensors}),
            tensors={name: _stored(each, placements[name]) for name, each in self._tensors.items()},
            mutated={name: each.digest for name, each in mutated.items()},
            returned={name: _stored(each, Placement(each.array.shape)) for name, each in returned.items()},
            was_on_host=self._places <= {"cpu"},
            aliases={name: self._names[x.identity] for name, x in returned.items() if x.identity in self._names},
            numbers=[name for name, each in results.items() if isinstance(each, (int, float, *TEXT))],
            tracked=self._tracked(mutated, placements) if any(map(requires_gradient, results.values())) else (),
            left_open=self._watched.left_open,
            homes=self._watched.find_homes(),
            is_of_a_layer=self._watched.is_layer,
        )
        return call, arrays

    def _is_a_view(self, result: Any) -> bool:
        memory = memory_of(result)
        return 0 in memory.shape or any(memory.overlaps(each.memory) for each in self._tensors.values())

    def _tracked(self, mutated: Collection[str], placements: Mapping[str, Placement]) -> list[str]:
        """Return the tensors whose gradient autograd would give.

        A framework's own op has none, because its backward pass is captured as ops of its own.
        """
        if self._watched.framework:
            return []
        plain = [name for name, each in placements.items() if each.group is None and name not in mutated]
        return [name for name in plain if requires_gradient(self._tensors[name].tensor) and not name.endswith(PAIRS)]

    def _states(self) -> list[object]:
        return [NUMPY.random_state("cpu"), *map(self._framework.random_state, self._argument_places)]

    def _plain(self, path: str, value: Any) -> Any:
        """Return the value with each tensor replaced by a leaf, and each object by a constant."""
        if value is None or type(value) in (bool, int, float, complex, str) or isinstance(value, np.number | np.bool_):
            return value
        if framework_of(value) is self._framework and is_complex(value) and self._framework.holds_values(value):
            return Constant(COMPLEX, self._leaf(path + PAIRS, as_pairs(value)))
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
            raise _unknown_object("takes", value)
        if constant.kind == "device":
            self._places.add(constant.value)
        return constant

    def _leaf(self, path: str, tensor: Any) -> Leaf:
        if (seen := self._read(tensor)) is None:
            raise CannotCapture(HOLDS_NOTHING)
        if has_a_private_format(tensor):
            raise CannotCapture("a tensor has one of Ascend's private formats, which a copy does not keep")
        twin = self._names.setdefault(seen.identity, path)
        self._tensors.setdefault(twin, seen)
        return Leaf(twin)

    def _read(self, tensor: Any) -> _Seen | None:
        framework = framework_of(tensor)
        assert framework is not None
        if not framework.holds_values(tensor):
            return None
        memory = memory_of(tensor)
        if math.prod(tensor.shape) > self._room:
            raise CannotCapture("a tensor is larger than the size limit")
        self._require_memory(math.prod(tensor.shape) * memory.itemsize)
        try:
            array = np.array(to_numpy(tensor), order="C")
        except TypeError:
            array = None
        if array is None or not is_supported(array.dtype) or not array.dtype.isnative:
            raise CannotCapture(f"a tensor has the dtype {tensor.dtype}")
        self._places.add(memory.place)
        return _Seen(tensor, memory, array)

    def _require_memory(self, size: int) -> None:
        """Raise `CannotCapture` if a copy of `size` more bytes would leave too little memory.

        The program's own call needs memory too, and a library that finds none may end the process.
        """
        self._held += size
        if self._held > _FEW_BYTES and _COPIES * size + self._held > _free_memory():
            raise CannotCapture("memory is short")

    @cached_property
    def _mutated(self) -> dict[str, _Seen]:
        mutated = {}
        for name, before in self._tensors.items():
            after = self._read(before.tensor)
            if after is None or (after.array.shape, after.array.dtype) != (before.array.shape, before.array.dtype):
                raise CannotCapture("it changes the shape or the dtype of an argument")
            if not same_bits(after.array, before.array):
                mutated[name] = after
        return mutated

    def _returned(self, result: Any) -> dict[str, _Seen]:
        returned = {}
        for name, value in results_in(result).items():
            if (plain := plain_result(value)) is not None:
                value = plain
            if framework_of(value) is None:
                raise _unknown_object("returns", value)
            if seen := self._read(value):
                returned[name] = seen
        return returned


def _unknown_object(verb: str, value: Any) -> CannotCapture:
    kind = type(value)
    is_a_symbol = kind.__name__ in _SYMBOLS and not packages_of(kind).isdisjoint({"torch", "paddle"})
    return CannotCapture(TRACED if is_a_symbol else f"it {verb} an object of the class {kind.__name__}")


def _free_memory() -> int:
    import psutil

    rooms = [psutil.virtual_memory().available]
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        rooms.append(limit - psutil.Process().memory_info().vms)
    with suppress(OSError, ValueError):  # there may be no container, or it may have no limit
        rooms.append(int((_CONTAINER / "memory.max").read_text()) - psutil.Process().memory_info().rss)
    return int(min(rooms))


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


def _stored(seen: _Seen, placement: Placement) -> StoredTensor:
    return StoredTensor(
        data=seen.digest,
        dtype=seen.array.dtype.name,
        shape=seen.array.shape,
        place=seen.memory.place,
        strides=placement.strides,
        memory=placement.group,
        offset=placement.offset,
        start=placement.start,
    )
