from pathlib import Path
from typing import Any

import numpy as np

from .._opencl import build_kernel, empty, require_dense, storage_of

SOURCE = Path(__file__).with_name("kernel.cl")
GROUP = 32


def paged_attention(
    query: Any,
    key_cache: Any,
    value_cache: Any,
    block_table: Any,
    context_lens: Any,
    out: Any,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
) -> None:
    require_dense(query, key_cache, value_cache, block_table, context_lens, out)
    queue = query.queue
    tokens, table_width = block_table.shape
    block_size = key_cache.shape[1]
    scratch = empty(queue, (tokens, num_heads, table_width * block_size))
    tensors = (query, key_cache, value_cache, block_table, context_lens, out, scratch)
    sizes = (num_heads, num_kv_heads, query.shape[2], out.shape[2], block_size, table_width)
    kernel = build_kernel(queue.context, SOURCE, "paged_attention", f"GROUP={GROUP}", storage_of(query))
    arguments = (*(tensor.data for tensor in tensors), *map(np.int32, sizes), np.float32(scale_value))
    kernel(queue, (tokens * num_heads * GROUP,), (GROUP,), *arguments)
