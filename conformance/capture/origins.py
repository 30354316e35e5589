"""Where in the program a call comes from, and where its callable does. No path here is absolute."""

import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from conformance.files.capture import Home
from conformance.spec.placeholders import LAYER_CLASSES
from conformance.workers.loading.sources import is_library_file

_OURS = str(Path(__file__).parent)
_NAMES_OF_PARTS = {"Module": "named_modules", "Layer": "named_sublayers"}
_SCRIPTS = ("__main__", "__mp_main__")


@dataclass(frozen=True)
class CallSite:
    layer: str | None
    test: str | None
    line: str | None


def way_to(path: Path, start: Path) -> str | None:
    """The relative path. None if the two share only the root, as it would then give away an absolute path."""
    path, start = path.resolve(), start.resolve()
    return None if os.path.commonpath([path, start]) == path.anchor else os.path.relpath(path, start)


def frames() -> list[FrameType]:
    """Return the caller's stack, from the innermost frame out."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]


def origin_of_call(start: Path) -> CallSite:
    stack = frames()
    owners = [frame.f_locals.get("self") for frame in stack if frame.f_code.co_varnames[:1] == ("self",)]
    own = (each for each in stack if "_relayed" not in each.f_code.co_varnames and _is_users(each.f_code.co_filename))
    line = next((f"{_shown(each.f_code.co_filename, start)}:{each.f_lineno}" for each in own), None)
    return CallSite(_layer(owners), _test(owners), line)


def _is_users(file: str) -> bool:
    return not is_library_file(file) and not file.startswith((_OURS, "<"))


def _shown(file: str, start: Path) -> str:
    return str(Path(file).relative_to(start)) if Path(file).is_relative_to(start) else Path(file).name


def _layer(owners: list[Any]) -> str | None:
    for module, kind in LAYER_CLASSES.items():
        layers = [each for each in owners if isinstance(each, getattr(sys.modules.get(module), kind, ()))]
        # A layer that is still being built may not know its parts yet.
        for outer in (each for each in reversed(layers) if vars(each)):
            parts = getattr(outer, _NAMES_OF_PARTS[kind])()
            if name := next((name for name, each in parts if each is layers[0]), None):
                return f"{name} ({type(layers[0]).__name__})"
        if layers:
            return type(layers[0]).__name__
    return None


def _test(owners: list[Any]) -> str | None:
    if current := os.environ.get("PYTEST_CURRENT_TEST"):
        file, _, name = current.rpartition(" ")[0].partition("::")
        return f"{Path(file).name if '..' in file or Path(file).is_absolute() else file}::{name}"
    kind = getattr(sys.modules.get("unittest"), "TestCase", ())
    return next((each.id().removeprefix("__main__.") for each in owners if isinstance(each, kind)), None)


def home_of(name: str, start: Path) -> Home | None:
    """Return how a replay can load a module that the program has imported.

    Return None for the script of a tool, such as pytest's.
    """
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    if file is None or is_library_file(file):
        return None if name in _SCRIPTS else Home(name)
    path = Path(file).parent if Path(file).name.startswith("__init__.") else Path(file)
    parts = name.split(".")
    if name not in _SCRIPTS and [*path.parts[-len(parts) : -1], path.name.partition(".")[0]] == parts:
        return Home(name, root=way_to(path.parents[len(parts) - 1], start))
    running = [
        each.f_lineno for each in frames() if each.f_globals is vars(module) and each.f_code.co_name == "<module>"
    ]
    script = way_to(Path(file), start)
    return Home(script=script, before_line=running[-1] if running else None) if script else None
