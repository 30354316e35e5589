"""One call of `get_token_penalty_multi_scores`, as a usual test would make it."""

import numpy as np

from ..values import Values


def example():
    draw = Values(start=68_393, spare=68_392)
    lengths = draw.integers(0, 32, 8, dtype=np.int64)
    return {
        "pre_ids": np.where(np.arange(32) < lengths[:, None], draw.tokens(8, 32, vocabulary=256), -1),
        "logits": draw.normal(8, 256, dtype=np.float32),
        "penalty_scores": draw.uniform(1, 2, 8),
        "frequency_scores": draw.uniform(0, 1, 8),
        "presence_scores": draw.uniform(0, 1, 8),
        "temperatures": draw.uniform(0.5, 2, 8),
        "bad_tokens": draw.tokens(4, vocabulary=256),
        "cur_len": lengths,
        "min_len": draw.integers(0, 32, 8, dtype=np.int64),
        "eos_token_id": draw.tokens(2, vocabulary=256),
    }
