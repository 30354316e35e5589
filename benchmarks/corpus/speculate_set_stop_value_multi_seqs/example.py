"""One call of `speculate_set_stop_value_multi_seqs`, as a usual test would make it."""

import numpy as np

from ..values import Values


def example():
    draw = Values(start=447_835, spare=343_212)
    accepted = draw.integers(1, 8, 32)
    return {
        "accept_tokens": draw.tokens(32, 8, vocabulary=4),
        "accept_num": accepted,
        "pre_ids": draw.tokens(32, 64, vocabulary=4),
        "step_idx": accepted + draw.integers(0, 48, 32, dtype=np.int64),
        "stop_flags": draw.flags(32),
        "seq_lens": draw.integers(1, 8, 32),
        "stop_seqs": draw.tokens(4, 16, vocabulary=4),
        "stop_seqs_len": draw.integers(1, 4, 4),
        "end_ids": draw.tokens(2),
    }
