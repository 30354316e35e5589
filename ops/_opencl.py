"""Building and launching the catalogue's OpenCL kernels."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl
import pyopencl.array

_STORAGE = Path(__file__).with_name("_storage.cl")


@cache
def _build_program(context: Any, source: Path, defines: tuple[str, ...]) -> Any:
    # Pasted in, because drivers disagree on how to quote an include path.
    text = f"{_STORAGE.read_text()}\n#line 1\n{source.read_text()}"
    return pyopencl.Program(context, text).build([f"-D{define}" for define in defines])


@cache
def build_kernel(context: Any, source: Path, name: str, *defines: str) -> Any:
    return pyopencl.Kernel(_build_program(context, source, defines), name)


def require_dense(*tensors: Any) -> None:
    """A kernel gets only a tensor's memory, and none of its strides."""
    if not all(tensor.flags.c_contiguous for tensor in tensors):
        raise ValueError("this kernel takes only dense tensors")


def storage_of(tensor: Any) -> str:
    """The define that makes `stored`, `load` and `store` in a kernel fit this tensor's dtype."""
    return f"STORED_{tensor.dtype.name.upper()}"


def empty(queue: Any, shape: tuple[int, ...], dtype: Any = np.float32) -> Any:
    return pyopencl.array.empty(queue, shape, dtype)


def round_up(count: int, group: int) -> int:
    return (count + group - 1) // group * group
