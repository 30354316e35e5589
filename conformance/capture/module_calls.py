"""Watching a module's functions and layers, from the moment that its import ends."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from types import FunctionType, MethodType, ModuleType
from typing import Any

import wrapt

from conformance.capture.layers import is_layer_class
from conformance.capture.origins import home_of
from conformance.capture.recorder import Recorder
from conformance.capture.watched import Watched
from conformance.files.capture import Home
from conformance.workers.loading.sources import is_library_file

#: What each function that is watched in place calls. Its new code has only its place here.
CALLS: list[Callable[..., Any]] = []
# The code of a function must have as many free variables as its closure has cells.
_RELAY = """
def enclosing({free}):
    def relay(*_relayed, **_relayed_by_name):
        __tracebackhide__ = True
        from conformance.capture.module_calls import CALLS as _relayed_to
        return _relayed_to[{place}](*_relayed, **_relayed_by_name)
        [{free}]
    return relay
"""
_OUR_FRAMES = 16


def watch_module(name: str, module: ModuleType, globs: Sequence[str], recorder: Recorder) -> None:
    """Watch the module's functions and layers whose names match `globs`.

    An empty glob stands for the public functions. A layer is watched only if a glob names it.
    """
    if not globs:
        return
    namespace, watchers = vars(module), dict[int, tuple[Any, Any]]()

    def watching(attribute: str, value: Any) -> Any:
        is_layer = is_layer_class(value)
        patterns = [glob or "[!_]*" for glob in globs if glob or not is_layer]
        is_named = any(fnmatchcase(attribute, each) for each in patterns) and not attribute.startswith("__")
        if not is_named or not (is_layer or _is_a_plain_callable(value)):
            return value
        if id(value) not in watchers:
            homes = functools.partial(_homes, name, recorder)
            signature = _signature(value.forward if is_layer else value)
            watched = Watched(
                attribute, f"{name}:{attribute}", signature=signature, find_homes=homes, is_layer=is_layer
            )
            watchers[id(value)] = value, _watcher(value, watched, recorder, namespace)
        return watchers[id(value)][1]

    # A function with several names is known by its own.
    for attribute, value in sorted(namespace.items(), key=lambda each: not _is_own_name(*each)):
        namespace[attribute] = watching(attribute, value)
    if look_up := namespace.get("__getattr__"):
        namespace["__getattr__"] = lambda attribute: watching(attribute, look_up(attribute))


def _is_own_name(attribute: str, value: Any) -> bool:
    return type(value) is FunctionType and value.__name__ == attribute


def _watcher(value: Any, watched: Watched, recorder: Recorder, namespace: dict[str, Any]) -> Any:
    """Return what takes the value's place in its module. Where it can be, that is the value itself."""
    if watched.is_layer:
        _watch_layers(value, watched, recorder)
        return value
    if type(value) is FunctionType and _can_be_watched_in_place(value, watched.source):
        _watch_in_place(value, watched, recorder)
        return value
    proxy = _Proxy(value, watched, recorder)
    if watched.name in namespace:
        put = functools.partial(namespace.__setitem__, watched.name)
        watched.step_aside = functools.partial(_stepping_aside, put, value, proxy)
    return proxy


def _can_be_watched_in_place(function: FunctionType, source: str) -> bool:
    """Return whether the function's code may be replaced: it is the watched package's or the user's own.

    Another library's function has other callers. With Numba imported the answer is no, as Numba reads bytecode.
    """
    is_of_the_package = str(function.__module__).partition(".")[0] == source.replace(":", ".").partition(".")[0]
    file = getattr(sys.modules.get(function.__module__), "__file__", None)
    return (is_of_the_package or (file is not None and not is_library_file(file))) and "numba" not in sys.modules


def _watch_in_place(function: FunctionType, watched: Watched, recorder: Recorder) -> None:
    """Give the function new code. So it stays the same object, in every table that holds it."""
    code, made = function.__code__, dict[str, Any]()
    original = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(original, name, getattr(function, name))
    exec(_RELAY.format(free=", ".join(code.co_freevars), place=len(CALLS)), made)
    CALLS.append(wrapped(original, watched, recorder))
    relay = made["enclosing"](*code.co_freevars).__code__
    relay = relay.replace(co_name=code.co_name, co_filename=code.co_filename, co_firstlineno=code.co_firstlineno)
    vars(function).update({"__wrapped__": original, "__signature__": watched.signature, **vars(function)})
    function.__code__ = relay
    watched.step_aside = functools.partial(
        _stepping_aside, functools.partial(setattr, function, "__code__"), code, relay
    )


@contextmanager
def _stepping_aside(put: Callable[[Any], None], theirs: Any, ours: Any) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _OUR_FRAMES)
    put(theirs)
    try:
        yield
    finally:
        put(ours)
        if sys.getrecursionlimit() == limit + _OUR_FRAMES:
            sys.setrecursionlimit(limit)


def _watch_layers(kind: Any, watched: Watched, recorder: Recorder) -> None:
    forward = kind.forward

    @functools.wraps(forward)
    def watched_forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return recorder.call(watched, forward, (self, *args), kwargs)

    vars(watched_forward)["__signature__"] = watched.signature
    kind.forward = watched_forward


def wrapped(function: Any, watched: Watched, recorder: Recorder) -> Any:
    """Return a wrapper that calls `function` through the recorder.

    It is pickled by its name in the watched module, and binds to an instance only if `function` does.
    """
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

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if binds else self

    def __reduce_ex__(self, protocol: object) -> Any:
        return pkgutil.resolve_name, (self._self_watched.source,)

    def __deepcopy__(self, memo: object) -> "_Proxy":
        return self

    def __copy__(self) -> "_Proxy":
        return self


def _is_a_plain_callable(value: Any) -> bool:
    """Return whether the value is a callable that gives its result when it is called.

    That leaves out a class, a type hint, a generator, and a kernel that is launched as `kernel[grid](...)`.
    """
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
