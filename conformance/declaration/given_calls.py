"""Reading the example calls that a user gives, with the layout of their tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformance.backends.host_arrays import (
    as_pairs,
    has_a_private_format,
    is_complex,
    memory_of,
    package_of,
    requires_gradient,
    to_numpy,
)
from conformance.cases.generate import digest
from conformance.files.files import in_mebibytes
from conformance.spec.dtypes import Array, is_supported
from conformance.spec.errors import UsageError
from conformance.spec.example import Example
from conformance.spec.leaves import Leaf, covers, flatten, is_leaf_name, rebuilt
from conformance.spec.memory import (
    Memory,
    in_shared_memory,
    mixing_dtypes,
    placements_of,
    setup_of,
    windows_of,
    with_windows,
)
from conformance.spec.placeholders import COMPLEX, PAIRS, Constant

GivenCall = Mapping[str, Any] | tuple[Any, ...]
Inputs = GivenCall | Sequence[GivenCall] | Callable[[int], GivenCall]
_SEEDS = range(8)


@dataclass(frozen=True)
class Reading:
    """How calls are read."""

    positional_names: Sequence[str]  # for the first arguments of a tuple
    host: Sequence[str]
    most_bytes: int
    keeps_sharing: bool = True  # otherwise each tensor gets memory of its own
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for the arguments that a dict leaves out


@dataclass(frozen=True)
class GivenCalls:
    examples: dict[str, Example]  # by case id
    are_positional: bool


def read_calls(inputs: Inputs, reading: Reading) -> GivenCalls:
    is_several = isinstance(inputs, list) or (isinstance(inputs, tuple) and all(isinstance(x, Mapping) for x in inputs))
    # A function of the seed may refill one array each time that it is called, so each call is copied at once.
    if callable(inputs):
        calls: Any = ((f"seed={seed}", inputs(seed)) for seed in _SEEDS)
    elif is_several and inputs:
        calls = ((f"example={number}", each) for number, each in enumerate(inputs))
    else:
        calls = [("example", inputs)]
    examples, forms = {}, set()
    for label, call in calls:
        example = _Reader(reading).example_of(call)
        # Many tests may check one function, and a case's id must stand for its inputs.
        layouts = {**example.setup.strides, **{f"{name} start": n for name, n in example.setup.starts.items()}}
        examples[f"{label},{digest([example.read(), layouts])[:8]}"] = example
        forms.add((isinstance(call, tuple), frozenset(name for name in example.read() if not is_leaf_name(name))))
    if len(forms) > 1:
        raise UsageError("the inputs must have the same names in every example; give None for one that is left out")
    return GivenCalls(examples, are_positional=forms.pop()[0])


class _Reader:
    """Turns one given call into an `Example`."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._bytes = reading, 0
        self._arrays: dict[str, Array] = {}
        self._memories: dict[str, Memory] = {}
        self._of_frameworks: set[str] = set()
        self._tracked: list[str] = []

    def example_of(self, call: Any) -> Example:
        values = {}
        for name, value in self._named(call).items():
            values[name] = rebuilt(
                name, value, {path: self._plain(path, x) for path, x in flatten(name, value).items()}
            )
        placements = placements_of(self._memories)
        if self._reading.keeps_sharing and (mixed := mixing_dtypes(placements, self._arrays)):
            raise UsageError(f"{' and '.join(mixed)} share memory in different dtypes; make that view in the kernel")
        windows = windows_of(placements, range(len(placements)) if self._reading.keeps_sharing else ())
        arrays = in_shared_memory(self._arrays, windows)
        arguments: dict[str, Any] = {}
        for name, value in values.items():
            arguments[name] = with_windows(name, value, windows)
            arguments |= {path: array for path, array in arrays.items() if covers(name, path)}
        on_host = [windows[name].base if name in windows else name for name in self._on_host()]
        return Example.of(arguments | arrays, replace(setup_of(placements, windows), on_host=on_host), self._tracked)

    def _named(self, call: Any) -> Mapping[str, Any]:
        if isinstance(call, tuple):
            names = self._reading.positional_names
            return dict(zip([*names, *(f"arg{n}" for n in range(len(names), len(call)))], call, strict=False))
        if not isinstance(call, Mapping):
            problem = "an example must be a dict of arguments by name, or a tuple of them"
            raise UsageError(f"{problem}, and is {type(call).__name__}")
        return {**call, **{name: value for name, value in self._reading.defaults.items() if name not in call}}

    def _on_host(self) -> list[str]:
        """Return the tensors that stay on the host.

        Where an example has tensors on a device, those that it has on the CPU belong on the host.
        """
        on_cpu = [name for name, each in self._memories.items() if each.place == "cpu" and name in self._of_frameworks]
        is_on_a_device = any(each.place != "cpu" for each in self._memories.values())
        named = [name for name in self._memories if any(covers(wanted, name) for wanted in self._reading.host)]
        return [*named, *on_cpu] if is_on_a_device else named

    def _plain(self, path: str, value: Any) -> Any:
        if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
            raise UsageError(f"the input {path} is a {type(value).__name__}, and a kernel would get a plain array")
        if is_complex(value):
            return Constant(COMPLEX, self._leaf(path + PAIRS, as_pairs(value)))
        if package_of(value):
            return self._leaf(path, value)
        if hasattr(value, "shape") and not isinstance(value, np.generic | np.dtype | type):
            raise UsageError(f"the input {path} is a {type(value).__name__}; give a tensor of NumPy, torch or Paddle")
        fields = {} if callable(value) else getattr(value, "__dict__", {})
        if any(map(package_of, flatten(path, fields).values())):
            raise UsageError(
                f"the input {path} is an object that holds tensors, which could be neither placed nor compared; "
                "give the tensors themselves, and build the object in a function around the kernel"
            )
        return value

    def _leaf(self, path: str, tensor: Any) -> Leaf:
        if has_a_private_format(tensor):
            raise UsageError(
                f"the input {path} has a private format of Ascend; give a plain one, and cast it in the kernel"
            )
        memory = memory_of(tensor)
        self._bytes += int(np.prod(memory.shape)) * memory.itemsize
        if self._bytes > self._reading.most_bytes:
            limit = f"the limit of {in_mebibytes(self._reading.most_bytes)}, a sixteenth of memory_limit_mb"
            raise UsageError(f"the example holds at least {in_mebibytes(self._bytes)}, which is past {limit}")
        array = np.array(to_numpy(tensor), order="C")
        if not is_supported(array.dtype) or not array.dtype.isnative:
            raise UsageError(
                f"the input {path} must be a tensor of booleans or numbers, and its dtype is {array.dtype}"
            )
        twins = (
            name for name, each in self._memories.items() if (each, self._arrays[name].dtype) == (memory, array.dtype)
        )
        name = next(twins, path) if array.size and self._reading.keeps_sharing else path
        self._arrays[name], self._memories[name] = array, memory
        if not isinstance(tensor, np.ndarray):
            self._of_frameworks.add(name)
        if requires_gradient(tensor) and name not in self._tracked:
            self._tracked.append(name)
        return Leaf(name)
