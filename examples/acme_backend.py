"""A whole backend, for an imaginary device whose tensors are NumPy arrays."""

import numpy as np

from conformance import Device, Unavailable


class Acme:
    targets = ("acme:0",)

    def __init__(self, target):  # import your framework here, and not at the top of the file
        if target.index > 0:
            raise Unavailable("there is only one Acme device")

    def describe(self):
        return Device("Acme One", {"acme": "1.0"}, emulated=True)

    def allocate(self, contents, host):
        return contents.copy()

    def view(self, buffer, offset, shape, strides):
        if strides:
            raise Unavailable("Acme has no strided tensors")
        return buffer[offset : offset + int(np.prod(shape))].reshape(shape)

    def write(self, buffer, contents):
        buffer[...] = contents

    def read(self, tensor):
        if not isinstance(tensor, np.ndarray):
            raise TypeError("not an Acme tensor")
        return tensor.copy()

    def address(self, tensor):
        return tensor.ctypes.data

    def synchronize(self):
        pass
