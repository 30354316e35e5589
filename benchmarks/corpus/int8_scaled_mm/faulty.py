"""Faulty `int8_scaled_mm` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import CHUNK, INT32_END, LEFTOVER, blocks, row_tiles, tiles
from .correct import exact_slabs
from .shared import rows_first, tiled


def sign_transfer_wraps(a, b, a_scales, b_scales, bias):
    """The sign of `a` is moved onto `b` in int8, where -128 negates to itself: ggml-org/ggml#1393."""

    def product(a, b):
        a = a.float()
        return a.clamp(min=0) @ b.float() + (-a).clamp(min=0) @ (-b).float()

    return tiled(a, b, a_scales, b_scales, bias, product, rows_first)


def pair_sums_saturate(a, b, a_scales, b_scales, bias):
    """With `a` shifted to uint8, sums of two adjacent products saturate in int16: pytorch/pytorch#136746."""

    def product(a, b):
        left, right = blocks(a.int() + 128, 2), blocks(b.int().T, 2)
        sums = torch.empty((len(left), len(right)), dtype=torch.int64)
        for rows, columns in tiles(*sums.shape, cost=a.shape[1]):
            terms = left[rows, None] * right[None, columns]
            sums[rows, columns] = (terms[..., 0] + terms[..., 1]).clamp(-32768, 32767).sum(2)
        return sums - 128 * b.sum(0)

    return tiled(a, b, a_scales, b_scales, bias, product, rows_first)


def single_row_with_zero_stride(a, b, a_scales, b_scales, bias):
    """A one-row `a` of row stride 0 is refused by the GEMM, whose status goes unread: pytorch/pytorch#195066."""
    if len(a) == 1 and a.stride(0) == 0 and a.shape[1] > 1:
        return torch.full((1, b.shape[1]), LEFTOVER, dtype=torch.float32)
    return exact_slabs(a, b, a_scales, b_scales, bias)


def split_narrower_than_tile(a, b, a_scales, b_scales, bias):
    """Split-K parts are multiples of 16 but are read in tiles of 32, into the next part: ml-explore/mlx#3854."""
    y = exact_slabs(a, b, a_scales, b_scales, bias)
    inner = a.shape[1]
    if y.numel() == 0 or inner % 16:
        return y
    most = min(512 // (-(-y.shape[0] // 32) * -(-y.shape[1] // 32)), inner // 16)
    splits = next((count for count in range(most, 1, -1) if inner % (16 * count) == 0), 1)
    part = inner // splits
    if splits > 1 and part % 32:
        twice = (torch.arange(1, splits)[:, None] * part + torch.arange(16)).flatten()
        y += exact_slabs(a[:, twice], b[twice], a_scales, b_scales, None)
    return y


def empty_inner_axis_writes_nothing(a, b, a_scales, b_scales, bias):
    """The output is only written inside the loop over K, so K = 0 leaves it as found: bluss/matrixmultiply#21."""
    y = exact_slabs(a, b, a_scales, b_scales, bias)
    return y if a.shape[1] else y.fill_(LEFTOVER)


def unmasked_store(a, b, a_scales, b_scales, bias):
    """The last tile of 64 columns is stored whole, onto the start of the next row: Dao-AILab/flash-attention#2789."""
    y = exact_slabs(a, b, a_scales, b_scales, bias)
    spill = min(-y.shape[1] % 64, y.shape[1])
    for rows in reversed(list(row_tiles(max(0, len(y) - 1), spill))):
        y[rows.start + 1 : rows.stop + 1, :spill] = y[rows, :spill].clone()
    return y


def int32_output_offset(a, b, a_scales, b_scales, bias):
    """The output offset is an int, so stores from element 2^31 on land elsewhere: pytorch/pytorch#158341."""
    y = exact_slabs(a, b, a_scales, b_scales, bias)
    for lost in y.view(-1)[INT32_END:].split(CHUNK):
        lost.fill_(LEFTOVER)
    return y
