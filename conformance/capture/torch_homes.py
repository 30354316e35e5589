"""Which modules a replay must import, so that torch knows a custom op."""

import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType
from typing import Any

import wrapt

from conformance.capture.origins import frames, home_of
from conformance.files.capture import Home
from conformance.workers.loading.torch_ops import BUILT_IN_NAMESPACES


class Registrations:
    """Notes which modules register torch's custom ops.

    An op belongs to the module whose top level was running when it was defined or implemented.
    """

    def __init__(self, torch: ModuleType, start: Path) -> None:
        self._start = start
        self._by_op: dict[str, list[str]] = {}
        self._library_loaders: list[str] = []
        for method in ("define", "impl"):
            wrapt.wrap_function_wrapper(torch.library.Library, method, self._note_op)
        wrapt.wrap_function_wrapper(type(torch.ops), "load_library", self._note_library)

    def homes_of(self, op: str) -> list[Home]:
        """Return what a replay must import or run for an op such as `mylib::scale`."""
        namespace, _, name = op.partition("::")
        if namespace in BUILT_IN_NAMESPACES:
            return []
        modules = self._by_op.get(op) or _extensions_naming(namespace, name) or self._library_loaders or ["__main__"]
        return list(filter(None, (home_of(module, self._start) for module in dict.fromkeys(modules))))

    def _note_op(self, method: Callable[..., Any], library: Any, args: Any, kwargs: Any) -> Any:
        with suppress(Exception):
            # The first argument is a schema or a name, such as `mylib::scale.out(Tensor x) -> Tensor`.
            schema = str([*args, *kwargs.values()][0])
            overload = schema.partition("(")[0].rpartition("::")[2]
            name = overload.partition(".")[0]
            if library.ns not in BUILT_IN_NAMESPACES:
                self._by_op.setdefault(f"{library.ns}::{name.strip()}", []).extend(_running_module())
        return method(*args, **kwargs)

    def _note_library(self, method: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
        self._library_loaders += _running_module()
        return method(*args, **kwargs)


def _running_module() -> list[str]:
    """The innermost module whose top level is running. The list is empty if there is none."""
    return [each.f_globals.get("__name__", "") for each in frames() if each.f_code.co_name == "<module>"][:1]


def _extensions_naming(*words: str) -> list[str]:
    """Return the imported extension modules whose files hold all these words.

    An op that C++ registers leaves its name in the library's file.
    """
    found = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if file.endswith(tuple(EXTENSION_SUFFIXES)) and name.partition(".")[0] not in sys.stdlib_module_names:
            with Path(file).open("rb") as library, mmap.mmap(library.fileno(), 0, prot=mmap.PROT_READ) as contents:
                if all(contents.find(word.encode()) >= 0 for word in words):
                    found.append(name)
    return found
