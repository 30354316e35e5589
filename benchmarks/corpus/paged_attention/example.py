"""One call of `paged_attention`, as a usual test would make it."""

import numpy as np

from ..values import Values


def example():
    draw = Values(start=208_029, spare=208_028)
    lengths = draw.integers(1, 256, 4)
    return {
        "query": draw.normal(4, 8, 32),
        "key_cache": draw.normal(64, 16, 2, 32),
        "value_cache": draw.normal(64, 16, 2, 32),
        "block_table": draw.block_table(lengths, 16, 16, 64),
        "context_lens": lengths,
        "out": np.zeros((4, 8, 32), np.float16),
        "num_kv_heads": 2,
        "num_heads": 8,
        "scale_value": 32**-0.5,
    }
