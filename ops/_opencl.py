"""Building the catalogue's OpenCL kernels."""

from functools import cache
from pathlib import Path
from typing import Any

import pyopencl


@cache
def build_kernel(context: Any, source: Path, name: str, *defines: str) -> Any:
    options = [f"-D{define}" for define in defines]
    return pyopencl.Kernel(pyopencl.Program(context, source.read_text()).build(options), name)
