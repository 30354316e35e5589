"""Prove that a custom op behaves the same on every backend.

Names are imported on first use, so that the pytest plug-in costs an unrelated test run nothing.
A capture imports this package before pytest starts, and pytest would warn of that but for this: PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conformance._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        api = import_module("conformance._api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'conformance' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
