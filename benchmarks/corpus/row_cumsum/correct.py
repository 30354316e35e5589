"""Correct `row_cumsum` kernels, all model-written."""

import torch

from ..torch_helpers import blocks, serial_sums
from .shared import prefix_sums, run


def _doubling(rows):
    distance = 1
    while distance < rows.shape[-1]:
        rows = torch.cat([rows[..., :distance], rows[..., distance:] + rows[..., :-distance]], -1)
        distance *= 2
    return rows


def hillis_steele(x):
    """Scan by doubling distances in float32."""
    return run(x, _doubling)


def scan_then_propagate(x):
    """Scan blocks of 256 by doubling, and add a serial float32 carry to each."""

    def scan(rows):
        N = rows.shape[1]
        local = _doubling(blocks(rows, min(N, 256)))
        carry = torch.nn.functional.pad(serial_sums(local[..., -1])[:, :-1], (1, 0))
        return (local + carry[..., None]).flatten(1)[:, :N]

    return run(x, scan)


def serial_double(x):
    """Keep one float64 running sum."""
    return run(x, lambda rows: prefix_sums(rows.double()))
