"""The base of the model-written kernels that imitate a captured graph."""

import numpy as np


class Captured:
    """Runs `kernel` on static buffers, copying the arguments in and those named in `written` back out.

    Arguments named in `frozen` are copied in only when the graph is captured, which is once for each set of shapes.
    """

    kernel = None
    written = ()
    frozen = ()

    def __init__(self):
        self.graphs = {}

    def __call__(self, **arguments):
        tensors = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
        shapes = tuple((tensor.shape, tensor.dtype) for tensor in tensors.values())
        if shapes not in self.graphs:
            self.graphs[shapes] = {name: tensor.copy() for name, tensor in tensors.items()}
        static = self.graphs[shapes]
        for name in tensors.keys() - self.frozen:
            static[name][...] = tensors[name]
        returned = type(self).kernel(**arguments | static)
        for name in self.written:
            tensors[name][...] = static[name]
        return returned
