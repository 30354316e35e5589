"""Watching a module's functions. They are replaced as its import ends, so `from ... import` gets them too."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from types import ModuleType
from typing import Any

import wrapt

from conformance.capture.origins import home_of
from conformance.capture.recorder import Recorder
from conformance.capture.watched import Watched
from conformance.files.capture import Home


def watch_module(name: str, module: ModuleType, globs: Sequence[str], recorder: Recorder) -> None:
    """An empty glob stands for the public functions."""
    if not globs:
        return
    wrappers: dict[str, Any] = {}

    def watching(attribute: str, value: Any) -> Any:
        is_named = any(fnmatchcase(attribute, glob or "[!_]*") for glob in globs) and not attribute.startswith("__")
        if not is_named or not _is_a_plain_callable(value):
            return value
        if attribute not in wrappers:
            homes = functools.partial(_homes, name, recorder)
            watched = Watched(attribute, f"{name}:{attribute}", signature=_signature(value), find_homes=homes)
            wrappers[attribute] = wrapped(value, watched, recorder)
        return wrappers[attribute]

    namespace = vars(module)
    for attribute, value in list(namespace.items()):
        namespace[attribute] = watching(attribute, value)
    if look_up := namespace.get("__getattr__"):
        namespace["__getattr__"] = lambda attribute: watching(attribute, look_up(attribute))


def wrapped(function: Any, watched: Watched, recorder: Recorder) -> Any:
    """It is pickled by its name in the watched module, and binds to an instance only if `function` does."""
    if not inspect.isfunction(function) and not inspect.ismethoddescriptor(function):
        return _Proxy(function, watched, recorder)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return recorder.call(watched, function, args, kwargs)

    wrapper.__module__, _, wrapper.__qualname__ = watched.source.partition(":")
    return wrapper


class _Proxy(wrapt.CallableObjectProxy):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], watched: Watched, recorder: Recorder) -> None:
        super().__init__(function)
        self._self_watched, self._self_recorder = watched, recorder

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._self_recorder.call(self._self_watched, self.__wrapped__, args, kwargs)

    def __reduce_ex__(self, protocol: object) -> Any:
        return pkgutil.resolve_name, (self._self_watched.source,)

    def __deepcopy__(self, memo: object) -> "_Proxy":
        return self

    def __copy__(self) -> "_Proxy":
        return self


def _is_a_plain_callable(value: Any) -> bool:
    """Not a class, a type hint, a generator, or a kernel that is launched as `kernel[grid](...)`."""
    if not callable(value) or inspect.isclass(value) or hasattr(type(value), "__getitem__"):
        return False
    is_deferred = inspect.isgeneratorfunction(value) or inspect.iscoroutinefunction(value)
    return not is_deferred and type(value).__module__ != "typing"


def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _homes(module: str, recorder: Recorder) -> list[Home]:
    home = home_of(module, recorder.start)
    return [home] if home and home.root else []
