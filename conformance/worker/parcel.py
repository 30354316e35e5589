"""Carrying Python objects, closures and test functions included, to a process that we started ourselves."""

import contextlib
import importlib
import importlib.util
import pickle
import runpy
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import cloudpickle

#: By module name: its file, and its folders if it is a package.
_Places = Mapping[str, tuple[str | None, list[str] | None]]


@dataclass(frozen=True)
class Parcel:
    payload: bytes
    places: _Places
    home: str | None  # the module to import first, which may register native ops
    script: str | None

    @classmethod
    def wrap(cls, value: Any) -> "Parcel":
        home = getattr(value, "__module__", None)
        main = sys.modules["__main__"]
        script = getattr(main, "__file__", None) if home == "__main__" and _loads_extensions(main) else None
        return cls(cloudpickle.dumps(value), _own_modules(), None if home == "__main__" else home, script)

    def unwrap(self) -> Any:
        sys.meta_path.append(_Finder(self.places))
        if self.home and self.home in self.places:
            importlib.import_module(self.home)
        if self.script:
            with contextlib.suppress(SystemExit):
                runpy.run_path(self.script, run_name="__mp_main__")
        return pickle.loads(self.payload)


class _Finder:
    """Finds the modules that the sender imported by path, as pytest does with test files."""

    def __init__(self, places: _Places) -> None:
        self._places = places

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._places:
            return None
        file, folders = self._places[name]
        if file:
            return importlib.util.spec_from_file_location(name, file, submodule_search_locations=folders)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders or []
        return spec


def _own_modules() -> _Places:
    libraries = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})
    places: dict[str, tuple[str | None, list[str] | None]] = {}
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        file, folders = namespace.get("__file__"), namespace.get("__path__")
        if file is None and folders is not None:
            with contextlib.suppress(Exception):
                places[name] = (file, list(folders))
        elif isinstance(file, str) and not file.startswith(libraries) and name != "__main__":
            places[name] = (file, folders if isinstance(folders, list) else None)
    return places


def _loads_extensions(module: ModuleType) -> bool:
    """A module that cannot be imported by name was built at run time, and only running the script rebuilds it."""
    values = list(vars(module).values())
    names = [value.__name__ for value in values if isinstance(value, ModuleType)]
    names += [getattr(value, "__module__", None) or "builtins" for value in values if callable(value)]
    return any(name not in sys.modules for name in names)
