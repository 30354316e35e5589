"""Ops share a worker, and each gets surroundings of its own: users' modules, the environment and settings."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.backends.settings import read_settings, write_settings
from conformance.workers.loading.finder import Execute, Finder
from conformance.workers.loading.sources import FILES_PACKAGE, is_library_file


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for the length of the context. None unsets a variable."""
    saved = {name: os.environ.get(name) for name in values}
    assign_variables(values)
    try:
        yield
    finally:
        assign_variables(saved)


def assign_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries that changed, with None for what is gone.

    They are in the order of `after`, because some settings override earlier ones.
    """
    return {name: after.get(name) for name in {**after, **before} if before.get(name) != after.get(name)}


@dataclass
class _State:
    variables: dict[str, str]
    settings: dict[str, Any]
    search_path: list[str]
    folder: Path

    @classmethod
    def now(cls) -> _State:
        return cls(dict(os.environ), read_settings(), list(sys.path), Path.cwd())


@dataclass
class _Changes:
    """What one kernel did to the process."""

    variables: dict[str, Any] = field(default_factory=dict)  # None unsets one
    settings: dict[str, Any] = field(default_factory=dict)
    search_path: list[str] | None = None
    folder: Path | None = None
    modules: dict[str, ModuleType] = field(default_factory=dict)

    @classmethod
    def between(cls, before: _State, after: _State) -> _Changes:
        settings = differences(before.settings, after.settings)
        return cls(
            differences(before.variables, after.variables),
            {name: value for name, value in settings.items() if value is not None},
            after.search_path if after.search_path != before.search_path else None,
            after.folder if after.folder != before.folder else None,
        )

    def apply(self) -> None:
        assign_variables(self.variables)
        write_settings(self.settings)
        sys.modules.update(self.modules)
        if self.search_path is not None:
            sys.path[:] = self.search_path
        if self.folder is not None:
            os.chdir(self.folder)


class Surroundings:
    """`enter` gives a kernel the process as that kernel last left it. `leave` undoes what it did."""

    def __init__(self) -> None:
        self._changes: dict[str, _Changes] = {}
        self._key: str | None = None
        self._outside = _State.now()
        self._modules_outside: set[str] = set()
        self._finder = Finder(self._is_users, self._import_library)

    def enter(self, key: str) -> None:
        if key == self._key:
            return
        self.leave()
        self._key, self._outside, self._modules_outside = key, _State.now(), set(sys.modules)
        self._changes.get(key, _Changes()).apply()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self._finder)

    def leave(self) -> None:
        if self._key is None:
            return
        sys.meta_path.remove(self._finder)
        inside = _State.now()
        changes = _Changes.between(self._outside, inside)
        for name in self._users_modules(sys.modules.keys() - self._modules_outside):
            changes.modules[name] = sys.modules.pop(name)
        _Changes.between(inside, self._outside).apply()
        self._changes[self._key], self._key = changes, None

    def _users_modules(self, names: Iterable[str]) -> list[str]:
        """Return those of the modules that are the user's own, and that are unloaded between ops.

        A package with native code cannot be imported twice, so it stays, like a library.
        """
        files = {name: _file_of(sys.modules[name]) for name in names}
        native = {_top(name) for name, file in files.items() if file.endswith(tuple(EXTENSION_SUFFIXES))}
        # A package with no `__init__.py` has no file, and cannot stay once the package around it has gone.
        files = {name: file or files.get(_top(name), "") for name, file in files.items()}
        return [
            name
            for name, file in files.items()
            if _top(name) == FILES_PACKAGE or (_top(name) not in {*native, "conformance"} and self._is_users(file))
        ]

    def _is_users(self, file: str) -> bool:
        if not file or is_library_file(file):
            return False
        added_folders = [folder for folder in sys.path if folder not in self._outside.search_path]
        # A package from elsewhere is most likely a library that is installed in place.
        is_lone_module = str(Path(file).parent) in sys.path
        return is_lone_module or any(
            Path(file).is_relative_to(each) for each in (str(self._outside.folder), *added_folders)
        )

    def _import_library(self, execute: Execute, module: ModuleType) -> None:
        """Import a library, and keep what its import sets up for every op, as it is imported only once."""
        before = _State.now()
        self._finder.is_inside_a_library = True
        try:
            execute(module)
        finally:
            self._finder.is_inside_a_library = False
        after = _State.now()
        changes = _Changes.between(before, after)
        self._outside.variables.update({name: value for name, value in changes.variables.items() if value is not None})
        self._outside.settings.update(changes.settings)
        self._outside.search_path += [folder for folder in after.search_path if folder not in before.search_path]


def _top(name: str) -> str:
    return name.partition(".")[0]


def _file_of(module: object) -> str:
    """Return a module's file, or "". A package with no `__init__.py` is known by its folder."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if not isinstance(spec, ModuleSpec):
        return ""
    if spec.has_location:
        return str(spec.origin)
    return next(iter(spec.submodule_search_locations or ()), "") if "." not in spec.name else ""
