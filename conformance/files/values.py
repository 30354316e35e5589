"""The arguments of a call that are not arrays, as JSON. Bundles and captures both store them so."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.spec.call import Arguments
from conformance.spec.errors import UsageError
from conformance.spec.leaves import Leaf
from conformance.spec.placeholders import Constant, Window


def encode_values(arguments: Arguments) -> dict[str, Any]:
    return {name: _encode(value) for name, value in arguments.items() if not isinstance(value, np.ndarray)}


def decode_values(encoded: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _decode(name, value) for name, value in encoded.items()}


def _encode(value: Any) -> Any:
    if type(value) is float and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, np.generic):
        return {"numpy": value.dtype.name if value.dtype.kind != "U" else "str", "value": _encode(value.item())}
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return _encode(Constant("numpy dtype", np.dtype(value).name))
    if type(value) is complex:
        return {"complex": _encode([value.real, value.imag])}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [_encode(list(pair)) for pair in value.items()]}
    if isinstance(value, Leaf):
        return {"leaf": value.name}
    if isinstance(value, Constant):
        return {"constant": value.kind, "value": _encode(value.value)}
    if isinstance(value, Window):
        return {"window": _encode([value.base, value.offset, value.shape, value.strides])}
    return {"object": type(value).__name__}


def _decode(name: str, value: Any) -> Any:
    match value:
        case list():
            return [_decode(name, item) for item in value]
        case {"tuple": list(items)}:
            return tuple(_decode(name, items))
        case {"dict": list(pairs)}:
            return dict(_decode(name, pairs))
        case {"leaf": str(leaf)}:
            return Leaf(leaf)
        case {"float": "inf" | "-inf" | "nan" as number}:
            return float(number)
        case {"numpy": str(dtype), "value": inner}:
            return np.dtype(dtype).type(_decode(name, inner))
        case {"complex": [_, _] as parts}:
            return complex(*_decode(name, parts))
        case {"constant": str(kind), "value": inner}:
            return Constant(kind, _decode(name, inner))
        case {"window": [_, _, _, _] as fields}:
            return Window(*_decode(name, fields))
        case dict():
            raise UsageError(f"the argument {name} held a Python object ({value.get('object')}), which it cannot store")
    return value
