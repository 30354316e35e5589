"""Any framework's tensor as a NumPy array, without importing a framework."""

from typing import Any

import numpy as np

from conformance.backends.paddle_backend import paddle_to_numpy
from conformance.backends.torch_backend import torch_to_numpy
from conformance.model.dtypes import Array


def to_numpy(value: Any) -> Array:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "torch" in packages:
        return torch_to_numpy(value)
    if "paddle" in packages:
        return paddle_to_numpy(value)
    return np.asarray(value.get() if "pyopencl" in packages else value)
