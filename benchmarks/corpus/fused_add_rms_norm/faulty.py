"""Faulty `fused_add_rms_norm` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import Pointer, row_tiles, tree_sum, vector_width
from .shared import row_mean_square


def _run(x, residual, weight, eps, mean_square=row_mean_square):
    for rows in row_tiles(*x.shape):
        s = x[rows].float() + residual[rows].float()
        residual[rows] = s
        x[rows] = s * torch.rsqrt(mean_square(s) + eps) * weight.float()


def second_pass_unit_stride(x, residual, weight, eps):
    """The variance pass honours the column stride and the normalising pass does not: ModelTC/LightLLM#1467."""
    reread = Pointer(x, strides=(x.stride(0), 1))
    for rows in row_tiles(*x.shape):
        s = x[rows].float() + residual[rows].float()
        again = reread[rows].float() + residual[rows].float()
        residual[rows] = s
        x[rows] = again * torch.rsqrt(row_mean_square(s) + eps) * weight.float()


def one_row_stride(x, residual, weight, eps):
    """The residual is addressed with the row stride of x: NVIDIA/TensorRT-LLM#14810."""
    if x.stride(1) == 1 and residual.stride(1) == 1:
        residual = Pointer(residual, strides=x.stride())
    _run(x, residual, weight, eps)


def odd_row_spills(x, residual, weight, eps):
    """A 16-bit row of odd width up to 8192 ends in a 4-byte store that hits the next element: ROCm/aiter#5044."""
    _run(x, residual, weight, eps)
    T, H = x.shape
    if x.element_size() == 2 and H % 2 and H <= 8192 and x.stride(1) == 1:
        after = Pointer(x, shape=(T, 1), offset=x.storage_offset() + H)
        for rows in row_tiles(T, 1):
            after[rows] = torch.zeros(())


def half_mean_square(x, residual, weight, eps):
    """For float16 the mean square is held in float16, where large rows overflow: microsoft/onnxruntime#29043."""

    def in_half(s):
        return tree_sum((s / s.shape[1]).half() * s.half()).float()[:, None]

    _run(x, residual, weight, eps, in_half if x.dtype == torch.float16 else row_mean_square)


def partial_warp_dropped(x, residual, weight, eps):
    """The block reduction floors its warp count and loses a last, partial warp: flashinfer-ai/flashinfer#3879."""
    H, width = x.shape[1], vector_width(x)
    if H == 0 or H % width:
        _run(x, residual, weight, eps)
        return
    threads, cluster = H // width, 8
    while cluster > 1 and (threads % cluster or threads // cluster < 128):
        cluster //= 2
    block = threads // cluster
    counted = torch.arange(H) // width % block < block // 32 * 32
    _run(x, residual, weight, eps, lambda s: (s * s * counted).sum(1, keepdim=True) / H)


def preloaded_eps(x, residual, weight, eps):
    """The kernel cache is not keyed on eps, so the kernel preloaded with 1e-5 always runs: paiml/aprender#3759."""
    _run(x, residual, weight, 1e-5)
