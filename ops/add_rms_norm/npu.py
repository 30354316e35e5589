from collections.abc import Callable
from typing import Any

from conformance import LoadRequest, loader

from .._torch_npu import find_op


@loader
def add_rms_norm(request: LoadRequest) -> Callable[..., Any]:
    kernel = find_op("npu_add_rms_norm")

    def call(x1: Any, x2: Any, gamma: Any, epsilon: float = 1e-6) -> Any:
        return kernel(x1, x2, gamma, epsilon)

    return call
