"""Carrying Python objects, closures and test functions included, to a process that we started ourselves."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import marshal
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from conformance.declaration.sources import FILES_PACKAGE, exposed_as, folder_spec, is_library_file, search_also
from conformance.model.errors import UsageError, describe_exception


class CannotBeSent(UsageError):
    """An object can neither be pickled nor be found again by its name."""


@dataclass(frozen=True)
class _Place:
    """Where a module was imported from."""

    file: str | None
    folders: list[str] | None  # of a package


@dataclass(frozen=True)
class Parcel:
    """A value by itself, or a pickle of it, or the name under which a module exposes it."""

    value: Any = None
    payload: bytes | None = None
    name: str | None = None
    home: str | None = None  # the module to import first, which may register native ops
    script: str | None = None  # the same, for a script
    folder: Path | None = None  # where the value's own imports are looked for
    places: Mapping[str, _Place] = field(default_factory=dict)

    @classmethod
    def wrap(cls, value: Any, folder: Path | None = None, stand_in: Any = None) -> Parcel:
        """`stand_in` has all of `value` that the receiver needs, and is pickled in its place."""
        places = _own_modules()
        try:
            payload, name = _pickled(value if stand_in is None else stand_in), None
            home = getattr(value, "__module__", None)
        except Exception as error:
            if (exposed := exposed_as(value)) is None:
                raise CannotBeSent(f"it cannot be sent to a worker: {describe_exception(error)}") from error
            payload, (home, name) = None, exposed
        if home != "__main__":
            return cls(payload=payload, name=name, home=home, folder=folder, places=places)
        main = sys.modules["__main__"]
        script = getattr(main, "__file__", None) if name or _loads_extensions(main) else None
        return cls(payload=payload, name=name, script=script, folder=folder, places=places)

    def unwrap(self) -> Any:
        if self.folder is not None:
            search_also(self.folder)
        if self.payload is None and self.name is None:
            return self.value
        _FINDER.places.update(self.places)
        if _FINDER not in sys.meta_path:
            sys.meta_path.append(_FINDER)
        namespace: Mapping[str, Any] = {}
        if self.home and (self.name or self.home in self.places):
            namespace = vars(importlib.import_module(self.home))
        if self.script:
            namespace = _run_script(self.script)
        return namespace[self.name] if self.name else pickle.loads(self.payload or b"")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops the name of a function's file, which tracebacks and JIT compilers need.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        # Paddle replaces some of its modules with objects of a class of its own, which cloudpickle does not know.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            name = next((name for name, module in list(sys.modules.items()) if module is value), None)
            if name is not None:
                return importlib.import_module, (name,)
        return super().reducer_override(value)


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def _run_script(script: str) -> Mapping[str, Any]:
    """A script may end with `exit`, and what it defined until then is still wanted."""
    module = sys.modules["__mp_main__"] = ModuleType("__mp_main__")
    module.__file__ = script
    with contextlib.suppress(SystemExit):
        exec(compile(Path(script).read_bytes(), script, "exec"), vars(module))
    return vars(module)


class _Finder:
    """Finds the modules that the sender imported by path, as pytest does with test files."""

    def __init__(self) -> None:
        self.places: dict[str, _Place] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (place := self.places.get(name)) is None:
            return None
        if place.file:
            return importlib.util.spec_from_file_location(name, place.file, submodule_search_locations=place.folders)
        if name.startswith(FILES_PACKAGE) and place.folders:
            return folder_spec(name, Path(place.folders[0]))
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = place.folders or []
        return spec


_FINDER = _Finder()


def _own_modules() -> dict[str, _Place]:
    places = {}
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        file, folders = namespace.get("__file__"), namespace.get("__path__")
        if file is None and folders is not None:
            with contextlib.suppress(Exception):
                places[name] = _Place(None, list(folders))
        elif isinstance(file, str) and not is_library_file(file) and name != "__main__":
            places[name] = _Place(file, folders if isinstance(folders, list) else None)
    return places


def _loads_extensions(module: ModuleType) -> bool:
    """A module that cannot be imported by name was built at run time, and only running the script rebuilds it."""
    values = list(vars(module).values())
    names = [value.__name__ for value in values if isinstance(value, ModuleType)]
    names += [getattr(value, "__module__", None) or "builtins" for value in values if callable(value)]
    return any(name not in sys.modules for name in names)
