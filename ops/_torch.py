"""What the implementations made of torch's built-in ops share."""

from contextlib import suppress

import torch


def switch_tf32_off() -> None:
    """Some images switch it on. The worker keeps such a setting to the kernel whose module made it."""
    torch.set_float32_matmul_precision("highest")
    # By default, cuBLAS may add partial sums in the half type.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    with suppress(AttributeError):
        torch.npu.matmul.allow_hf32 = False
