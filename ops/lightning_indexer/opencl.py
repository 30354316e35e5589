from pathlib import Path
from typing import Any

import numpy as np

from .._opencl import build_kernel, empty, require_dense, round_up

SOURCE = Path(__file__).with_name("kernel.cl")
GROUP = 32


def lightning_indexer(
    query: Any,
    q_scale: Any,
    key: Any,
    k_scale: Any,
    weights: Any,
    act_seq: Any,
    block_table: Any,
    topk_res: Any,
    selected_count: int,
) -> None:
    require_dense(query, q_scale, key, k_scale, weights, act_seq, block_table, topk_res)
    queue = query.queue
    rows, heads, head_size = query.shape
    batch, table_width = block_table.shape
    tokens, block_size = rows // batch, key.shape[1]
    capacity = table_width * block_size
    head_weights, scores = empty(queue, (rows, heads)), empty(queue, (rows, capacity))

    def launch(name: str, items: int, tensors: tuple[Any, ...], sizes: tuple[int, ...]) -> None:
        kernel = build_kernel(queue.context, SOURCE, name)
        arguments = (*(tensor.data for tensor in tensors), *map(np.int32, sizes))
        group = GROUP if items > 1 else 1
        kernel(queue, (round_up(items, group), rows), (group, 1), *arguments)

    launch("weigh_heads", heads, (q_scale, weights, head_weights), (heads,))
    scored = (query, head_weights, key, k_scale, act_seq, block_table, scores)
    launch("score_positions", capacity, scored, (tokens, heads, head_size, block_size, table_width))
    launch("select_best", 1, (scores, act_seq, topk_res), (tokens, capacity, selected_count))
