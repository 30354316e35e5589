"""The binding to FastDeploy's XPU ops, which all live in one module."""

import importlib
import importlib.util
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from conformance import Implementation, LoadRequest, Unavailable, loader

_MODULE = "fastdeploy.model_executor.ops.xpu"


def implementations(name: str, revision: str, takes_cpu_tensors: bool) -> list[Implementation]:
    """What each FastDeploy op has: its reference, our C++ op in `kernel.cc`, and the binding to that revision."""
    binding = loader(lambda request: _bind(request, revision))
    targets = ["paddle:xpu", "paddle:cpu"] if takes_cpu_tensors else ["paddle:xpu"]
    return [
        Implementation("reference"),
        Implementation("cpp", f"kernel.cc:{name}", targets=["paddle:cpu", "paddle:sim"]),
        Implementation("fastdeploy", binding, targets=targets),
    ]


def _bind(request: LoadRequest, revision: str) -> Callable[..., Any]:
    kernel: Callable[..., Any] | None = getattr(_import_ops(), request.op, None)
    if kernel is None:
        raise Unavailable(f"this FastDeploy has no op {request.op} in {_MODULE}; we pin revision {revision}")
    if differences := _differences(kernel, request.arguments):
        raise Unavailable(f"FastDeploy's {request.op} has another signature: {differences}; we pin revision {revision}")
    return lambda *arguments: kernel(*arguments)


def _import_ops() -> Any:
    spec = importlib.util.find_spec("fastdeploy")
    if spec is None:
        raise Unavailable("FastDeploy is not installed")
    # Looking is safer than importing what may be a stranger's package.
    if not any(Path(folder, "model_executor").is_dir() for folder in spec.submodule_search_locations or ()):
        raise Unavailable(
            "the installed `fastdeploy` has no model_executor: it is PyPI's unrelated package of that name, or 1.x, "
            "and not PaddlePaddle's FastDeploy 2"
        )
    try:
        return importlib.import_module(_MODULE)
    except Exception as error:
        raise Unavailable(f"FastDeploy is installed, but its XPU ops cannot be imported: {error!r}") from error


def _differences(kernel: Callable[..., Any], ours: tuple[str, ...]) -> str | None:
    try:
        parameters = inspect.signature(kernel).parameters.values()
    except (TypeError, ValueError):
        return None
    theirs = tuple(parameter.name for parameter in parameters)
    if theirs == ours or any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    added, dropped = [name for name in theirs if name not in ours], [name for name in ours if name not in theirs]
    parts = [f"it {verb} {', '.join(names)}" for verb, names in (("adds", added), ("lacks", dropped)) if names]
    return " and ".join(parts) or f"it takes the same arguments in the order {', '.join(theirs)}"
