"""Carrying Python objects, closures and test functions included, to a process that we started ourselves."""

from __future__ import annotations

import importlib
import importlib.util
import io
import marshal
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from conformance.spec.errors import CannotBeSent, describe_exception
from conformance.workers.loading.finder import Finder, Place, places_of_own_modules
from conformance.workers.loading.sources import exposed_as, run_script, search_also
from conformance.workers.loading.torch_ops import reduced_op


@dataclass(frozen=True)
class Pickled:
    """A value by itself, or a pickle of it, or the name under which a module exposes it."""

    value: Any = None
    payload: bytes | None = None
    name: str | None = None
    home: str | None = None  # the module to import first, which may register native ops
    script: str | None = None  # the same, for a script
    folder: Path | None = None  # where the value's own imports are looked for
    places: Mapping[str, Place] = field(default_factory=dict)

    @classmethod
    def wrap(cls, value: Any, folder: Path | None = None, stand_in: Any = None) -> Pickled:
        """Pickle a value, or else name it by a module that exposes it.

        `stand_in` has all of `value` that the receiver needs, and is pickled in its place.
        """
        places = places_of_own_modules()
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
        Finder.places.update(self.places)
        namespace: Mapping[str, Any] = {}
        if self.home and (self.name or self.home in self.places):
            namespace = vars(importlib.import_module(self.home))
        if self.script:
            namespace = run_script(Path(self.script))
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
        return reduced_op(value) or super().reducer_override(value)


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def _loads_extensions(module: ModuleType) -> bool:
    """Return whether a script holds a module or a function that cannot be imported by name.

    Such a module was built at run time, and only running the script rebuilds it.
    """
    values = list(vars(module).values())
    names = [value.__name__ for value in values if isinstance(value, ModuleType)]
    names += [getattr(value, "__module__", None) or "builtins" for value in values if callable(value)]
    return any(name not in sys.modules for name in names)
