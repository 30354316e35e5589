"""The process that code runs in: whether it is a worker, its libraries and its machine."""

import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from conformance.cases.stream import GENERATOR_VERSION
from conformance.spec.target import Device


def is_worker() -> bool:
    """Return whether this very process is a worker. A program that only inherits a worker's environment is not."""
    keeper = sys.modules.get("conformance.workers.serving.keeper")
    return keeper is not None and keeper.worker_process == os.getpid()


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
