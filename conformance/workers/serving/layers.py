"""A module of torch, or a layer of Paddle, as a reference. Its weights must be as wide as the floats that it gets."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from conformance.backends.host_arrays import package_of, packages_of
from conformance.spec.leaves import flatten


def framework_of_layer(value: object) -> str | None:
    packages = packages_of(type(value)) if hasattr(value, "forward") else set()
    return next((name for name in ("torch", "paddle") if name in packages), None)


def in_the_floats_of_its_inputs(layer: Any) -> Callable[..., Any]:
    return partial(_call, layer, {})


def _call(layer: Any, copies: dict[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    dtypes = (each.dtype for each in flatten("", (args, kwargs)).values() if package_of(each))
    if (wide := next((each for each in dtypes if str(each).endswith(("float32", "float64"))), None)) is None:
        return layer(*args, **kwargs)
    if wide not in copies:
        copies[wide] = copy.deepcopy(layer)
        copies[wide].to(dtype=wide)
    return copies[wide](*args, **kwargs)
