"""Turns one parametrised kernel into a family of faulty ones."""

from functools import partial

import numpy as np


def plant(control, *faults, stateful=()):
    """Map each fault's name to `control` with that fault on. Stateful faults become classes."""
    kernels = {fault: partial(control, fault=fault) for fault in faults}
    return kernels | {fault: _with_state(control, fault) for fault in stateful}


def _with_state(control, fault):
    class Kernel:
        def __init__(self):
            self.state = {}

        def __call__(self, **arguments):
            return control(**arguments, fault=fault, state=self.state)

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
