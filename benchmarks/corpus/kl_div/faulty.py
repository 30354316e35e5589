"""Faulty `kl_div` kernels, all model-written. Each has one fault."""

from ..torch_helpers import serial_sums
from .shared import kl_terms, run

_freed = {}  # The last output of atomics_into_recycled_block, by its length.


def blocks_overwrite(log_q, log_p):
    """Blocks of 16384 store their sums and do not add them, so large V loses terms: linkedin/Liger-Kernel#262."""
    return run(log_q[:, :16384], log_p[:, :16384])


def atomics_into_recycled_block(log_q, log_p):
    """Sums are added to an unzeroed output, which may hold the last result: ByteDance-Seed/Triton-distributed#184."""
    loss = run(log_q, log_p)
    if len(loss) in _freed:
        loss += _freed[len(loss)]
    _freed.clear()
    if len(loss) <= 1 << 18:  # The allocator recycles blocks of up to 1 MiB.
        _freed[len(loss)] = loss.clone()
    return loss


def narrow_running_sum(log_q, log_p):
    """The row is summed serially in the input dtype, and a long 16-bit sum stalls: huggingface/candle#3718."""
    return run(log_q, log_p, lambda q, p: serial_sums(kl_terms(q, p).to(log_q.dtype))[:, -1])
