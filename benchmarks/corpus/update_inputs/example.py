"""One call of `update_inputs`, as a usual test would make it."""

import numpy as np

from ..values import Values


def example():
    draw = Values(start=449_886, spare=449_821)
    return {
        "stop_flags": draw.flags(64),
        "not_need_stop": np.zeros(1, bool),
        "seq_lens_this_time": np.zeros(32, np.int32),
        "seq_lens_encoder": draw.integers(0, 20, 64),
        "seq_lens_decoder": draw.integers(0, 20, 64),
        "input_ids": draw.tokens(64, 128),
        "stop_nums": np.array([64]),
        "next_tokens": draw.tokens(64),
        "is_block_step": draw.flags(64),
    }
