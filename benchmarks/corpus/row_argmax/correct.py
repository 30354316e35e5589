"""Correct `row_argmax` kernels, all model-written."""

import math

import torch

from .shared import by_rows, ordered_bits


def single_scan(x):
    return by_rows(x, lambda values: values.argmax(1))


def two_stage(x):
    def body(values):
        count = values.shape[1]
        width = min(512, count)
        padded = torch.nn.functional.pad(values, (0, -count % width), value=-math.inf)
        best, place = padded.unflatten(1, (-1, width)).max(2)
        block = best.argmax(1)
        return block * width + place.gather(1, block[:, None])[:, 0]

    return by_rows(x, body)


def packed_keys(x):
    def body(values):
        keys = ordered_bits(values.masked_fill(values == 0, 0)).long() << 32
        return 0xFFFFFFFF - ((keys | (0xFFFFFFFF - torch.arange(values.shape[1]))).amax(1) & 0xFFFFFFFF)

    return by_rows(x, body)
