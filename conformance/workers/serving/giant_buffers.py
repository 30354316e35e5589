"""The buffers of a giant call. What it changed is reported at the size of the small call before it."""

from dataclasses import replace
from typing import Any

from conformance.backends.protocol import Backend
from conformance.spec.argument import Trait, packed
from conformance.spec.call import Arguments, Observation, Outputs, Setup
from conformance.spec.dtypes import Array, same_bits
from conformance.workers.serving.buffers import Buffers, as_elements
from conformance.workers.serving.giant import GiantArgument, ReadPiece, Repeats, reader_of
from conformance.workers.serving.messages import Signature


class GiantBuffers(Buffers):
    """Buffers in which the repeated tensors are giant. The others are placed and observed as in any call."""

    def __init__(self, backend: Backend, signature: Signature, setup: Setup, small_outputs: Outputs) -> None:
        super().__init__(backend, signature, setup)
        assert setup.tiling is not None
        self._tiling = setup.tiling
        self._small = packed((*signature.arguments, *signature.returns), small_outputs)
        self._giants: dict[str, GiantArgument] = {}
        self._notes: dict[str, str] = {}

    def place(self, arguments: Arguments, new_buffers: bool) -> dict[str, Any]:
        stored = packed(self._tensors, arguments)
        for tensor in (tensor for tensor in self._tensors if tensor.name in self._tiling.axes):
            name, on_host = tensor.name, Trait.HOST in tensor.traits
            self._giants[name] = GiantArgument(self._backend, name, stored[name], self._tiling, on_host)
            # Most of a pool stays as it was, so the blocks that differ from that are the result.
            if self._tiling.ids_per_row or name not in self._small:
                self._small[name] = stored[name]
        moved = {**arguments, **self._tiling.moved_ids(arguments)}
        others = {name: value for name, value in moved.items() if name not in self._giants}
        tensors = {name: giant.tensor for name, giant in self._giants.items()}
        return {**super().place(others, new_buffers), **tensors, **self._tiling.scalars}

    def observe(self, value: Any) -> Observation:
        observation = super().observe(value)
        for tensor in (tensor for tensor in self._tensors if tensor.name in self._giants):
            name, giant = tensor.name, self._giants[tensor.name]
            folded = self._fold(name, giant.read)
            if tensor.is_output:
                observation.outputs[name] = as_elements(tensor, folded)
            elif not same_bits(folded, self._small[name]):
                observation.overwritten[name] = as_elements(tensor, folded)
            if overrun := giant.overrun():
                observation.overruns[name] = overrun
        return replace(observation, notes=self._notes)

    def _read_returned(self, name: str, tensor: Any) -> Array:
        if name not in self._tiling.axes:
            return super()._read_returned(name, tensor)
        if name not in self._small or self._small[name].shape[self._tiling.axes[name] :][:1] != (self._tiling.rows,):
            raise TypeError("the small call gave none to hold it against")
        shape, expected = getattr(tensor, "shape", ()), Repeats(name, self._small[name], self._tiling).shape
        if tuple(shape) != expected:
            raise TypeError(f"its shape is {list(shape)}, expected {list(expected)}")
        read = reader_of(self._backend, tensor)
        if (dtype := read(0, 1).dtype) != self._small[name].dtype:
            raise TypeError(f"its dtype is {dtype}, expected {self._small[name].dtype}")
        return self._fold(name, read)

    def _fold(self, name: str, read: ReadPiece) -> Array:
        folded = Repeats(name, self._small[name], self._tiling).fold(read)
        if folded.note and not self._tiling.ids_per_row:
            self._notes[name] = folded.note
        return folded.array
