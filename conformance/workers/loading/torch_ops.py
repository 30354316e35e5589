"""Sending an op of `torch.ops` to a worker. It cannot be pickled, so the worker registers it as this process did."""

import importlib
import re
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from conformance.spec.errors import CannotBeSent
from conformance.workers.loading.finder import places_of_own_modules
from conformance.workers.loading.sources import run_script

BUILT_IN_NAMESPACES = ("aten", "prims")
_OURS = str(Path(__file__).parents[2]) + "/"
#: By op, the modules and scripts that were run for it. They hold its Python code, if it has any.
homes_of_ops: dict[object, list[dict[str, Any]]] = {}


def reduced_op(value: object) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """Return how to pickle an op, or None for any other value."""
    torch: Any = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return None
    path = str(value).split(".")
    if path[0] in BUILT_IN_NAMESPACES:
        return _registered, (path, [], [], None)
    # The module that registers an op names it. So does the test, which imports any library that registers it.
    modules = [name for name, place in places_of_own_modules().items() if _mentions(place.file, path[:2])]
    script = getattr(sys.modules["__main__"], "__file__", None)
    return _registered, (
        path,
        modules,
        sorted(torch.ops.loaded_libraries),
        script if _mentions(script, path[:2]) else None,
    )


def _mentions(file: str | None, words: Sequence[str]) -> bool:
    is_source = file is not None and file.endswith(".py") and Path(file).is_file() and not file.startswith(_OURS)
    text = Path(file or "").read_text(errors="replace") if is_source else ""
    return all(re.search(rf"\b{re.escape(word)}\b", text) for word in words)


def _registered(path: Sequence[str], modules: Sequence[str], libraries: Sequence[str], script: str | None) -> Any:
    torch = importlib.import_module("torch")
    homes = [vars(importlib.import_module(name)) for name in modules]
    homes += [run_script(Path(script))] if script else []
    for library in set(libraries) - torch.ops.loaded_libraries:
        torch.ops.load_library(library)
    try:
        op = reduce(getattr, path, torch.ops)
    except AttributeError:
        raise CannotBeSent(f"no import registers torch.ops.{'.'.join(path)}") from None
    homes_of_ops[op] = homes
    return op
