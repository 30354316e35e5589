"""Tiling and raw-memory helpers for the torch kernels."""

import itertools
import math

import ml_dtypes
import numpy as np
import torch

CHUNK = 1 << 20
INT32_END = 1 << 31
LEFTOVER = 77.0  # What a kernel finds in memory that is not its own, or that nothing has written.
LOG2_E = math.log2(math.e)
LN_2 = math.log(2)


def tiles(*shape, cost=1):
    """Cover `shape` with tuples of slices, each of about CHUNK elements when one position stands for `cost` of them."""
    room = max(1, CHUNK // max(1, cost))
    axes = []
    for size in reversed(shape):
        step = max(1, min(size, room))
        room = max(1, room // step)
        axes.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
    return itertools.product(*reversed(axes))


def row_tiles(count, width):
    """Cover `count` whole rows of `width` elements with slices."""
    return (rows for (rows,) in tiles(count, cost=width))


def indices(span):
    return torch.arange(span.start, span.stop)


def next_power_of_2(n):
    return 1 << max(0, n - 1).bit_length()


def vector_width(tensor):
    """The number of elements in one 16-byte access."""
    return 16 // tensor.element_size()


def bits(tensor):
    return tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int32)


def flush(values):
    """Flush float32 subnormals to zero."""
    return values.masked_fill(values.abs() < torch.finfo(torch.float32).tiny, 0)


def pad_to(values, width):
    return torch.nn.functional.pad(values, (0, width - values.shape[-1]))


def blocks(values, width):
    """Split the last axis into zero-padded blocks of `width`."""
    count = -(-values.shape[-1] // width)
    return pad_to(values, count * width).unflatten(-1, (count, width))


def tree_sum(values):
    """Sum the last axis as a shuffle reduction does, by folding one half onto the other."""
    values = pad_to(values, next_power_of_2(values.shape[-1]))
    while values.shape[-1] > 1:
        low, high = values.chunk(2, -1)
        values = low + high
    return values[..., 0]


def lane_sum(values, lanes):
    """Sum the last axis as a block of threads does: a strided partial sum per lane, then a tree."""
    return tree_sum(blocks(values, lanes).sum(-2))


def serial_sums(values):
    """Return prefix sums along the last axis, rounding the running sum to the dtype of `values` at every step."""
    dtype = {torch.float16: np.float16, torch.bfloat16: ml_dtypes.bfloat16, torch.float32: np.float32}[values.dtype]
    with np.errstate(all="ignore"):
        sums = np.add.accumulate(values.float().numpy().astype(dtype), axis=-1, dtype=dtype)
    return torch.from_numpy(sums.astype(np.float32)).to(values.dtype)


def shrink(rows, eps):
    """Scale rows whose squares could overflow float32 by a power of two, and return them with an eps to match."""
    if rows.shape[1] == 0:
        return rows, eps
    exponent = torch.frexp(rows.abs().amax(1, keepdim=True)).exponent
    factor = torch.exp2(-(exponent - 40).clamp(min=0).double())
    return rows * factor.float(), (eps * factor * factor).float().clamp(min=torch.finfo(torch.float32).tiny)


def memory(tensor):
    """The whole buffer behind a tensor, flat."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def load(tensor, addresses):
    """Read the buffer behind a tensor. Addresses outside it give LEFTOVER."""
    flat = memory(tensor)
    inside = (addresses >= 0) & (addresses < flat.numel())
    values = torch.full(addresses.shape, LEFTOVER, dtype=tensor.dtype)
    values[inside] = flat[addresses[inside]]
    return values


def store(tensor, addresses, values):
    """Write the buffer behind a tensor. Stores outside it are lost."""
    flat = memory(tensor)
    inside = (addresses >= 0) & (addresses < flat.numel())
    flat[addresses[inside]] = values.to(tensor.dtype).expand(addresses.shape)[inside]


class Pointer:
    """A tensor as a kernel addresses it, with strides, an offset or a shape that need not be the tensor's own.

    Index it with slices. It may reach outside the buffer, where it behaves as `load` and `store` do.
    """

    def __init__(self, tensor, *, strides=None, offset=None, shape=None):
        self.tensor = tensor
        self.dtype = tensor.dtype
        self.shape = tuple(tensor.shape if shape is None else shape)
        self.strides = tuple(tensor.stride() if strides is None else strides)
        self.offset = tensor.storage_offset() if offset is None else offset

    def _window(self, tile):
        tile = tile if isinstance(tile, tuple) else (tile,)
        tile += (slice(None),) * (len(self.shape) - len(tile))
        spans = [range(size)[part] for size, part in zip(self.shape, tile, strict=True)]
        first = self.offset + sum(span.start * stride for span, stride in zip(spans, self.strides, strict=True))
        return [len(span) for span in spans], first

    def _view(self, sizes, first):
        last = first + sum((size - 1) * stride for size, stride in zip(sizes, self.strides, strict=True))
        if 0 in sizes or last >= memory(self.tensor).numel():
            return None
        return self.tensor.as_strided(sizes, self.strides, first)

    def _addresses(self, sizes, first):
        addresses = torch.tensor(first)
        for size, stride in zip(sizes, self.strides, strict=True):
            addresses = addresses[..., None] + torch.arange(size) * stride
        return addresses

    def __getitem__(self, tile):
        window = self._window(tile)
        view = self._view(*window)
        return load(self.tensor, self._addresses(*window)) if view is None else view

    def __setitem__(self, tile, values):
        window = self._window(tile)
        view = None if 0 in self.strides else self._view(*window)
        if view is None:
            store(self.tensor, self._addresses(*window), values)
        else:
            view.copy_(values)


def assume_contiguous(tensor):
    return Pointer(tensor, strides=[math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.dim())])


def refuse_overlap(tensor):
    if any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
        raise ValueError("cannot update a broadcast tensor in place")
