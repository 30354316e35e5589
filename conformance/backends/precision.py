"""The switches that let a framework compute float32 in fewer bits, such as TF32."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from conformance.spec.target import Target

# Paddle takes the first of these that is set. With none, a P800 uses TF32, and an older XPU 16-bit integers.
_XPU_FLOAT32 = ("XPU_PADDLE_FC_FLOAT", "XPU_PADDLE_FC_LOCAL_INT16")


@dataclass(frozen=True)
class _Switch:
    name: str
    off: str  # what to write, to switch it off
    target: str
    is_on: Callable[[Any], object]  # given the target's framework


def _torch_matmul_is_reduced(torch: Any) -> bool:
    # torch refuses to read its older switch once the newer ones are in use.
    newer = (torch.backends, torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None))
    if any(getattr(each, "fp32_precision", None) in ("tf32", "bf16") for each in newer):
        return True
    return bool(torch.get_float32_matmul_precision() != "highest")


def _cudnn_is_reduced(torch: Any) -> bool:
    # The older switch cannot be read once those of the convolutions and the RNNs differ.
    cudnn = torch.backends.cudnn
    return bool(
        "tf32" in (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) if hasattr(cudnn, "conv") else cudnn.allow_tf32
    )


_SWITCHES = (
    _Switch(
        "TF32 in torch's matmul",
        'torch.set_float32_matmul_precision("highest") or torch.backends.cuda.matmul.allow_tf32 = False',
        "torch",
        _torch_matmul_is_reduced,
    ),
    _Switch(
        "TF32 in cuDNN",
        "torch.backends.cudnn.allow_tf32 = False",
        "torch:cuda",
        _cudnn_is_reduced,
    ),
    _Switch(
        "TF32 in Triton's tl.dot",
        'TRITON_F32_DEFAULT=ieee, or input_precision="ieee"',
        "torch:cuda",
        lambda _: "triton.language" in sys.modules and os.environ.get("TRITON_F32_DEFAULT", "tf32") == "tf32",
    ),
    _Switch(
        "HF32 in Ascend's matmul",
        "torch.npu.matmul.allow_hf32 = False",
        "torch:npu",
        lambda torch: torch.npu.matmul.allow_hf32,
    ),
    _Switch(
        "HF32 in Ascend's convolutions",
        "torch.npu.conv.allow_hf32 = False",
        "torch:npu",
        lambda torch: torch.npu.conv.allow_hf32,
    ),
    _Switch(
        "TF32 in the XPU's matmul",
        f"{_XPU_FLOAT32[0]}=1, set only around float32 calls, as it also changes the kernels for the half types",
        "paddle:xpu",
        lambda _: not any(name in os.environ for name in _XPU_FLOAT32),
    ),
    _Switch(
        "TF32 in Paddle's cuBLAS",
        "paddle.base.core.set_cublas_switch(False), or NVIDIA_TF32_OVERRIDE=0",
        "paddle:gpu",
        lambda paddle: paddle.base.core.get_cublas_switch() and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0",
    ),
    _Switch(
        "TF32 in Paddle's cuDNN",
        "paddle.base.core.set_cudnn_switch(False), or NVIDIA_TF32_OVERRIDE=0",
        "paddle:gpu",
        lambda paddle: paddle.base.core.get_cudnn_switch() and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0",
    ),
)


def switches_on(target: Target) -> tuple[str, ...]:
    """Return the names of the target's switches that are on in this process."""
    names = []
    for switch in _of(target):
        # A version of the framework may lack a switch.
        with suppress(Exception):
            if switch.is_on(sys.modules[target.backend]):
                names.append(switch.name)
    return tuple(names)


def may_reduce_precision(target: Target, on: Sequence[str]) -> bool:
    """Return whether the target may compute float32 in fewer bits, with the switches `on`.

    A CPU, or a device with no such switch, has no TF32 to blame.
    """
    return bool(on) or (not target.is_host and bool(_of(target)))


def advice(target: Target, on: tuple[str, ...]) -> str:
    if on:
        return " ".join(f"{each.name} is on: switch it off with {each.off}." for each in _SWITCHES if each.name in on)
    switches = "; ".join(each.off for each in _of(target))
    return f"No switch that we know of is on, so the kernel may choose it itself. These switch it off: {switches}."


@cache
def _of(target: Target) -> list[_Switch]:
    return [each for each in _SWITCHES if Target.parse(each.target).covers(target)]
