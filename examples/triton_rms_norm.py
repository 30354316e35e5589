"""A Triton kernel. On `torch:cpu` it runs through Triton's interpreter, and on a device it runs unchanged."""

import torch
import triton
import triton.language as tl


@triton.jit
def _add_rms_norm(x1, x2, gamma, y, rstd, total, height, width, epsilon, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    squares = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        at, inside = rows * width + columns, (rows < height) & (columns < width)
        sums = tl.load(x1 + at, inside, 0).to(tl.float32) + tl.load(x2 + at, inside, 0).to(tl.float32)
        squares += sums * sums
    scale = 1 / tl.sqrt(tl.sum(squares, axis=1)[:, None] / width + epsilon)
    tl.store(rstd + rows, scale, rows < height)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        at, inside = rows * width + columns, (rows < height) & (columns < width)
        sums = tl.load(x1 + at, inside, 0).to(tl.float32) + tl.load(x2 + at, inside, 0).to(tl.float32)
        tl.store(total + at, sums, inside)
        tl.store(y + at, sums * scale * tl.load(gamma + columns, columns < width, 0).to(tl.float32), inside)


def add_rms_norm(x1, x2, gamma, epsilon=1e-6):
    x1, x2, gamma = x1.contiguous(), x2.contiguous(), gamma.contiguous()  # the kernel is given no strides
    y, total = torch.empty_like(x1), torch.empty_like(x1)
    rstd = torch.empty((*x1.shape[:-1], 1), dtype=torch.float32, device=x1.device)
    height, width = rstd.numel(), x1.shape[-1]
    _add_rms_norm[(triton.cdiv(height, 64),)](x1, x2, gamma, y, rstd, total, height, width, epsilon, 64, 64)
    return y, rstd, total
