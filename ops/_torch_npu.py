"""Finding Ascend's ops in torch_npu."""

import importlib
from collections.abc import Callable
from typing import Any

from conformance import Unavailable

# How the names of Atlas A2 and Atlas A3 cards start.
ATLAS_A2_AND_A3 = ("Ascend910B", "Ascend910_93")


def find_op(name: str) -> Callable[..., Any]:
    try:
        torch_npu = importlib.import_module("torch_npu")
    except ImportError as error:
        raise Unavailable(f"torch_npu cannot be imported: {error}") from error
    kernel: Callable[..., Any] | None = getattr(torch_npu, name, None)
    if kernel is None:
        raise Unavailable(f"this torch_npu has no op {name}")
    return kernel
