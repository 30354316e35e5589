"""Faulty and correct kl_div kernels, model-written without sight of the generators."""

import torch

from ._shared import LOG2_E, blocks, lane_sum, row_tiles, serial_sums, tree_sum

_freed = {}  # The last output of atomics_into_recycled_block, by its length.


def _terms(q, p):
    return torch.exp(p) * (p - q)


def _total(q, p):
    return _terms(q, p).sum(1)


def _run(log_q, log_p, reduce=_total):
    B, V = log_q.shape
    loss = torch.zeros(B, dtype=torch.float32)
    if V:
        for rows in row_tiles(B, V):
            loss[rows] = reduce(log_q[rows].float(), log_p[rows].float())
    return loss


def blocks_overwrite(log_q, log_p):
    """Blocks of 16384 store their sums and do not add them, so large V loses terms: linkedin/Liger-Kernel#262."""
    return _run(log_q[:, :16384], log_p[:, :16384])


def atomics_into_recycled_block(log_q, log_p):
    """Sums are added to an unzeroed output, which may hold the last result: ByteDance-Seed/Triton-distributed#184."""
    loss = _run(log_q, log_p)
    if len(loss) in _freed:
        loss += _freed[len(loss)]
    _freed.clear()
    if len(loss) <= 1 << 18:  # The allocator recycles blocks of up to 1 MiB.
        _freed[len(loss)] = loss.clone()
    return loss


def narrow_running_sum(log_q, log_p):
    """The row is summed serially in the input dtype, and a long 16-bit sum stalls: huggingface/candle#3718."""
    return _run(log_q, log_p, lambda q, p: serial_sums(_terms(q, p).to(log_q.dtype))[:, -1])


def strided_lanes(log_q, log_p):
    """Reduce over 512 lanes in float32."""
    return _run(log_q, log_p, lambda q, p: lane_sum(_terms(q, p), min(512, q.shape[1])))


def exp2_blocks(log_q, log_p):
    """Use exp2, reduce blocks of 1024 by a tree, and add the blocks serially."""

    def reduce(q, p):
        terms = torch.exp2(p * LOG2_E) * (p - q)
        return serial_sums(tree_sum(blocks(terms, min(1024, q.shape[1]))))[:, -1]

    return _run(log_q, log_p, reduce)


def entropy_and_cross_entropy(log_q, log_p):
    """Subtract two float64 dot products."""

    def reduce(q, p):
        weights = torch.exp(p.double())
        return (weights * p).sum(1) - (weights * q).sum(1)

    return _run(log_q, log_p, reduce)


FAULTY = [blocks_overwrite, atomics_into_recycled_block, narrow_running_sum]
CORRECT = [strided_lanes, exp2_blocks, entropy_and_cross_entropy]
