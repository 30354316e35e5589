"""Making one call on a device, and looking at everything that it could have changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.backends.protocol import Backend
from conformance.model.argument import Argument, Trait, packed
from conformance.model.call import Arguments, Observation, Setup
from conformance.model.dtypes import Array, same_bits
from conformance.model.errors import Unavailable
from conformance.model.leaves import Leaf, flatten, rebuilt
from conformance.model.placeholders import Constant, Window, dense_strides
from conformance.worker.constants import value_of
from conformance.worker.layout import Layout, layout_for
from conformance.worker.messages import Signature
from conformance.worker.returned import ReturnReader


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

    def __init__(
        self, backend: Backend, signature: Signature, setup: Setup, guard_variant: int = 0, has_guards: bool = True
    ) -> None:
        self._has_guards = has_guards
        self._backend, self._layouts, self._strides = backend, setup.layouts, dict(setup.strides)
        every = (*signature.arguments, *signature.returns)
        self._on_host = {*setup.on_host, *(each.name for each in every if Trait.HOST in each.traits)}
        self._is_inferred = signature.is_inferred
        self._forbid_aliases = setup.forbid_aliases
        self._reader = ReturnReader(backend, signature, self._on_host)
        self._tensors = [argument for argument in signature.arguments if argument.is_tensor]
        self._placed: dict[str, _Placed] = {}
        # Replaced buffers stay alive, so that new ones cannot land on the addresses that a kernel remembers.
        self._retired: list[tuple[Any, Any]] = []
        self._calls = guard_variant

    def place(self, arguments: Arguments, new_buffers: bool) -> dict[str, Any]:
        """The values to call the kernel with."""
        values = packed(self._tensors, arguments)
        for argument in self._tensors:
            array = values.get(argument.name)
            if not isinstance(array, np.ndarray):
                self._retire(argument.name)
            else:
                values[argument.name] = self._place_as_captured(argument, array, new_buffers)
        for name, value in list(values.items()) if self._is_inferred else ():
            if name not in self._placed:
                values[name] = self._resolved(name, value, values)
        self._calls += 1
        self._backend.synchronize()
        return values

    def _resolved(self, name: str, value: Any, values: Arguments) -> Any:
        """With each placeholder replaced by what it stands for."""
        made = {}
        for path, each in flatten(name, value).items():
            if isinstance(each, Leaf):
                made[path] = values[each.name]
            elif isinstance(each, Constant):
                made[path] = value_of(each, self._backend)
            elif isinstance(each, Window):
                base = self._placed[each.base]
                strides = None if each.strides == dense_strides(each.shape) else each.strides
                made[path] = self._backend.view(base.buffer, base.layout.offset + each.offset, each.shape, strides)
        return rebuilt(name, value, made) if made else value

    def _place_as_captured(self, argument: Argument, array: Array, new_buffer: bool) -> Any:
        """Where the backend cannot give a tensor the strides that it was captured with, it is dense."""
        try:
            return self._place(argument, array, new_buffer)
        except Unavailable:
            if self._strides.pop(argument.name, None) is None:
                raise
            return self._place(argument, array, new_buffer)

    def _place(self, argument: Argument, array: Array, new_buffer: bool) -> Any:
        name = argument.name
        layout = layout_for(
            array.shape, array.itemsize, self._layouts.get(name) or self._strides.get(name), self._has_guards
        )
        contents = layout.fill(array, name, self._calls % 2)
        old = self._placed.get(name)
        if old and not new_buffer and old.layout == layout and old.contents.dtype == array.dtype and old.address:
            self._backend.write(old.buffer, contents)
            old.contents = contents
            return old.tensor
        self._retire(name)
        if layout.strides and argument.is_output and not getattr(self._backend, "writes_strided", True):
            raise Unavailable("this backend gives kernels a copy of a strided tensor, so writes to one are lost")
        buffer = self._backend.allocate(contents, name in self._on_host)
        tensor = self._backend.view(buffer, layout.offset, layout.shape, layout.strides)
        self._placed[name] = _Placed(
            layout=layout,
            buffer=buffer,
            tensor=tensor,
            address=self._backend.address(tensor),
            contents=contents,
            shape=array.shape,
        )
        return tensor

    def _read_returned(self, name: str, tensor: Any) -> Array:
        return self._backend.read(tensor)

    def _retire(self, name: str) -> None:
        if old := self._placed.pop(name, None):
            self._retired.append((old.buffer, old.tensor))

    def _holder_of(self, address: int) -> str | None:
        """The argument whose memory holds an address. Some backends give handles, which can only be equal."""
        for name, placed in self._placed.items():
            size, layout = placed.contents.itemsize, placed.layout
            are_addresses = self._backend.address(placed.buffer) + layout.offset * size == placed.address
            reach = layout.span * size if are_addresses else 1
            if placed.address and layout.span and placed.address <= address < placed.address + reach:
                return name
        return None

    def observe(self, value: Any) -> Observation:
        self._backend.synchronize()
        tensors = {name: placed.tensor for name, placed in self._placed.items()}
        returned = self._reader.read(value, tensors, self._read_returned)
        outputs, problems = returned.outputs, returned.problems
        for name, address in returned.addresses.items() if self._forbid_aliases else ():
            if argument_name := self._holder_of(address):
                problems.setdefault(name, f"{name} shares its memory with the argument {argument_name}.")
        overwritten: dict[str, Array] = {}
        overruns, escaped = {}, False
        for argument in self._tensors:
            name = argument.name
            if (placed := self._placed.get(name)) is None:
                continue
            after = self._backend.read(placed.buffer)
            untouched = same_bits(after, placed.contents)
            # Some frameworks assign in place by giving the tensor other memory.
            moved = self._backend.address(placed.tensor) != placed.address
            if untouched and not moved and not argument.is_output:
                continue
            inside, before = placed.layout.tensor_in(after), placed.layout.tensor_in(placed.contents)
            final = self._backend.read(placed.tensor) if moved else inside.copy()
            final = final.reshape(placed.shape) if final.shape == placed.layout.shape else final
            if argument.is_output or not same_bits(final, before.reshape(placed.shape)):
                (outputs if argument.is_output else overwritten)[name] = as_elements(argument, final)
            if not untouched:
                # With the tensor itself made equal, any difference that is left lies in the guard zones.
                before[...] = inside
                if not same_bits(after, placed.contents):
                    overruns[name], far = placed.layout.describe_damage(name, placed.contents, after)
                    escaped |= far
            if moved:
                placed.address = 0
                if problem := self._reader.misplacement(name, placed.tensor, name in self._on_host):
                    problems[name] = problem
        return Observation(
            outputs=outputs,
            overwritten=overwritten,
            overruns=overruns,
            problems=problems,
            skips=returned.skips,
            aliases=returned.aliases,
            escaped=escaped,
        )


def as_elements(tensor: Argument, stored: Array) -> Array:
    """A tensor that the kernel gave another dtype stays as it is, and fails by that."""
    packing = tensor.packing
    return packing.unpacked(stored) if packing and not packing.why_not_stored(stored) else stored
