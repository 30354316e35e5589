"""What the implementations made of Paddle's built-in ops share."""

import importlib
import os
from contextlib import suppress

# Not the emulated device: there, built-in ops fall back to the CPU and say nothing.
PADDLE_TARGETS = ("paddle:cpu", "paddle:gpu", "paddle:xpu", "paddle:npu")


def switch_tf32_off(is_float32: bool = True) -> None:
    """It is the default on a P800, and in older builds for a GPU. The worker keeps these settings to one kernel.

    The XPU's variable would also choose other kernels for the half types, so it is set only for float32.
    """
    os.environ.pop("XPU_PADDLE_FC_FLOAT", None)
    if is_float32:
        os.environ["XPU_PADDLE_FC_FLOAT"] = "1"
    with suppress(AttributeError):
        importlib.import_module("paddle").base.core.set_cublas_switch(False)
