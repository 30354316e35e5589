"""Other forms of a call, which its declared shapes cannot describe: other axes, or no tensor to take a size from."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array


class Change(Enum):
    SPLIT = auto()  # an axis becomes two
    DROPPED = auto()  # axes are left out
    ONE = auto()  # an axis has length 1, to be broadcast
    REORDERED = auto()
    LEFT_OUT = auto()  # a tensor that some size follows from is None


@dataclass(frozen=True)
class Form:
    """A change to some tensors of a call. `keep` is the entry that rules it out."""

    change: Change
    axes: tuple[tuple[str, tuple[int, ...]], ...]  # by tensor, the axes that change, or the new order of all
    keep: str
    mode: tuple[str, Any] | None = None  # an argument, and its value in this form

    @property
    def tensors(self) -> list[str]:
        return [name for name, _ in self.axes]

    @property
    def changes_the_rank(self) -> bool:
        return self.change in (Change.SPLIT, Change.DROPPED)

    @property
    def id(self) -> str:
        places = "+".join(f"{name}:{'.'.join(map(str, axes))}" for name, axes in self.axes)
        return ":".join(filter(None, [self.change.name.lower(), places, "=".join(map(str, self.mode or ()))]))

    def applied_to(self, arguments: Arguments) -> dict[str, Any]:
        changed = {name: self._changed(arguments[name], axes) for name, axes in self._present(arguments)}
        for each in changed.values():
            each.flags.writeable = False
        return {**arguments, **changed, **dict([self.mode] if self.mode else [])}

    def usual_form_of(self, arguments: Arguments) -> dict[str, Any]:
        """Return a call of the usual form, which does the same work as `applied_to(arguments)`."""
        changed = {}
        for name, axes in self._present(arguments) if self.change in (Change.DROPPED, Change.ONE) else ():
            first = _first_along(arguments[name], axes)
            changed[name] = np.broadcast_to(first, arguments[name].shape).copy() if self.change is Change.ONE else first
        return {**arguments, **changed}

    def _present(self, arguments: Arguments) -> list[tuple[str, tuple[int, ...]]]:
        return [(name, axes) for name, axes in self.axes if arguments[name] is not None]

    def _changed(self, array: Array, axes: tuple[int, ...]) -> Array:
        match self.change:
            case Change.SPLIT:
                length = array.shape[axes[0]]
                outer = next((each for each in (2, 3, 5, 7) if length % each == 0 and each < length), 1)
                return array.reshape(*array.shape[: axes[0]], outer, length // outer, *array.shape[axes[0] + 1 :])
            case Change.DROPPED:
                return _first_along(array, axes).squeeze(axes)
            case Change.ONE:
                return _first_along(array, axes)
        return array.transpose(axes).copy()


def _first_along(array: Array, axes: tuple[int, ...]) -> Array:
    return array[tuple(slice(1 if axis in axes else None) for axis in range(array.ndim))].copy()
