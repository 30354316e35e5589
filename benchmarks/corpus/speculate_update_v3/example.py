"""One call of `speculate_update_v3`, as a usual test would make it."""

import numpy as np

from ..values import Values


def example():
    draw = Values(start=449_102, spare=449_101)
    return {
        "seq_lens_encoder": draw.integers(0, 2, 64),
        "seq_lens_decoder": draw.integers(0, 20, 64),
        "not_need_stop": np.zeros(1, bool),
        "draft_tokens": draw.tokens(64, 8),
        "actual_draft_token_nums": draw.integers(1, 7, 64),
        "accept_tokens": draw.tokens(64, 8),
        "accept_num": draw.integers(1, 8, 64),
        "stop_flags": draw.flags(64),
        "seq_lens_this_time": draw.integers(1, 8, 32),
        "is_block_step": draw.flags(64),
        "stop_nums": np.array([64]),
    }
