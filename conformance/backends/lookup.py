"""Finding a backend by name: ours, and those that other packages add by entry point."""

from functools import cache
from importlib import import_module
from typing import Any, cast

from conformance.backends.protocol import Backend
from conformance.spec.errors import Unavailable, UsageError, describe_exception, unknown_name
from conformance.spec.target import Target

ENTRY_POINT_GROUP = "conformance.backends"
_OURS = {"numpy": "NumpyBackend", "paddle": "PaddleBackend", "torch": "TorchBackend", "opencl": "OpenCLBackend"}


@cache
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def backend_names() -> list[str]:
    return list(dict.fromkeys([*_OURS, *_entry_points()]))


@cache
def backend_class(name: str) -> type[Backend]:
    if name in _OURS:
        return cast(type[Backend], getattr(import_module(f"conformance.backends.{name}_backend"), _OURS[name]))
    if name not in _entry_points():
        raise unknown_name("backend", name, backend_names())
    try:
        return cast(type[Backend], _entry_points()[name].load())
    except Exception as error:
        raise Unavailable(f"the backend {name} cannot be loaded: {describe_exception(error)}") from error


def usual_targets(backend: str) -> list[Target]:
    try:
        return [Target.parse(text) for text in backend_class(backend).targets]
    except Unavailable:
        return [Target(backend)]


def resolve_target(text: str) -> Target:
    """Complete what the user typed: `paddle` is `paddle:cpu`, and `paddle:xpu` is `paddle:xpu:0`."""
    target = Target.parse(text)
    if target.backend not in backend_names():
        raise _unknown_target(text)
    usual = usual_targets(target.backend)
    same_device = [known for known in usual if known.device == (target.device or usual[0].device)]
    if not same_device:
        # Plug-ins bring devices that we have not heard of, so only the backend can refuse one.
        if usual[0].device is None:
            raise _unknown_target(text)
        return Target(target.backend, target.device, target.index or 0)
    if same_device[0].index is None:
        if target.index:
            raise _unknown_target(text)
        return same_device[0]
    return Target(target.backend, same_device[0].device, target.index or 0)


def _unknown_target(text: str) -> UsageError:
    return unknown_name("target", text, [str(target) for name in backend_names() for target in usual_targets(name)])


def import_framework(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module:
            raise Unavailable(f"{module} is not installed; use your vendor's build or the extra [{extra}]") from None
        raise Unavailable(f"{module} cannot be imported: {describe_exception(error)}") from error


def spelling_hint(target: Target) -> str:
    """For a device that we have not heard of, the nearest name, in case it was mistyped."""
    usual = usual_targets(target.backend)
    if any(known.device == target.device for known in usual):
        return ""
    return f" ({unknown_name('target', f'{target.backend}:{target.device}', map(str, usual))})"


def no_such_device(target: Target, reason: str) -> Unavailable:
    return Unavailable(reason + spelling_hint(target))
