"""Correct `kl_div` kernels, all model-written."""

import torch

from ..torch_helpers import LOG2_E, blocks, lane_sum, serial_sums, tree_sum
from .shared import kl_terms, run


def strided_lanes(log_q, log_p):
    """Reduce over 512 lanes in float32."""
    return run(log_q, log_p, lambda q, p: lane_sum(kl_terms(q, p), min(512, q.shape[1])))


def exp2_blocks(log_q, log_p):
    """Use exp2, reduce blocks of 1024 by a tree, and add the blocks serially."""

    def reduce(q, p):
        terms = torch.exp2(p * LOG2_E) * (p - q)
        return serial_sums(tree_sum(blocks(terms, min(1024, q.shape[1]))))[:, -1]

    return run(log_q, log_p, reduce)


def entropy_and_cross_entropy(log_q, log_p):
    """Subtract two float64 dot products."""

    def reduce(q, p):
        weights = torch.exp(p.double())
        return (weights * p).sum(1) - (weights * q).sum(1)

    return run(log_q, log_p, reduce)
