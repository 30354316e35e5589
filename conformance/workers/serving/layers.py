"""Modules of torch and layers of Paddle: as a reference, and made again from the state that a capture holds."""

import copy
import importlib
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from conformance.backends.host_arrays import package_of, packages_of
from conformance.spec import placeholders
from conformance.spec.errors import CannotCall, Unavailable, UsageError
from conformance.spec.leaves import flatten
from conformance.spec.placeholders import CLASS, LAYER_CLASSES
from conformance.spec.text import listed
from conformance.workers.loading.sources import import_source
from conformance.workers.serving.binding import signature_of

_NAMES_OF_A_LAYER = ("self", "module", "layer")


def framework_of_layer(value: object) -> str | None:
    packages = packages_of(type(value)) if hasattr(value, "forward") else set()
    return next((name for name in ("torch", "paddle") if name in packages), None)


def in_the_floats_of_its_inputs(layer: Any) -> Callable[..., Any]:
    """Wrap a layer so that it runs as a copy whose weights are as wide as the floats that it gets."""
    return partial(_call, layer, {})


def _call(layer: Any, copies: dict[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    dtypes = (each.dtype for each in flatten("", (args, kwargs)).values() if package_of(each))
    if (wide := next((each for each in dtypes if str(each).endswith(("float32", "float64"))), None)) is None:
        return layer(*args, **kwargs)
    if wide not in copies:
        copies[wide] = copy.deepcopy(layer)
        copies[wide].to(dtype=wide)
    return copies[wide](*args, **kwargs)


def taking_a_state(kernel: Callable[..., Any], framework: str) -> Callable[..., Any]:
    """Return a function that takes a layer's state, and then the arguments of its `forward`.

    The kernel is a class of layers, a function that takes the layer, or one that takes some of its attributes.
    """
    if f"{framework}.nn" not in LAYER_CLASSES:
        raise Unavailable(f"the {framework} backend has no layers")
    base = getattr(importlib.import_module(f"{framework}.nn"), LAYER_CLASSES[f"{framework}.nn"])
    own_class = kernel if inspect.isclass(kernel) and issubclass(kernel, base) else None
    signature = signature_of(kernel)

    def call(*args: Any, **kwargs: Any) -> Any:
        state, *args_of_forward = args
        if own_class is None and next(iter(signature.parameters), None) not in _NAMES_OF_A_LAYER:
            return kernel(*args_of_forward, **kwargs, **_attributes_for(signature, state, len(args) - 1, kwargs))
        maker, stored = _Maker(base), _class_of(state, base)
        layer = maker.layer(state, stored if stored and issubclass(stored, own_class or base) else own_class or base)
        try:
            return getattr(own_class, "forward", kernel)(layer, *args_of_forward, **kwargs)
        except AttributeError as error:
            if not any(error.obj is each for each in maker.made):
                raise
            held = listed([name for name in state if not name.startswith("_")], most=12)
            raise Unavailable(f"it reads the attribute {error.name}, and the captured layer has only {held}") from None

    call.__module__ = getattr(kernel, "__module__", call.__module__)
    return call


def _attributes_for(
    signature: inspect.Signature, state: Mapping[str, Any], by_position: int, by_name: Mapping[str, Any]
) -> dict[str, Any]:
    """Return values from a layer's state for the parameters that the call does not give.

    A parameter gets the attribute of its name. Those with other names get the weights and then the floats.
    """
    left = [each for each in list(signature.parameters.values())[by_position:] if each.name not in by_name]
    left = [each for each in left if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    found = {each.name: state[each.name] for each in left if each.name in state}
    others = [each for name, each in state.items() if name not in found and (package_of(each) or type(each) is float)]
    unnamed = [each for each in left if each.name not in found]
    required = [each for each in unnamed if each.default is each.empty]
    floats = [each for each in unnamed if each in required or type(each.default) is float]
    for wanted in (floats, required):
        if len(wanted) == len(others) or not wanted:
            return found | {each.name: value for each, value in zip(wanted, others, strict=False)}
    names = listed([name for name in state if not name.startswith("_")], most=12)
    raise CannotCall(f"the layer has no {listed([each.name for each in required])}; name some of these: {names}")


def _class_of(state: Mapping[str, Any], base: type) -> type | None:
    with suppress(UsageError, ImportError):
        if inspect.isclass(found := import_source(state[CLASS])) and issubclass(found, base):
            return found
    return None


class _Maker:
    """Makes layers from their captured state. No class's own `__init__` runs, as nobody knows its arguments."""

    def __init__(self, base: Any) -> None:
        self._base = base
        self.made: list[Any] = []

    def layer(self, state: Mapping[str, Any], kind: Any) -> Any:
        layer = object.__new__(kind)
        self._base.__init__(layer)
        own = vars(layer)
        for name, value in ((name, self._value(each)) for name, each in state.items() if name != CLASS):
            parts = own.get("_modules", own.get("_sub_layers")) if isinstance(value, self._base) else own
            (own["_parameters"] if package_of(value) else parts)[name] = value
        self.made.append(layer)
        return layer

    def _value(self, value: Any) -> Any:
        match value:
            case list() | tuple():
                return type(value)(map(self._value, value))
            case {placeholders.FUNCTION: str(source)} if (
                f"{source.replace(':', '.').partition('.')[0]}.nn" in LAYER_CLASSES
            ):
                return import_source(source)
            case {placeholders.CLASS: ""}:
                self.made.append(made := SimpleNamespace())
                vars(made).update({name: self._value(each) for name, each in value.items() if name != CLASS})
                return made
            case {placeholders.CLASS: name}:
                if (kind := _class_of(value, self._base)) is None:
                    raise Unavailable(f"the layer has a part of the class {name}, which cannot be imported")
                return self.layer(value, kind)
            case dict():
                return {key: self._value(each) for key, each in value.items()}
        return value
