"""Helpers for the NumPy kernels and references, and imitations of what accelerators do to numbers and to memory."""

import numpy as np
from numpy.lib.stride_tricks import as_strided


def with_state(kernel, fault):
    """Return a class that calls `kernel` with `fault` on, and with a dict that lasts for a sequence of calls."""

    class Kernel:
        def __init__(self):
            self.state = {}

        def __call__(self, **arguments):
            return kernel(**arguments, fault=fault, state=self.state)

    Kernel.__name__ = Kernel.__qualname__ = fault
    return Kernel


def flat(*tensors):
    return [x.reshape(-1) for x in tensors]


def wide(*tensors):
    return [x.astype(np.float64) for x in tensors]


def overrun(x, extra):
    """A flat view of the dense tensor `x` and of the `extra` elements that follow it in memory."""
    return np.lib.stride_tricks.as_strided(x, (x.size + extra,), (x.itemsize,))


def softmax(scores):
    p = np.exp(scores - scores.max(-1, keepdims=True))
    return p / p.sum(-1, keepdims=True)


def truncate_to_tf32(x):
    """Keep ten of a float32's mantissa bits, as a tensor core does."""
    return (x.astype(np.float32).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def round_up(n, multiple):
    return -(-n // multiple) * multiple


def overhang(x, lanes):
    """The memory past a dense tensor's end that its last vector of `lanes` elements covers."""
    return as_strided(x, (round_up(x.size, lanes),), (x.itemsize,))[x.size :]
