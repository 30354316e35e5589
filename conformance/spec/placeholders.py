"""Values that stand for something which only a worker can make."""

import math
from dataclasses import dataclass
from typing import Any

#: The values of a `device` constant in a replay.
ON_TARGET, ON_HOST = "target", "host"
#: A constant of this kind holds the leaf of a real tensor, whose last axis has the two parts of each complex number.
COMPLEX = "complex"
#: How the name of such a real tensor ends.
PAIRS = "[re,im]"
#: By the module that holds it, the base class of a framework's layers.
LAYER_CLASSES = {"torch.nn": "Module", "paddle.nn": "Layer"}
#: In the state of a layer, a dict with one of these keys stands for an object, or for a framework's function.
CLASS, FUNCTION = "__class__", "__function__"


@dataclass(frozen=True)
class Constant:
    """A value that JSON has no form for, such as a dtype, a device or a slice."""

    kind: str
    value: Any = None

    def __str__(self) -> str:
        return self.kind if self.value is None else str(self.value)


@dataclass(frozen=True)
class Window:
    """A view of another tensor of the call, for arguments that overlap. Counts are in elements."""

    base: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


#: For an argument that this call leaves out, and that another call gives.
OMITTED = Constant("omitted")


def is_omitted(value: Any) -> bool:
    return isinstance(value, Constant) and value == OMITTED


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
