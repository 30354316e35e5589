"""Holding on to what a kernel returned, as its caller may. A later call must leave that as it is."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.backends.host_arrays import memory_of, package_of
from conformance.backends.protocol import Backend
from conformance.spec.dtypes import Array, bits, same_bits

# A kernel may take turns between a few buffers.
_CALLS_HELD = 4


def share_memory(backend: Backend, one: Any, other: Any) -> bool:
    if package_of(one) and package_of(other):
        return memory_of(one).overlaps(memory_of(other))
    return backend.address(one) == backend.address(other)


@dataclass(frozen=True)
class _Held:
    name: str
    tensor: Any
    contents: Array


class HeldResults:
    """The results of the last few calls of one sequence, each with a copy of its contents."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._calls: deque[list[_Held]] = deque(maxlen=_CALLS_HELD)
        self._constants: set[str] = set()

    def changed_by(
        self, results: Mapping[str, Any], contents: Mapping[str, Array], call_again: Callable[[], object]
    ) -> set[str]:
        """Return the names of the earlier results that the call with these `results` wrote to."""
        changed = set()
        for age, call in enumerate(reversed(self._calls)):
            for held in (each for each in call if each.name not in changed):
                is_back = any(share_memory(self._backend, held.tensor, each) for each in results.values())
                if (is_back or not age) and not same_bits(self._backend.read(held.tensor), held.contents):
                    changed.add(held.name)
                elif is_back and held.name not in self._constants:
                    (changed if self._is_rewritten(held, call_again) else self._constants).add(held.name)
        self._calls.append([_Held(name, tensor, contents[name]) for name, tensor in results.items()])
        return changed

    def _is_rewritten(self, held: _Held, call_again: Callable[[], object]) -> bool:
        """Return whether further calls write to a held result. A marker in it tells.

        Equal values alone do not: they may be a constant that the kernel keeps, or may have been written again.
        """
        contents = held.contents
        marker = np.asarray(~contents if contents.dtype == bool else ~bits(contents)).view(contents.dtype)
        try:
            self._backend.write(held.tensor, marker)
        except (ValueError, RuntimeError):  # nothing may write to it
            return False
        marked = self._backend.read(held.tensor)
        for _ in range(_CALLS_HELD):
            call_again()
        self._backend.synchronize()
        is_rewritten = not same_bits(self._backend.read(held.tensor), marked)
        self._backend.write(held.tensor, contents)
        return is_rewritten
