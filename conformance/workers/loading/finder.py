"""Finding modules in a worker: as Python would, or else where the runner found them."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from conformance.workers.loading.sources import FILES_PACKAGE, FreshLoader, folder_spec, is_library_file

Execute = Callable[[ModuleType], None]


@dataclass(frozen=True)
class Place:
    """Where a module was imported from. pytest imports test files by path, so a name alone may not find it."""

    file: str | None
    folders: list[str] | None  # of a package

    def spec(self, name: str) -> ModuleSpec | None:
        if self.file:
            return importlib.util.spec_from_file_location(name, self.file, submodule_search_locations=self.folders)
        if name.startswith(FILES_PACKAGE) and self.folders:
            return folder_spec(name, Path(self.folders[0]))
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = self.folders or []
        return spec


def places_of_own_modules() -> dict[str, Place]:
    places = {}
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        file, folders = namespace.get("__file__"), namespace.get("__path__")
        if file is None and folders is not None:
            with suppress(Exception):
                places[name] = Place(None, list(folders))
        elif isinstance(file, str) and not is_library_file(file) and name != "__main__":
            places[name] = Place(file, folders if isinstance(folders, list) else None)
    return places


class Finder:
    """An import hook that compiles users' modules afresh, and imports each library through `import_library`."""

    #: By module, as the runner has sent them.
    places: ClassVar[dict[str, Place]] = {}

    def __init__(self, is_users: Callable[[str], bool], import_library: Callable[[Execute, ModuleType], None]) -> None:
        self._is_users, self._import_library = is_users, import_library
        self.is_inside_a_library = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_of_a_library = self.is_inside_a_library or (path and not self._is_users(f"{next(iter(path))}/__init__.py"))
        if is_of_a_library and name not in self.places:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later_finders)), None)
        if spec is None and name in self.places:
            spec = self.places[name].spec(name)
        if spec is None or is_of_a_library or type(spec.loader) is not SourceFileLoader:
            return spec
        loader = spec.loader
        if self._is_users(loader.path) and name.partition(".")[0] != "conformance":
            spec.loader = FreshLoader(name, loader.path)
        elif path is None:

            def execute_once(module: ModuleType) -> None:
                del vars(loader)["exec_module"]
                self._import_library(loader.exec_module, module)

            vars(loader)["exec_module"] = execute_once
        return spec
