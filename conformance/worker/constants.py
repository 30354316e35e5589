"""Making the value that a `Constant` stands for."""

from typing import Any

import numpy as np

from conformance.backends.protocol import Backend, Translator
from conformance.model.errors import Unavailable
from conformance.model.placeholders import OMITTED, Constant


def value_of(constant: Constant, backend: Backend) -> Any:
    match constant.kind, constant.value:
        case OMITTED.kind, _:
            return constant
        case "ellipsis", _:
            return ...
        case "slice", ends:
            return slice(*ends)
        case "array", (dtype, shape, items):
            return np.array(items, dtype).reshape(shape)
        case "numpy dtype", name:
            return np.dtype(name)
        case kind, name if isinstance(backend, Translator):
            return backend.constant(kind, name)
        case "dtype", name:
            return np.dtype(name)
    raise Unavailable(f"this backend has no form for an argument that is a {constant.kind}")
