"""A module of torch, or a layer of Paddle, as plain data: its weights, its attributes and the layers inside it."""

import inspect
import sys
from typing import Any

from conformance.capture.frameworks import NUMPY, framework_of
from conformance.spec.placeholders import CLASS, FUNCTION, LAYER_CLASSES

_PARTS = ("_parameters", "_buffers", "_modules", "_sub_layers")
_CONSTANTS = ("dtype", "device", "DataType", "VarType")
_MOST_DEPTH = 4
_LEFT_OUT = object()


def is_layer_class(kind: Any) -> bool:
    bases = tuple(getattr(sys.modules.get(module), name, ()) for module, name in LAYER_CLASSES.items())
    return inspect.isclass(kind) and issubclass(kind, bases)


def state_of(layer: Any) -> dict[str, Any]:
    """Return a layer's class, weights, attributes and inner layers as a dict.

    An attribute that is no plain data is left out. Most layers do not need it for a call.
    """
    own, kind = vars(layer), type(layer)
    state: dict[str, Any] = {CLASS: f"{kind.__module__}:{kind.__qualname__}"}
    for name, part in (entry for each in _PARTS for entry in own.get(each, {}).items()):
        state[name] = state_of(part) if is_layer_class(type(part)) else part
    return state | _plain_entries(
        {name: each for name, each in own.items() if name not in _PARTS and "hook" not in name}, 0
    )


def _plain_entries(entries: dict[Any, Any], depth: int) -> dict[Any, Any]:
    plain = {key: _plain(each, depth + 1) for key, each in entries.items() if type(key) in (str, int)}
    return {key: each for key, each in plain.items() if each is not _LEFT_OUT}


def _plain(value: Any, depth: int) -> Any:
    if value is None or type(value) in (bool, int, float, str) or type(value).__name__ in _CONSTANTS:
        return value
    if framework := framework_of(value):
        return _LEFT_OUT if framework is NUMPY else value
    if depth > _MOST_DEPTH or is_layer_class(type(value)):
        return _LEFT_OUT
    if isinstance(value, list | tuple):
        parts = [_plain(each, depth + 1) for each in value]
        return _LEFT_OUT if any(each is _LEFT_OUT for each in parts) else parts if type(value) is list else tuple(parts)
    if type(value) is dict:
        return _plain_entries(value, depth)
    if callable(value):
        module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
        is_found = getattr(sys.modules.get(module), name, None) is value
        is_a_frameworks = f"{module.partition('.')[0]}.nn" in LAYER_CLASSES
        return {FUNCTION: f"{module}:{name}"} if is_found and is_a_frameworks else _LEFT_OUT
    # Such as a model's config.
    has_attributes = hasattr(value, "__dict__") and not inspect.ismodule(value) and depth == 1
    return {CLASS: "", **_plain_entries(vars(value), depth)} if has_attributes else _LEFT_OUT
