from pathlib import Path
from typing import Any

import numpy as np

from .._opencl import build_kernel, empty, round_up, storage_of

SOURCE = Path(__file__).with_name("kernel.cl")
TILE = 16


def flash_attention(q: Any, k: Any, v: Any, sram_size: int, scale: float = 1.0) -> tuple[Any, ...]:
    queue = q.queue
    length, key_size = q.shape
    keys_per_step = min(sram_size // (4 * key_size), length, TILE)
    o, m, l = empty(queue, v.shape, q.dtype), empty(queue, (length,)), empty(queue, (length,))
    weighted = empty(queue, v.shape)
    strided = [
        argument
        for tensor in (q, k, v)
        for argument in (tensor.data, *(np.int64(stride // tensor.dtype.itemsize) for stride in tensor.strides))
    ]
    sizes = map(np.int32, (length, key_size, v.shape[1], keys_per_step))
    kernel = build_kernel(queue.context, SOURCE, "flash_attention", f"TILE={TILE}", storage_of(q))
    arguments = (*strided, o.data, m.data, l.data, weighted.data, *sizes, np.float32(scale))
    kernel(queue, (TILE, round_up(length, TILE)), (TILE, TILE), *arguments)
    return o, m, l
