"""Faulty `row_argmax` kernels, all model-written. Each has one fault."""

import math

import torch

from ..torch_helpers import flush, indices, row_tiles
from .correct import single_scan
from .shared import INT32_MAX, by_rows, ordered_bits


def thread_offset_in_unit_rows(x):
    """With V = 1 and over 32768 rows, each thread returns the start of its share: pytorch/pytorch#38922."""
    index = single_scan(x)
    if x.shape[1] == 1 and len(x) > 32768:
        share = -(-len(x) // 10)
        for rows in row_tiles(len(x), 1):
            index[rows] = indices(rows) // share * share
    return index


def last_of_ties(x):
    """A tie goes to the last index: pytorch/pytorch#93630."""
    return by_rows(x, lambda values: values.shape[1] - 1 - values.flip(1).argmax(1))


def sentinel_survives_minus_inf(x):
    """A row of two or more -inf returns the initial index, INT32_MAX: microsoft/onnxruntime#31161."""

    def body(values):
        best, place = values.max(1)
        return place.masked_fill((best == -math.inf) & (values.shape[1] > 1), INT32_MAX)

    return by_rows(x, body)


def seeded_with_smallest_positive(x):
    """The scan starts from the smallest positive float, so a negative row returns -1: microsoft/CNTK#2280."""

    def body(values):
        best, place = values.max(1)
        return place.masked_fill(best <= torch.finfo(torch.float32).tiny, -1)

    return by_rows(x, body)


def bfloat16_zero_has_a_sign(x):
    """In bfloat16 the bit patterns are compared, so a later 0.0 beats an earlier -0.0: tenstorrent/tt-metal#55346."""
    if x.dtype != torch.bfloat16:
        return single_scan(x)
    return by_rows(x, lambda values: ordered_bits(values).argmax(1))


def subnormals_compare_as_zero(x):
    """Subnormals are flushed before the comparison, so an earlier zero beats them: jax-ml/jax#24281."""
    return by_rows(x, lambda values: flush(values).argmax(1))


def index_held_in_bfloat16(x):
    """The index of a bfloat16 row travels as bfloat16, and is rounded above 256: tenstorrent/tt-metal#4215."""
    if x.dtype != torch.bfloat16:
        return single_scan(x)
    return by_rows(x, lambda values: values.argmax(1).bfloat16().long())
