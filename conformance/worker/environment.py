"""The process that code runs in: its environment variables, its libraries and its machine."""

import os
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from conformance.inputs.stream import GENERATOR_VERSION
from conformance.model.target import Device


def is_worker() -> bool:
    """Only the process itself, and not a program that inherits its environment."""
    keeper = sys.modules.get("conformance.worker.keeper")
    return keeper is not None and keeper.worker_process == os.getpid()


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """None unsets a variable."""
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
    """None stands for what is gone. They are in the order of `after`, because some settings override earlier ones."""
    return {name: after.get(name) for name in {**after, **before} if before.get(name) != after.get(name)}


class VariableChanges:
    """How this process's environment variables have changed since this object was made."""

    def __init__(self) -> None:
        self._at_start, self._raw_at_start = dict(os.environ), dict(_raw_variables())

    def so_far(self) -> dict[str, Any]:
        # This runs for every request, and decoding all the variables is a tenth of a small case.
        if _raw_variables() == self._raw_at_start:
            return {}
        return differences(self._at_start, dict(os.environ))


def _raw_variables() -> Mapping[Any, Any]:
    """A test may have put a plain dict in the place of `os.environ`."""
    raw: Mapping[Any, Any] = getattr(os.environ, "_data", os.environ)
    return raw


@cache
def own_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("op-conformance")
    except metadata.PackageNotFoundError:
        return "unknown"


def describe_environment(devices: Mapping[str, Device]) -> dict[str, Any]:
    return {
        "op-conformance": own_version(),
        "generator": GENERATOR_VERSION,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
        "devices": {target: asdict(device) for target, device in devices.items()},
    }
