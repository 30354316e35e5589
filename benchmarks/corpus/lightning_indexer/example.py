"""One call of `lightning_indexer`, as a usual test would make it."""

import numpy as np

from ..values import Values


def example():
    draw = Values(start=70_660, spare=70_659)
    lengths = draw.integers(64, 1024, 2)
    return {
        "query": draw.integers(-128, 127, 4, 16, 64, dtype=np.int8),
        "q_scale": draw.uniform(0.5, 2, 4, 16, dtype=np.float16),
        "key": draw.integers(-128, 127, 32, 128, 1, 64, dtype=np.int8),
        "k_scale": draw.uniform(0.5, 2, 32, 128, 1, dtype=np.float16),
        "weights": draw.normal(4, 16),
        "act_seq": lengths,
        "block_table": draw.block_table(lengths, 128, 8, 32),
        "topk_res": np.zeros((4, 1, 256), np.int32),
        "selected_count": 256,
    }
