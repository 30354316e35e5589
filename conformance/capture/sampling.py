"""Which of an op's calls are worth keeping.

Calls that differ only in their floats are alike, and a few of them do. Calls whose integers or flags differ are the
steps of a loop, whose worst faults show late. All of those are kept while that is cheap.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.backends.host_arrays import to_numpy
from conformance.capture.frameworks import framework_of
from conformance.capture.journal import CALLS_PER_SIGNATURE
from conformance.capture.layers import state_of
from conformance.files.capture import SEEN_BEFORE, THINNED
from conformance.spec.dtypes import Array
from conformance.spec.leaves import flatten

_MOST_SIGNATURES = 1000
_TOO_MANY = f"the op has had {_MOST_SIGNATURES:,} signatures"
# Every step is kept up to either of these. Steps that do something new may then take as much again.
_CHEAP_CALLS, _CHEAP_BYTES = 1000, 1 << 30
# Past that, a larger call is judged by its inputs, since it would be copied in vain. Larger integers are not read.
_LIGHT_BYTES, _SMALL_ELEMENTS = 1 << 22, 1 << 16
# Each time that the run doubles in length, about this share of the cheap number of steps is added.
_SPREAD = 1 / 8


@dataclass
class SeenSignature:
    has_state: bool
    tries: int = 0
    problem: str | None = None  # why its latest call could not be captured


@dataclass(frozen=True)
class LoopStep:
    state: str  # a digest of its integers and flags
    number: int
    size: int  # in bytes
    is_wanted: bool  # whatever it does


class KeptCalls:
    def __init__(self, is_layer: bool) -> None:
        self._is_layer = is_layer
        self._signatures: dict[Hashable, SeenSignature] = {}
        self._states: set[tuple[Hashable, str]] = set()  # of the steps that were kept
        self._spent = 0  # bytes that were read
        self._due = self._growth = 0.0  # once the cheap steps are used up
        self._behaviours: Counter[Hashable] = Counter()
        self._latest: Mapping[str, Array] = {}

    def signature(self, key: Hashable, arguments: Any) -> SeenSignature:
        if key not in self._signatures:
            if len(self._signatures) >= _MOST_SIGNATURES:
                return SeenSignature(False, CALLS_PER_SIGNATURE, _TOO_MANY)
            self._signatures[key] = SeenSignature(self._is_layer or bool(_integers_in(_tensors_in(arguments))))
        return self._signatures[key]

    def step(self, key: Hashable, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LoopStep | str:
        """Return a step for a call that may be kept, or the reason if it can be left out before it is made."""
        signature, is_cheap = self._signatures[key], self._has_spent_under(1)
        is_early = signature.tries < CALLS_PER_SIGNATURE
        signature.tries += 1
        if not signature.has_state:
            return LoopStep("", number, 0, is_wanted=True)
        tensors = _tensors_in((args, kwargs))
        integers = {name: x for name, x in _integers_in(tensors).items() if is_cheap or _elements(x) <= _SMALL_ELEMENTS}
        arrays = {name: to_numpy(each) for name, each in integers.items() if _holds_values(each)}
        self._spent += is_cheap * sum(each.nbytes for each in arrays.values())
        state = _digest(arrays, id(args[0]) if self._is_layer else 0)
        if not is_early and (key, state) in self._states:
            return SEEN_BEFORE
        weights = _tensors_in(state_of(args[0])) if self._is_layer else {}
        size = sum(map(_bytes, (*tensors.values(), *weights.values())))
        is_wanted = is_early or is_cheap or number >= self._due
        if size > _LIGHT_BYTES:
            small = {name: each.copy() for name, each in arrays.items() if each.size <= _SMALL_ELEMENTS}
            is_wanted |= self._is_new(self._latest, small)
            self._latest = small
        may_be_new = size <= _LIGHT_BYTES and bool(arrays) and self._has_spent_under(2)
        return LoopStep(state, number, size, is_wanted) if is_wanted or may_be_new else THINNED

    def keeps(self, key: Hashable, step: LoopStep, before: Mapping[str, Array], changed: Mapping[str, Array]) -> bool:
        if not step.state:
            return True
        if not ((step.size <= _LIGHT_BYTES and self._is_new(before, changed)) or step.is_wanted):
            return False
        if step.number >= self._due:
            if self._has_spent_under(1):
                self._growth = 1 + 1 / max(_SPREAD * len(self._states), 1)
            self._due = step.number * self._growth
        self._states.add((key, step.state))
        self._spent += step.size
        return True

    def _has_spent_under(self, times: int) -> bool:
        return len(self._states) < times * _CHEAP_CALLS and self._spent < times * _CHEAP_BYTES

    def _is_new(self, before: Mapping[str, Array], after: Mapping[str, Array]) -> bool:
        """Count what a step did to its integers and flags, and return whether any of that is rare.

        A rare behaviour is kept more than once: when it has been seen 1, 2, 4, 8 or 16 times.
        """
        behaviours = list(_behaviours(before, after))
        self._behaviours.update(behaviours)
        return self._has_spent_under(2) and any(self._behaviours[each] in (1, 2, 4, 8, 16) for each in behaviours)


def _behaviours(before: Mapping[str, Array], after: Mapping[str, Array]) -> Iterator[Hashable]:
    """Yield which tensors change together, which way each goes, and the magnitude of its extremes."""
    changed = []
    for name, new in after.items():
        old = before.get(name)
        if new.dtype.kind not in "biu" or not new.size or old is None or old.shape != new.shape:
            continue
        rises, falls = bool((new > old).any()), bool((new < old).any())
        changed += [name] * (rises or falls)
        yield name, rises, falls
        yield name, *((end < 0, end.bit_length()) for end in (int(new.min()), int(new.max())))
    yield tuple(changed)


def _tensors_in(arguments: Any) -> dict[str, Any]:
    return {name: each for name, each in flatten("", arguments).items() if framework_of(each)}


def _integers_in(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in tensors.items() if any(word in str(x.dtype).lower() for word in ("int", "bool"))}


def _holds_values(tensor: Any) -> bool:
    framework = framework_of(tensor)
    return framework is not None and framework.holds_values(tensor)


def _elements(tensor: Any) -> int:
    return math.prod(tensor.shape)


def _bytes(tensor: Any) -> int:
    return int(tensor.nbytes if isinstance(tensor, np.ndarray) else _elements(tensor) * tensor.element_size())


def _digest(arrays: Mapping[str, Array], layer: int) -> str:
    hasher = hashlib.sha256(str(layer).encode())
    for each in arrays.values():
        hasher.update(np.ascontiguousarray(each).data)
    return hasher.hexdigest()[:16]
