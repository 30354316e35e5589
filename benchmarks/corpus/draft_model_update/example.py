"""One call of `draft_model_update`, as a usual test would make it."""

import numpy as np

from ..values import Values


def example():
    draw = Values(start=42_097)
    fed = draw.integers(1, 4, 16)
    return {
        "inter_next_tokens": draw.tokens(fed.sum(), vocabulary=20),
        "draft_tokens": draw.tokens(16, 4),
        "pre_ids": draw.tokens(16, 64),
        "seq_lens_this_time": fed,
        "seq_lens_encoder": draw.integers(0, 1, 16) * fed,
        "seq_lens_decoder": draw.integers(1, 20, 16),
        "step_idx": draw.integers(0, 32, 16, dtype=np.int64),
        "output_cum_offsets": np.append(0, np.cumsum(128 - fed)[:-1]).astype(np.int32),
        "stop_flags": draw.flags(16),
        "not_need_stop": np.zeros(1, bool),
        "max_dec_len": np.full(16, 32),
        "end_ids": draw.tokens(2, vocabulary=20),
        "base_model_draft_tokens": draw.tokens(16, 8),
        "max_seq_len": 128,
        "substep": 0,
    }
