"""A captured call, in the form in which it is made again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from conformance.model.call import Arguments, Outputs, Setup
from conformance.model.dtypes import Array
from conformance.model.leaves import Leaf, flatten, rebuilt
from conformance.model.placeholders import OMITTED, ON_HOST, ON_TARGET, Constant, Window, dense_strides
from conformance.stored.capture import CapturedCall, read_tensor
from conformance.stored.values import decode_values

#: Arguments that overlap, of which the call changes one, are views of a tensor named `memory[0]` and so on.
SHARED_MEMORY = "memory"


@dataclass(frozen=True)
class Replayed:
    folder: Path
    call: CapturedCall

    @cached_property
    def _windows(self) -> dict[str, Window]:
        tensors = self.call.tensors
        changed = {each.memory for name, each in tensors.items() if name in self.call.mutated} - {None}
        return {
            name: Window(
                f"{SHARED_MEMORY}[{each.memory}]", each.offset, each.shape, each.strides or dense_strides(each.shape)
            )
            for name, each in tensors.items()
            if each.memory in changed
        }

    @property
    def tensors(self) -> list[str]:
        return [self._holder(name) for name in self.call.tensors]

    @property
    def mutated(self) -> list[str]:
        return [self._holder(name) for name in self.call.mutated]

    @property
    def setup(self) -> Setup:
        """If the whole call was on the CPU, every argument moves to the target. Otherwise, CPU tensors stay there."""
        call = self.call
        on_host = [self._holder(name) for name, each in call.tensors.items() if each.place == "cpu"]
        results = [name for name, each in call.returned.items() if each.place == "cpu"]
        return Setup(
            strides={
                name: each.strides for name, each in call.tensors.items() if each.strides and name not in self._windows
            },
            on_host=tuple(results if call.was_on_host else [*on_host, *results]),
        )

    def arguments(self, names: Sequence[str]) -> Arguments:
        """`names` are those of all the op's calls."""
        arguments: dict[str, Any] = dict.fromkeys(names, OMITTED)
        for name, value in decode_values(self.call.values).items():
            leaves = {path: self._moved(each) for path, each in flatten(name, value).items()}
            arguments[name] = rebuilt(name, value, leaves)
        arguments |= {name: window for name, window in self._windows.items() if name in names}
        return arguments | self._arrays({})

    def outputs(self, written: Sequence[str]) -> Outputs:
        after = {name: array for name, array in self._arrays(self.call.mutated).items() if name in written}
        return after | {name: read_tensor(self.folder, each.data) for name, each in self.call.returned.items()}

    def _holder(self, name: str) -> str:
        return self._windows[name].base if name in self._windows else name

    def _moved(self, value: Any) -> Any:
        if isinstance(value, Constant) and value.kind == "device":
            return Constant("device", ON_HOST if value.value == "cpu" and not self.call.was_on_host else ON_TARGET)
        return self._windows.get(value.name, value) if isinstance(value, Leaf) else value

    def _arrays(self, changes: Mapping[str, str]) -> dict[str, Array]:
        arrays = {
            name: read_tensor(self.folder, changes.get(name, each.data)) for name, each in self.call.tensors.items()
        }
        for name, window in self._windows.items():
            part = arrays.pop(name)
            length = max(_end(each) for each in self._windows.values() if each.base == window.base)
            base = arrays.setdefault(window.base, np.zeros(length, part.dtype))
            size = part.itemsize
            strides = [step * size for step in window.strides]
            np.ndarray(window.shape, part.dtype, base, window.offset * size, strides)[...] = part
        return arrays


def _end(window: Window) -> int:
    reach = sum((length - 1) * step for length, step in zip(window.shape, window.strides, strict=True))
    return window.offset + reach + 1
