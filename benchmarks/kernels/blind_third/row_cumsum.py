"""Faulty and correct row_cumsum kernels, model-written without sight of the generators."""

import torch

from ._shared import blocks, row_tiles, serial_sums


def _scan(rows):
    return torch.cumsum(rows, -1)


def _doubling(rows):
    distance = 1
    while distance < rows.shape[-1]:
        rows = torch.cat([rows[..., :distance], rows[..., distance:] + rows[..., :-distance]], -1)
        distance *= 2
    return rows


def _run(x, scan=_scan):
    y = torch.empty(x.shape, dtype=x.dtype)
    if x.shape[1]:
        for rows in row_tiles(*x.shape):
            y[rows] = scan(x[rows].float())
    return y


def running_sum_in_output(x):
    """The running sum is read back from the output, so 16-bit sums stall at 2048 or 256: ml-explore/mlx#3907."""
    return _run(x, lambda rows: serial_sums(rows.to(x.dtype)))


def rows_on_grid_y(x):
    """Rows go on the grid's y axis, and above 65535 the launch silently fails: PaddlePaddle/Paddle#43722."""
    return torch.zeros(x.shape, dtype=x.dtype) if x.shape[0] > 65535 else _run(x)


def carry_lost_after_4096(x):
    """Rows longer than 4096 lose the total of the earlier blocks: Jittor/jittor#330."""
    N = x.shape[1]
    return _run(x, lambda rows: _scan(blocks(rows, min(N, 4096))).flatten(1)[:, :N])


def infinity_becomes_maximum(x):
    """Once a sum is +inf, the later sums come out as the largest finite value: NVIDIA/cudf#17933."""

    def scan(rows):
        sums = _scan(rows).to(x.dtype)
        infinite = sums == torch.inf
        sums[:, 1:].masked_fill_(infinite[:, :-1] & infinite[:, 1:], torch.finfo(x.dtype).max)
        return sums

    return _run(x, scan)


def hillis_steele(x):
    """Scan by doubling distances in float32."""
    return _run(x, _doubling)


def scan_then_propagate(x):
    """Scan blocks of 256 by doubling, and add a serial float32 carry to each."""

    def scan(rows):
        N = rows.shape[1]
        local = _doubling(blocks(rows, min(N, 256)))
        carry = torch.nn.functional.pad(serial_sums(local[..., -1])[:, :-1], (1, 0))
        return (local + carry[..., None]).flatten(1)[:, :N]

    return _run(x, scan)


def serial_double(x):
    """Keep one float64 running sum."""
    return _run(x, lambda rows: _scan(rows.double()))


FAULTY = [running_sum_in_output, rows_on_grid_y, carry_lost_after_4096, infinity_becomes_maximum]
CORRECT = [hillis_steele, scan_then_propagate, serial_double]
