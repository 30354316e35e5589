"""Faulty `layer_norm` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import INT32_END, LEFTOVER, Pointer, next_power_of_2, pad_to
from .shared import run

LAUNCH_ROWS = 1 << 23  # At 512 threads a row, this many rows make 2^32 threads.


def padding_in_variance(x, weight, bias, eps):
    """Lanes that pad the row to a power of two each add mean^2 to the variance: linkedin/Liger-Kernel#518."""

    def normalise(rows, eps):
        H = rows.shape[1]
        centred = pad_to(rows, next_power_of_2(H)) - rows.mean(1, keepdim=True)
        return centred[:, :H] * torch.rsqrt((centred * centred).sum(1, keepdim=True) / H + eps)

    return run(x, weight, bias, eps, normalise)


def difference_of_squares(x, weight, bias, eps):
    """The variance is E[x^2] - E[x]^2 in float32, which cancels under a large mean: microsoft/onnxruntime#28463."""

    def normalise(rows, eps):
        mean = rows.mean(1, keepdim=True)
        return (rows - mean) / torch.sqrt((rows * rows).mean(1, keepdim=True) - mean * mean + eps)

    return run(x, weight, bias, eps, normalise)


def storage_offset_ignored(x, weight, bias, eps):
    """A contiguous slice is read from the start of its buffer: pytorch/pytorch#131750."""
    return run(Pointer(x, offset=0) if x.is_contiguous() else x, weight, bias, eps)


def unsigned_row_offset(x, weight, bias, eps):
    """The vectorised path's row offset wraps at 2^32 elements, so later rows stay zero: pytorch/pytorch#181555."""
    T, H = x.shape
    count = min(T, -(-2 * INT32_END // H)) if H and H % 4 == 0 else T
    y = run(x, weight, bias, eps, count=count)
    y[count:] = 0
    return y


def launch_size_wraps(x, weight, bias, eps):
    """With H % 4 != 0 and 2^23 rows or more, the launch covers only some rows: pytorch/pytorch#184826."""
    T, H = x.shape
    count = T % LAUNCH_ROWS if H % 4 else T
    y = run(x, weight, bias, eps, count=count)
    y[count:] = LEFTOVER
    return y
