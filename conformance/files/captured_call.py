"""A captured call, in the form in which it is made again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from conformance.files.capture import CapturedCall
from conformance.files.captured_tensors import Tensors
from conformance.files.values import decode_values
from conformance.spec.call import Arguments, Outputs, Setup
from conformance.spec.dtypes import Array
from conformance.spec.leaves import flatten, rebuilt
from conformance.spec.memory import Placement, in_shared_memory, setup_of, windows_of, with_windows
from conformance.spec.placeholders import OMITTED, ON_HOST, ON_TARGET, Constant, Window


@dataclass(frozen=True)
class Replayed:
    stored: Tensors
    call: CapturedCall

    @cached_property
    def _placements(self) -> dict[str, Placement]:
        return {name: each.placement for name, each in self.call.tensors.items()}

    @cached_property
    def _windows(self) -> dict[str, Window]:
        """By name, the tensors that are views of shared memory.

        Tensors that overlap are one tensor only where the call changes one of them.
        """
        return windows_of(self._placements, {self._placements[name].group for name in self.call.mutated})

    @property
    def tensors(self) -> list[str]:
        return [self._holder(name) for name in self.call.tensors]

    @property
    def mutated(self) -> list[str]:
        return [self._holder(name) for name in self.call.mutated]

    @property
    def setup(self) -> Setup:
        """How the tensors are laid out, and which of them stay on the host.

        If the whole call was on the CPU, every argument moves to the target. Otherwise, CPU tensors stay there.
        """
        call = self.call
        on_host = [self._holder(name) for name, each in call.tensors.items() if each.place == "cpu"]
        results = [name for name, each in call.returned.items() if each.place == "cpu"]
        setup = setup_of(self._placements, self._windows)
        return replace(setup, on_host=tuple(results if call.was_on_host else [*on_host, *results]))

    def arguments(self, names: Sequence[str]) -> Arguments:
        """Return the call's arguments. `names` are those of all the op's calls, and any that it lacks is `OMITTED`."""
        arguments: dict[str, Any] = dict.fromkeys(names, OMITTED)
        for name, value in decode_values(self.call.values).items():
            leaves = {path: self._moved(each) for path, each in flatten(name, value).items()}
            arguments[name] = with_windows(name, rebuilt(name, value, leaves), self._windows)
        arguments |= {name: window for name, window in self._windows.items() if name in names}
        return arguments | self._arrays({})

    def outputs(self, written: Sequence[str]) -> Outputs:
        after = {name: array for name, array in self._arrays(self.call.mutated).items() if name in written}
        return after | {name: self.stored.read(each.data) for name, each in self.call.returned.items()}

    def _holder(self, name: str) -> str:
        return self._windows[name].base if name in self._windows else name

    def _moved(self, value: Any) -> Any:
        if isinstance(value, Constant) and value.kind == "device":
            return Constant("device", ON_HOST if value.value == "cpu" and not self.call.was_on_host else ON_TARGET)
        return value

    def _arrays(self, changes: Mapping[str, str]) -> dict[str, Array]:
        arrays = {name: self.stored.read(changes.get(name, each.data)) for name, each in self.call.tensors.items()}
        return in_shared_memory(arrays, self._windows)
