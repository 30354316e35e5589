"""Making one call on a device, and looking at everything that it could have changed."""

import itertools
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.backends.host_arrays import memory_of, package_of
from conformance.backends.protocol import Allocator, Backend, Streamer
from conformance.spec.argument import Argument, Trait, packed
from conformance.spec.call import Arguments, Extent, Observation, Setup
from conformance.spec.dtypes import Array, same_bits
from conformance.spec.errors import Unavailable
from conformance.spec.result import GUARDS, STREAM
from conformance.workers.serving.held_results import share_memory
from conformance.workers.serving.layout import Layout, layout_for
from conformance.workers.serving.messages import Signature
from conformance.workers.serving.placeholders import resolved
from conformance.workers.serving.returned import ReturnReader

_ALLOCATED = "allocated memory"
_SIDE_STREAM = (
    "This call was made on a side stream, where its inputs came late. A launch on any other stream fails here. "
    f"If the op is only ever called on the default stream, pass --skip-check {STREAM}."
)


@dataclass
class _Placed:
    layout: Layout
    buffer: Any
    tensor: Any
    address: int
    contents: Array
    shape: tuple[int, ...]
    form: object


class Buffers:
    """The buffers of one sequence of calls."""

    def __init__(
        self,
        backend: Backend,
        signature: Signature,
        setup: Setup,
        guard_variant: int = 0,
        has_guards: bool = True,
        least_guard_bytes: int = 0,
    ) -> None:
        self._backend, self._has_guards, self._least_guard_bytes = backend, has_guards, least_guard_bytes
        self._allocator = backend if has_guards and isinstance(backend, Allocator) else None
        # A declared op's case asks for its layouts. Those of an inferred op come from a call that was given.
        self._layouts = {} if signature.has_open_signature else setup.layouts
        self._given_layouts = {**setup.strides, **(setup.layouts if signature.has_open_signature else {})}
        self._chosen_by_us, self._starts = setup.layouts.keys(), dict(setup.starts)
        self._changes: dict[str, str] = {}
        every = (*signature.arguments, *signature.returns)
        self._on_host = {*setup.on_host, *(each.name for each in every if Trait.HOST in each.traits)}
        self._has_open_signature = signature.has_open_signature
        #: The tensors that the latest call returned in memory of their own.
        self.own_results: dict[str, Any] = {}
        self._reader = ReturnReader(backend, signature, self._on_host)
        self._tensors = [argument for argument in signature.arguments if argument.is_tensor]
        self._placed: dict[str, _Placed] = {}
        # Replaced buffers stay alive, so that new ones cannot land on the addresses that a kernel remembers.
        self._retired: list[tuple[Any, Any]] = []
        self._calls = guard_variant
        self._was_on_a_side_stream = False

    def place(self, arguments: Arguments, new_buffers: bool) -> dict[str, Any]:
        """Put each tensor into its buffer, and return the values to call the kernel with."""
        values = packed(self._tensors, arguments)
        for argument in self._tensors:
            array = values.get(argument.name)
            if not isinstance(array, np.ndarray):
                self._retire(argument.name)
            else:
                values[argument.name] = self._place_as_given(argument, array, new_buffers)
        if self._has_open_signature:
            values = resolved(values, self._backend, self._buffer_of)
        self._calls, self._was_on_a_side_stream = self._calls + 1, False
        self._backend.synchronize()
        return values

    def arriving_late(self) -> AbstractContextManager[None]:
        """In this context, the placed values come on a side stream, behind a delay. Any other stream finds zeros."""
        backend = self._backend
        if not (isinstance(backend, Streamer) and backend.has_streams):
            return nullcontext()
        late = [each for name, each in self._placed.items() if name not in self._on_host]
        copies = [(each.buffer, self._backend.allocate(each.contents, False)) for each in late]
        for each in late:
            self._backend.write(each.buffer, np.zeros_like(each.contents))
        self._backend.synchronize()
        self._was_on_a_side_stream = True
        return backend.on_a_side_stream(copies)

    def _overruns_of_the_kernels_own(self) -> tuple[frozenset[str], dict[str, str]]:
        """Return the results that have guard zones, and what has changed around them and around any other memory."""
        damaged = self._allocator.overruns() if self._allocator else None
        if damaged is None:
            return frozenset(), {}
        addresses = {
            name: self._backend.address(x) for name, x in self.own_results.items() if name not in self._on_host
        }
        buffers, overruns = {self._backend.address(each.buffer) for each in self._placed.values()}, {}
        for start, size, is_past in (each for each in damaged if each[0] not in buffers):
            name = next((name for name, address in addresses.items() if start <= address < start + size), _ALLOCATED)
            side = "past the end" if is_past else "before the start"
            overruns[name] = f"The kernel wrote {side} of {'memory that it allocated' if name == _ALLOCATED else name}."
        return frozenset(addresses), overruns

    def extents(self) -> list[Extent]:
        extents = []
        for name, placed in self._placed.items():
            size, layout, buffer = placed.contents.itemsize, placed.layout, self._backend.address(placed.buffer)
            start, is_on_host = buffer + layout.offset * size, name in self._on_host
            extents.append(Extent(name, start, layout.span * size, size, buffer, layout.length * size, is_on_host))
        return extents

    def _buffer_of(self, name: str) -> tuple[Any, int]:
        return self._placed[name].buffer, self._placed[name].layout.first

    def _place_as_given(self, argument: Argument, array: Array, new_buffer: bool) -> Any:
        """Place a tensor in its given layout, or in a plainer one if the backend cannot make that.

        No caller on this target could pass such a layout either.
        """
        name = argument.name
        try:
            return self._place(argument, array, new_buffer)
        except Unavailable as error:
            if self._starts.pop(name, None) is None and self._given_layouts.pop(name, None) is None:
                raise
            layout = "dense and aligned" if name not in self._given_layouts else "aligned"
            self._changes[name] = f"Unlike in the given call, {name} was {layout}: {error}."
            return self._place_as_given(argument, array, new_buffer)

    def _place(self, argument: Argument, array: Array, new_buffer: bool) -> Any:
        name = argument.name
        kind = self._layouts.get(name) or self._given_layouts.get(name)
        start = self._starts.get(name, 0)
        layout = layout_for(array.shape, array.itemsize, kind, self._has_guards, start, self._least_guard_bytes)
        contents = layout.fill(array, name, self._calls % 2)
        old = self._placed.get(name)
        if old and not new_buffer and old.layout == layout and old.contents.dtype == array.dtype and old.address:
            self._backend.write(old.buffer, contents)
            old.contents = contents
            return old.tensor
        self._retire(name)
        is_lost = layout.strides and argument.is_output and not getattr(self._backend, "writes_strided", True)
        if is_lost and name in self._chosen_by_us:
            raise Unavailable("this backend gives kernels a copy of a strided tensor, so writes to one are lost")
        buffer = self._backend.allocate(contents, name in self._on_host)
        tensor = self._backend.view(buffer, layout.first, layout.shape, layout.strides)
        self._placed[name] = _Placed(
            layout=layout,
            buffer=buffer,
            tensor=tensor,
            address=self._backend.address(tensor),
            contents=contents,
            shape=array.shape,
            form=_form_of(tensor) if self._has_open_signature else None,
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
            are_addresses = self._backend.address(placed.buffer) + layout.first * size == placed.address
            lowest = placed.address - (layout.first - layout.offset) * size
            reach = layout.span * size if are_addresses else 1
            if placed.address and layout.span and lowest <= address < lowest + reach:
                return name
        return None

    def _shares(self, results: Mapping[str, Any]) -> frozenset[tuple[str, str]]:
        holders = {name: self._holder_of(self._backend.address(tensor)) for name, tensor in results.items()}
        self.own_results = own = {name: results[name] for name, holder in holders.items() if holder is None}
        pairs = [(later, earlier) for earlier, later in itertools.combinations(own, 2)]
        shared = [(one, other) for one, other in pairs if share_memory(self._backend, own[one], own[other])]
        return frozenset([*shared, *((name, holder) for name, holder in holders.items() if holder)])

    def _if_touched(self, name: str) -> Array | None:
        """Return what a tensor's buffer holds, unless that is what was put there."""
        after = self._backend.read(self._placed[name].buffer)
        return None if same_bits(after, self._placed[name].contents) else after

    def observe(self, value: Any) -> Observation:
        self._backend.synchronize()
        # The inputs are read before the results, so that copies of both are not held at once.
        touched = {name: after for name in self._placed if (after := self._if_touched(name)) is not None}
        tensors = {name: placed.tensor for name, placed in self._placed.items()}
        returned = self._reader.read(value, tensors, self._read_returned)
        outputs, problems, shares = returned.outputs, returned.problems, self._shares(returned.tensors)
        overwritten: dict[str, Array] = {}
        (guarded, overruns), escaped = self._overruns_of_the_kernels_own(), False
        for argument in self._tensors:
            name = argument.name
            if (placed := self._placed.get(name)) is None:
                continue
            untouched, after = name not in touched, touched.pop(name, placed.contents)
            # Some frameworks assign in place by giving the tensor other memory.
            moved = self._backend.address(placed.tensor) != placed.address
            is_reshaped = self._has_open_signature and _form_of(placed.tensor) != placed.form
            moved |= is_reshaped
            if untouched and not moved and not argument.is_output:
                continue
            inside, before = placed.layout.tensor_in(after), placed.layout.tensor_in(placed.contents)
            final = self._backend.read(placed.tensor) if moved else inside.copy()
            final = final.reshape(placed.shape) if final.shape == placed.layout.shape else final
            if argument.is_output or not (argument.is_scratch or same_bits(final, before.reshape(placed.shape))):
                (outputs if argument.is_output else overwritten)[name] = as_elements(argument, final)
            # An empty `out` that is resized grows into the memory behind it.
            if not untouched and not (is_reshaped and not placed.layout.span):
                # With the tensor itself made equal, any difference that is left lies in the guard zones.
                before[...] = inside
                if not same_bits(after, placed.contents):
                    overruns[name], far = placed.layout.describe_damage(name, placed.contents, after)
                    escaped |= far
            if moved:
                placed.address = 0
                if problem := self._reader.misplacement(name, placed.tensor, name in self._on_host):
                    problems[name] = problem
        notes = "\n".join([*self._changes.values(), *[_SIDE_STREAM] * self._was_on_a_side_stream])
        return Observation(
            outputs=outputs,
            overwritten=overwritten,
            overruns=overruns,
            problems=problems,
            skips=returned.skips,
            aliases=returned.aliases,
            shares=shares,
            numbers=frozenset(returned.numbers),
            texts=frozenset(returned.texts),
            blind={} if self._has_guards else {GUARDS: "its tensors have no guard zones, so `guards` did not run"},
            guarded=guarded,
            notes=dict.fromkeys(outputs, notes) if notes else {},
            escaped=escaped,
        )


def _form_of(tensor: Any) -> object:
    return tuple(tensor.shape), memory_of(tensor).strides if package_of(tensor) else None


def as_elements(tensor: Argument, stored: Array) -> Array:
    """Return a packed tensor unpacked. One that the kernel gave another dtype stays as it is, and fails by that."""
    packing = tensor.packing
    return packing.unpacked(stored) if packing and not packing.why_not_stored(stored) else stored
