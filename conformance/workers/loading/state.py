"""The variables that a kernel reads. A worker imports its modules afresh, so what a test has set must be sent there.

Each process gives each variable a mark, which is equal where the values are alike.
"""

import argparse
import contextvars
import dis
import functools
import gc
import hashlib
import importlib.util
import inspect
import sys
import threading
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.host_arrays import package_of, to_numpy
from conformance.spec.implementation import Loader
from conformance.spec.op import Op
from conformance.workers.loading.torch_ops import homes_of_ops

# What lies inside these differs between any two processes. `backends/settings.py` has the frameworks' own switches.
_CLOSED = sys.stdlib_module_names | {
    *("conformance", "pytest", "_pytest", "numpy", "scipy", "ml_dtypes", "numba"),
    *("torch", "torch_npu", "triton", "paddle", "pyopencl", "onnxruntime", "jax"),
}
_OPEN_CLASSES = (SimpleNamespace, argparse.Namespace, threading.local)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, np.generic, np.dtype)
# Where a decorator keeps the function: those of `functools`, of Triton, and of a custom op of torch.
_WRAPPED = ("__wrapped__", "fn", "_init_fn")
_SCRIPT, _SCRIPT_IN_A_WORKER = "__main__", "__mp_main__"
_MOST_DEPTH = 12
_ABSENT = "absent"


class Variable(NamedTuple):
    """An attribute of a module, or of a class at the top of a module."""

    module: str
    file: str | None  # two modules of one name are not the same module
    owner: str | None  # the class
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, (self.module, self.owner, self.name)))


def open_modules() -> frozenset[str]:
    return frozenset(name for name in list(sys.modules) if not _is_closed(name))


def marks_behind(code: object, in_the_test: Collection[str]) -> dict[Variable, str]:
    """Return a mark for each variable that this code, or code that it can call, mentions.

    `in_the_test` names the modules that the test's process has. The code may import one only when it is called.
    """
    return marks_of(_Walk(code, in_the_test).variables)


def marks_of(variables: Iterable[Variable]) -> dict[Variable, str]:
    """Return a hash of each variable's value. A variable that this process lacks is left out."""
    values = values_of(variables).items()
    return {each: hashlib.sha256(repr(_described(value, ())).encode()).hexdigest() for each, value in values}


def values_of(variables: Iterable[Variable]) -> dict[Variable, Any]:
    owners = {each: _owner_of(each) for each in variables}
    return {each: vars(owner)[each.name] for each, owner in owners.items() if owner and each.name in vars(owner)}


def assign(values: Mapping[Variable, Any]) -> None:
    """Set each variable. A container or an object is changed in place, as other code may hold it too."""
    for variable, value in values.items():
        owner = _owner_of(variable)
        old = vars(owner).get(variable.name)
        if type(old) is type(value) is list:
            old[:] = value
        elif type(old) is type(value) and type(value) in (dict, set):
            old.clear()
            old.update(value)
        elif type(old) is type(value) and old is not value and _is_open_object(value):
            for name, field in _fields(value).items():
                object.__setattr__(old, name, field)
            for name in _fields(old).keys() - _fields(value).keys():
                object.__delattr__(old, name)
        else:
            setattr(owner, variable.name, value)


def _owner_of(variable: Variable) -> Any:
    names = (_SCRIPT_IN_A_WORKER, _SCRIPT) if variable.module == _SCRIPT else (variable.module,)
    modules = filter(None, map(sys.modules.get, names))
    module = next((each for each in modules if _file_of(each) == variable.file), None)
    return vars(module).get(variable.owner) if module and variable.owner else module


def _file_of(module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return str(Path(file).absolute()) if isinstance(file, str) else None


def _is_closed(module: object) -> bool:
    return not isinstance(module, str) or module.partition(".")[0] in _CLOSED - {_SCRIPT}


def _is_open_object(value: object) -> bool:
    """Return whether we look at the object's fields. A framework's layer counts too, as it holds the weights."""
    kind = type(value)
    is_open = isinstance(value, _OPEN_CLASSES) or not _is_closed(kind.__module__) or hasattr(kind, "forward")
    is_other = isinstance(value, type | ModuleType | Enum) or package_of(value)
    return is_open and not is_other


def _fields(value: Any) -> dict[str, Any]:
    slots = (
        name for kind in type(value).__mro__ for name, each in vars(kind).items() if inspect.ismemberdescriptor(each)
    )
    # A compiled function keeps an address in such a slot.
    fields = {name: getattr(value, name, _ABSENT) for name in slots if not name.endswith("__")}
    return fields | getattr(value, "__dict__", {})


def _cached_settings(cached: Any) -> dict[int, Any]:
    """Return the dicts and objects that a function's `lru_cache` holds.

    A function may cache an object that a test then changes. Any other result is only computed again.
    """
    held = [each for each in gc.get_referents(cached) if each is not vars(cached)]
    if cached.cache_parameters()["maxsize"] is None:
        held = [result for each in held if isinstance(each, dict) for result in each.values()]
    dicts = [each for each in held if isinstance(each, dict) and any(isinstance(x, _PLAIN) for x in each.values())]
    return dict(enumerate([*dicts, *(each for each in held if not callable(each) and _is_open_object(each))]))


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """Return what a value holds, or None where we do not look inside."""
    if isinstance(value, dict | MappingProxyType):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, FunctionType):
        held = [list(map(_contents, value.__closure__ or ())), value.__defaults__, value.__kwdefaults__, vars(value)]
        is_closed = _is_closed(value.__globals__.get("__name__"))
        return vars(value).get("registry") if is_closed else dict(enumerate(held))  # `singledispatch` has one
    if isinstance(value, functools._lru_cache_wrapper):
        return _cached_settings(value)
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, staticmethod | classmethod | property):
        return {"function": value.fget if isinstance(value, property) else value.__func__}
    if isinstance(value, contextvars.ContextVar):
        return {"value": contextvars.copy_context().get(value, _ABSENT)}
    return _fields(value) if _is_open_object(value) else None


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return _ABSENT


def _described(value: Any, around: tuple[int, ...]) -> object:
    """Return plain data that is equal for alike values. `around` holds the ids of the values that this one lies in."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, set | frozenset):
        return sorted(repr(_described(each, around)) for each in value)
    if package_of(value):
        array = to_numpy(value)
        return array.shape, array.dtype.name, array.tolist() if array.dtype.hasobject else zlib.crc32(array.tobytes())
    if id(value) in around or len(around) > _MOST_DEPTH or (parts := _parts(value)) is None:
        return _name_of(value)
    around = (*around, id(value))
    return _name_of(value), [(_described(key, around), _described(each, around)) for key, each in list(parts.items())]


def _name_of(value: Any) -> object:
    if isinstance(value, FunctionType):
        code = value.__code__
        return Path(code.co_filename).name, code.co_firstlineno, code.co_name, code.co_names
    if isinstance(value, Enum) or type(value).__name__ in ("dtype", "device", "DataType", "OpOverload"):
        return str(value)
    package = type(value).__module__.partition(".")[0]
    name = inspect.getattr_static(value, "__name__", None)
    name = getattr(value, "__name__", None) if name is not None else None
    # Triton's decorator gives objects of another class where its interpreter is on.
    return (package if _is_closed(package) else type(value).__qualname__), name if isinstance(name, str) else None


class _Walk:
    """Follows code to the modules and classes that it can reach, and takes the attributes that it mentions."""

    def __init__(self, code: object, in_the_test: Collection[str]) -> None:
        self._in_the_test = in_the_test
        self.variables: list[Variable] = []
        self._words = {"__call__", "__init__", "forward", "backward"}
        self._owners: list[Any] = []
        self._seen: dict[int, object] = {}
        self._taken: set[tuple[int, str]] = set()
        pending = [code]
        while pending:
            while pending:
                pending += self._behind(pending.pop())
            pending = list(self._newly_mentioned())

    def _behind(self, value: Any) -> Iterator[object]:
        if isinstance(value, str):
            self._words.add(value)  # it may choose a function, as in `getattr(kernels, backend)`
        if isinstance(value, _PLAIN) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Op | Loader):
            yield from (value.reference, value.compare) if isinstance(value, Op) else (value.build,)
        elif isinstance(value, ModuleType):
            self._owners.append(value)
        elif isinstance(value, type):
            self._owners += [] if _is_closed(value.__module__) else [value]
            yield from value.__bases__
        else:
            yield from self._behind_an_object(value)

    def _behind_an_object(self, value: Any) -> Iterator[object]:
        if isinstance(value, FunctionType) and not _is_closed(name := value.__globals__.get("__name__")):
            self._words.update(_words_in(value.__code__))
            # A function that was pickled by value has brought its own copy of the globals that it uses.
            home = sys.modules.get(str(name))
            yield home if getattr(home, "__dict__", None) is value.__globals__ else value.__globals__
            for module in _imports_in(value.__code__, value.__globals__.get("__package__")):
                with suppress(Exception):  # the kernel meets that error itself, if it does import the module
                    yield importlib.import_module(module) if module in self._in_the_test else sys.modules.get(module)
        if inspect.isroutine(value) and not _is_closed(getattr(value, "__module__", None)):
            # A function is sent by its name, without what it holds. So the name is a variable too.
            yield from (sys.modules.get(value.__module__), getattr(value, "__name__", None))
        yield type(value)
        yield from (_parts(value) or {}).values()
        yield from (vars(value).get(name) for name in _WRAPPED if isinstance(getattr(value, "__dict__", None), dict))
        for namespace in next((homes for op, homes in homes_of_ops.items() if op is value), ()):
            # Any function there may implement the op.
            yield from (
                each
                for each in namespace.values()
                if inspect.isfunction(each) or hasattr(type(each), "register_kernel")
            )

    def _newly_mentioned(self) -> Iterator[object]:
        for owner in self._owners:
            is_class = isinstance(owner, type)
            name = owner.__module__ if is_class else getattr(owner, "__name__", "")
            file = _file_of(sys.modules.get(name))
            for word in sorted(self._words & vars(owner).keys()):
                value = vars(owner)[word]
                # A test may replace a function of a framework. The framework's other variables are its own affair.
                is_ours = not _is_closed(name) or inspect.isroutine(value) or isinstance(value, ModuleType)
                if is_ours and (id(owner), word) not in self._taken and (callable(value) or word[:2] != "__"):
                    self._taken.add((id(owner), word))
                    module = _SCRIPT if name == _SCRIPT_IN_A_WORKER else name
                    variable = Variable(module, file, owner.__name__ if is_class else None, word)
                    self.variables += [variable] if _owner_of(variable) is owner and _may_be_set(name, value) else []
                    yield value


def _may_be_set(module: str, value: object) -> bool:
    """Return whether a variable of this module is one to send to a worker.

    pytest itself patches some functions of the standard library, and of ours.
    """
    package = module.partition(".")[0]
    return not _is_closed(module) or (package in ("numpy", "torch", "paddle") and not isinstance(value, ModuleType))


def _imports_in(code: CodeType, package: str | None) -> Iterator[str]:
    """The modules that its own import statements may name."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for place, each in enumerate(instructions):
        if each.opname == "IMPORT_NAME":
            level, names = (instructions[place - back].argval for back in (2, 1))
            with suppress(ImportError):
                module = importlib.util.resolve_name("." * level + each.argval, package)
                yield from (module, module.partition(".")[0], *(f"{module}.{name}" for name in names or ()))
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _imports_in(inner, package)


def _words_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_in(constant)
        elif isinstance(constant, str):
            yield constant
