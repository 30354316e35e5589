"""Importing `path/to/file.py:name` and `package.module:name`."""

import importlib
import importlib.util
import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.model.errors import UsageError, unknown_name
from conformance.model.implementation import Implementation
from conformance.model.text import file_name, short_hash

_SOURCE_SUFFIXES = (".py", ".cc", ".cpp")


def split_source(source: str) -> tuple[Path | str, str]:
    """The file or the module's name, and the name inside it."""
    place, _, name = source.rpartition(":")
    if not place or not name:
        raise UsageError(f"{source!r} must look like path/to/file.py:name or package.module:name")
    is_file = place.endswith(_SOURCE_SUFFIXES) or "/" in place
    return (Path(place).expanduser() if is_file else place), name


def anchored(implementation: Implementation, folder: Path) -> Implementation:
    """Make a relative file mean the same from any working directory."""
    if not isinstance(implementation.source, str):
        return implementation
    place, name = split_source(implementation.source)
    if isinstance(place, str):
        return implementation
    return replace(implementation, source=f"{(folder / place).resolve()}:{name}")


def source_text(source: object) -> str | None:
    """How to name a source on the command line. A top-level function can be found by its file and name."""
    if source is None or isinstance(source, str):
        return source
    code, name = getattr(source, "__code__", None), getattr(source, "__qualname__", "<")
    return f"{code.co_filename}:{name}" if code and "<" not in name + code.co_filename else None


def _package_for(folder: Path) -> str:
    """Present a folder and its parent as packages, so that files in it can import their neighbours."""
    parent = f"_conformance_{short_hash(str(folder.parent))}"
    child = folder.name if folder.name.isidentifier() else f"{file_name(folder.name)}_{short_hash(folder.name)}"
    for name, path in ((parent, folder.parent), (f"{parent}.{child}", folder)):
        if name not in sys.modules:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(path)]
            sys.modules[name] = importlib.util.module_from_spec(spec)
    return f"{parent}.{child}"


def import_file(path: Path) -> ModuleType:
    path = path.resolve()
    name = f"{_package_for(path.parent)}.{path.stem.replace('.', '_')}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def import_source(source: str) -> Any:
    place, name = split_source(source)
    # As with `python file.py` and `python -m module`, but last, so that a user's file hides no library.
    folder = str(place.resolve().parent if isinstance(place, Path) else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    found: Any = import_file(place) if isinstance(place, Path) else importlib.import_module(place)
    for part in name.split("."):
        if not hasattr(found, part):
            options = [option for option in dir(found) if callable(getattr(found, option, None))]
            raise UsageError(f"{place}: {unknown_name('name', part, options)}")
        found = getattr(found, part)
    return found
