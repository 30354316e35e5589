"""Making one call on a device, and looking at everything that it could have changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.backends.protocol import Backend
from conformance.model.argument import Argument, Trait
from conformance.model.call import Arguments, Observation, Setup
from conformance.model.dtypes import Array, same_bits
from conformance.model.errors import Unavailable
from conformance.model.text import counted
from conformance.worker.layout import Layout, layout_for
from conformance.worker.messages import Load


@dataclass
class _Placed:
    layout: Layout
    buffer: Any
    tensor: Any
    address: int
    contents: Array
    shape: tuple[int, ...]


class Buffers:
    """The buffers of one sequence of calls."""

    def __init__(self, backend: Backend, request: Load, setup: Setup) -> None:
        self._backend, self._returns, self._layouts = backend, request.returns, setup.layouts
        self._tensors = [argument for argument in request.arguments if argument.is_tensor]
        self._placed: dict[str, _Placed] = {}
        # Replaced buffers stay alive, so that new ones cannot land on the addresses that a kernel remembers.
        self._retired: list[tuple[Any, Any]] = []
        self._calls = 0

    def place(self, arguments: Arguments, new_buffers: bool) -> dict[str, Any]:
        """The values to call the kernel with."""
        values = dict(arguments)
        for argument in self._tensors:
            array = arguments[argument.name]
            if array is None:
                self._retire(argument.name)
            else:
                values[argument.name] = self._place(argument, array, new_buffers)
        self._calls += 1
        self._backend.synchronize()
        return values

    def _place(self, argument: Argument, array: Array, new_buffer: bool) -> Any:
        name = argument.name
        layout = layout_for(array.shape, array.itemsize, self._layouts.get(name))
        contents = layout.fill(array, name, self._calls % 2)
        old = self._placed.get(name)
        if old and not new_buffer and old.layout == layout and old.contents.dtype == array.dtype and old.address:
            self._backend.write(old.buffer, contents)
            old.contents = contents
            return old.tensor
        self._retire(name)
        if layout.strides and argument.is_output and not getattr(self._backend, "writes_strided", True):
            raise Unavailable("this backend gives kernels a copy of a strided tensor, so writes to one are lost")
        buffer = self._backend.allocate(contents, Trait.HOST in argument.traits)
        tensor = self._backend.view(buffer, layout.offset, layout.shape, layout.strides)
        self._placed[name] = _Placed(layout, buffer, tensor, self._backend.address(tensor), contents, array.shape)
        return tensor

    def _retire(self, name: str) -> None:
        if old := self._placed.pop(name, None):
            self._retired.append((old.buffer, old.tensor))

    def observe(self, returned: Any) -> Observation:
        self._backend.synchronize()
        outputs, problems = self._read_returned(returned)
        overwritten, overruns, escaped = {}, {}, False
        for argument in self._tensors:
            if (placed := self._placed.get(argument.name)) is None:
                continue
            after = self._backend.read(placed.buffer)
            untouched = same_bits(after, placed.contents)
            moved = self._backend.address(placed.tensor) != placed.address
            if untouched and not moved and not argument.is_output:
                continue
            inside, before = placed.layout.tensor_in(after), placed.layout.tensor_in(placed.contents)
            # Some frameworks assign in place by giving the tensor other memory.
            final = self._backend.read(placed.tensor) if moved else inside.copy()
            final = final.reshape(placed.shape) if final.shape == placed.layout.shape else final
            if argument.is_output:
                outputs[argument.name] = final
            elif not same_bits(final, before.reshape(placed.shape)):
                overwritten[argument.name] = final
            if not untouched:
                before[...] = inside
                if not same_bits(after, placed.contents):
                    overruns[argument.name], far = placed.layout.describe_damage(argument.name, placed.contents, after)
                    escaped |= far
            if moved:
                placed.address = 0
        return Observation(outputs, overwritten, overruns, problems, self._aliases(returned), escaped)

    def _read_returned(self, returned: Any) -> tuple[dict[str, Array], dict[str, str]]:
        if self._returns is None:
            return {name: array for name, value in _flatten(returned) if (array := self._any(value)) is not None}, {}
        if not self._returns:
            return {}, {}
        if isinstance(returned, Mapping) and set(returned) == set(self._returns):
            returned = [returned[name] for name in self._returns]
        values = [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
        if len(values) != len(self._returns):
            problem = f"The kernel returned {counted(len(values), 'value')}, expected {', '.join(self._returns)}."
            return {}, dict.fromkeys(self._returns, problem)
        outputs, problems, owners = {}, {}, dict[int, str]()
        for name, value in zip(self._returns, values, strict=True):
            try:
                outputs[name] = self._backend.read(value)
            except TypeError as error:
                problems[name] = f"The returned {name} cannot be read: {error}."
                continue
            if outputs[name].ndim and outputs[name].size:
                owner = owners.setdefault(self._backend.address(value), name)
                if owner != name:
                    problems[name] = f"{name} shares its memory with {owner}, and must be a tensor of its own."
        return outputs, problems

    def _aliases(self, returned: Any) -> frozenset[str]:
        if self._returns is not None:
            return frozenset()
        tensors = [placed.tensor for placed in self._placed.values()]
        places = {(type(tensor), self._backend.address(tensor), tuple(tensor.shape)) for tensor in tensors}
        candidates = [(name, value) for name, value in _flatten(returned) if type(value) in map(type, tensors)]
        return frozenset(
            name
            for name, value in candidates
            if (type(value), self._backend.address(value), tuple(value.shape)) in places
        )

    def _any(self, value: Any) -> Array | None:
        try:
            return self._backend.read(value)
        except TypeError:
            if value is None or isinstance(value, int | float | np.ndarray | np.generic):
                return None if value is None else np.array(value)
            raise


def _flatten(value: Any, name: str = "return") -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [item for key, part in value.items() for item in _flatten(part, f"{name}[{key}]")]
    if isinstance(value, tuple | list):
        return [item for index, part in enumerate(value) for item in _flatten(part, f"{name}[{index}]")]
    return [(name, value)]
