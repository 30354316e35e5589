"""speculate_update_v3 on the CPU against a device, with no declaration."""

from pathlib import Path

import numpy as np

import conformance

KERNEL = f"{Path(__file__).parent.parent}/ops/speculate_update_v3/kernel.cc:speculate_update_v3"


def inputs(seed):
    integers = np.random.default_rng(seed).integers
    return {
        "seq_lens_encoder": integers(0, 3, 512, np.int32),
        "seq_lens_decoder": integers(0, 20, 512, np.int32),
        "not_need_stop": np.array([seed % 2 == 0]),
        "draft_tokens": integers(0, 1000, (512, 16)),
        "actual_draft_token_nums": integers(1, 16, 512, np.int32),
        "accept_tokens": integers(0, 1000, (512, 16)),
        "accept_num": integers(1, 17, 512, np.int32),
        "stop_flags": integers(0, 2, 512, bool),
        "seq_lens_this_time": integers(1, 17, 123, np.int32),
        "is_block_step": integers(0, 2, 512, bool),
        "stop_nums": integers(400, 440, 1),
    }


def test_speculate_update_v3(subtests):
    conformance.check(KERNEL, inputs, targets=["paddle:cpu", "paddle:sim:0"], host=["not_need_stop"], subtests=subtests)
