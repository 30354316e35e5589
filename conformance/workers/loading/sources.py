"""Importing `path/to/file.py:name` and `package.module:name`, and running a script."""

import __future__

import ast
import importlib
import importlib.util
import math
import pkgutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from conformance.backends.emulator.project import is_device_source
from conformance.spec.errors import UsageError, unknown_name
from conformance.spec.implementation import Implementation
from conformance.spec.text import file_name, short_hash

#: Files that are imported by path live in this package, whose subpackages mirror the folders on disk.
FILES_PACKAGE = "_conformance_files"
# Without `.xpu`, which also ends the names of modules. `anchored_source` finds such a file.
_SOURCE_SUFFIXES = (".py", ".cc", ".cpp", ".cu")


def split_source(source: str) -> tuple[Path | str, str]:
    """The file or the module's name, and the name inside it."""
    place, _, name = source.rpartition(":")
    if not place or not name:
        raise UsageError(f"{source!r} must look like path/to/file.py:name or package.module:name")
    if not (place.endswith(_SOURCE_SUFFIXES) or "/" in place):
        return place, name
    try:
        return Path(place).expanduser(), name
    except RuntimeError:
        raise UsageError(f"{source}: there is no such home folder") from None


def join_source(place: Path, shown: str, name: str) -> str:
    """Return `shown:name`, with a slash where a folder or an `.xpu` file would otherwise look like a module."""
    source = f"{shown}{'/' * place.is_dir()}:{name}"
    return source if isinstance(split_source(source)[0], Path) else f"./{source}"


def names_device_source(source: object) -> bool:
    return isinstance(source, str) and is_device_source(split_source(source)[0])


def anchored_source(source: str, folder: Path) -> str:
    """Make a relative file mean the same from any working directory."""
    place, name = split_source(source)
    path = folder / place
    # A folder with no `__init__.py` holds no name as a module.
    is_device_code = is_device_source(path) and path.exists() and not (path / "__init__.py").exists()
    return f"{path.resolve()}:{name}" if isinstance(place, Path) or is_device_code else source


def anchored(implementation: Implementation, folder: Path) -> Implementation:
    if not isinstance(implementation.source, str):
        return implementation
    return replace(implementation, source=anchored_source(implementation.source, folder))


def source_text(source: object) -> str | None:
    """How to name a source on the command line, where some module exposes it."""
    if source is None or isinstance(source, str):
        return source
    if (exposed := exposed_as(source)) is None:
        return None
    module, name = exposed
    file = sys.modules[module].__file__
    return f"{Path(file).resolve()}:{name}" if file and not is_library_file(file) else f"{module}:{name}"


def exposed_as(value: object) -> tuple[str, str] | None:
    """A module that holds the value, and its name there. The user's modules are asked before libraries."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    modules = [name for name, file in files.items() if isinstance(file, str) and name != "__mp_main__"]
    home = getattr(value, "__module__", None)
    for module in sorted(modules, key=lambda name: (name != home, is_library_file(str(files[name])))):
        for name, candidate in list(vars(sys.modules[module]).items()):
            if candidate is value:
                return module, name
    return None


def is_library_file(file: str) -> bool:
    return file.startswith(_library_folders()) or "/site-packages/" in file or "/dist-packages/" in file


@cache
def _library_folders() -> tuple[str, ...]:
    return tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})


def search_also(folder: Path) -> None:
    """Add a folder to `sys.path`, as `python file.py` does, but last, so that a user's file hides no library.

    It does come before another folder of the user's that has a module of the same name.
    """
    neighbours = _module_names(folder)
    own_folders = (entry for entry in sys.path if not is_library_file(f"{entry}/") and Path(entry).resolve() != folder)
    rival = next((entry for entry in own_folders if neighbours & _module_names(Path(entry))), None)
    if rival is not None:
        sys.path.insert(sys.path.index(rival), str(folder))
    top = folder
    while (top / "__init__.py").is_file() and top != top.parent:
        top = top.parent
    for each in map(str, (folder, top, Path.cwd())):
        if each not in sys.path:
            sys.path.append(each)


def _module_names(folder: Path) -> set[str]:
    return {module.name for module in pkgutil.iter_modules([str(folder)])}


@contextmanager
def _namesakes_hidden(folder: Path) -> Iterator[None]:
    """Hide the user's imported modules that have the name of a module in `folder`, so that none stands in for it."""
    hidden = {}
    for name in _module_names(folder) & sys.modules.keys():
        file = getattr(sys.modules[name], "__file__", None)
        if (
            file
            and name != "conformance"
            and not is_library_file(file)
            and not _is_inside(sys.modules[name], folder / name)
        ):
            hidden[name] = sys.modules.pop(name)
    try:
        yield
    finally:
        sys.modules.update(hidden)


@contextmanager
def neighbours_importable(folder: Path) -> Iterator[None]:
    """Let a file import those beside it. They are forgotten afterwards, as another folder may reuse their names."""
    search_path, modules = list(sys.path), set(sys.modules)
    search_also(folder)
    try:
        with _namesakes_hidden(folder):
            yield
    finally:
        added = [entry for entry in sys.path if entry not in search_path and entry != str(folder)]
        sys.path[:] = [*search_path, *added]
        if str(folder) not in search_path:
            for name in sys.modules.keys() - modules:
                if _is_inside(sys.modules[name], folder / name.partition(".")[0]):
                    del sys.modules[name]


def _is_inside(module: object, stem: Path) -> bool:
    """Whether the module is `stem.py`, or lies in the package `stem`."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if not isinstance(spec, ModuleSpec):
        return False
    if spec.origin is None:
        return stem.is_dir()
    return spec.origin == f"{stem}.py" or Path(spec.origin).is_relative_to(stem)


class _FolderLoader(Loader):
    """Loads a folder as a package. Its `__init__.py` may import a framework, so it runs only when a name is needed."""

    def exec_module(self, module: ModuleType) -> None:
        folder = Path(module.__path__[0])

        def look_up(name: str) -> Any:
            is_submodule = (folder / f"{name}.py").is_file() or (folder / name).is_dir()
            is_asked_by_python = name.startswith("__") and name not in ("__all__", "__version__")
            if is_submodule or is_asked_by_python:
                raise AttributeError(name)
            del vars(module)["__getattr__"]
            module.__file__ = str(folder / "__init__.py")
            SourceFileLoader(module.__name__, module.__file__).exec_module(module)
            return getattr(module, name)

        if (folder / "__init__.py").is_file():
            vars(module)["__getattr__"] = look_up


class FreshLoader(SourceFileLoader):
    """Compiles a module from its source each time.

    Cached bytecode is stale after an edit that keeps the file's size and falls in the same second.
    """

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def folder_spec(name: str, folder: Path) -> ModuleSpec:
    spec = ModuleSpec(name, _FolderLoader(), is_package=True)
    spec.submodule_search_locations = [str(folder)]
    return spec


def _package_for(folder: Path) -> str:
    """Present a folder and all above it as packages, so that relative imports work in its files."""
    name = FILES_PACKAGE if folder == folder.parent else f"{_package_for(folder.parent)}.{_identifier(folder.name)}"
    if name not in sys.modules:
        _execute(folder_spec(name, folder))
    return name


def _identifier(word: str) -> str:
    return word if word.isidentifier() else f"_{file_name(word).replace('-', '_')}_{short_hash(word)}"


def _execute(spec: ModuleSpec) -> ModuleType:
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module


def import_file(path: Path, loader: type[SourceFileLoader] = SourceFileLoader) -> ModuleType:
    path = path.resolve()
    if path.suffix != ".py":
        raise UsageError(f"{path} is not a Python file")
    # A folder of the same name would take the module's place.
    stem = f"{path.stem}.py" if path.with_suffix("").is_dir() else path.stem
    name = f"{_package_for(path.parent)}.{_identifier(stem)}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(
        name, path, loader=loader(name, str(path)), submodule_search_locations=None
    )
    assert spec is not None
    return _execute(spec)


def import_source(source: str) -> Any:
    place, name = split_source(source)
    found: Any
    if isinstance(place, Path):
        search_also(place.resolve().parent)
        with _namesakes_hidden(place.resolve().parent):
            found = import_file(place, FreshLoader)
    else:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        found = importlib.import_module(place)
    for part in name.split("."):
        if not hasattr(found, part):
            options = [option for option in dir(found) if callable(getattr(found, option, None))]
            raise UsageError(f"{place}: {unknown_name('name', part, options)}")
        found = getattr(found, part)
    return found


def already_imported(source: str) -> Any:
    """Return what a source names, if the program itself has imported that module. Otherwise None."""
    place, name = split_source(source)
    if isinstance(place, Path):
        own = {key: each for key, each in list(sys.modules.items()) if not key.startswith((FILES_PACKAGE, "__"))}
        place = next(
            (key for key, each in own.items() if getattr(each, "__dict__", {}).get("__file__") == str(place)), ""
        )
    return import_source(f"{place}:{name}") if place in sys.modules else None


def run_script(
    script: Path, before_line: float = math.inf, on_error: Callable[[int, BaseException], None] | None = None
) -> dict[str, Any]:
    """What a script defines, with the part under its main guard left out. `exit` ends the script, and nothing else.

    With `on_error`, a statement that raises or exits is reported to it with its line, and the script goes on.
    """
    module = sys.modules["__mp_main__"] = ModuleType("__mp_main__")
    module.__file__ = str(script)
    future_flags = 0
    for statement in ast.parse(script.read_bytes(), script).body:
        if (statement.end_lineno or 0) >= before_line:
            break
        try:
            code = compile(ast.Module([statement], []), script, "exec", future_flags, dont_inherit=True)
            future_flags |= code.co_flags & __future__.annotations.compiler_flag
            exec(code, vars(module))
        except (Exception, SystemExit) as error:
            if on_error is not None:
                on_error(statement.lineno, error)
            elif isinstance(error, SystemExit):
                break
            else:
                raise
    return vars(module)
