from typing import Any

import numpy as np

from conformance import Draw, Host, Implementation, In, InOut, Out, Size, bool_, int32, int64, op

from .._fastdeploy import device_kernels, implementations

HALF_INT32 = 2**30 - 1  # two lengths must add up without overflow


def inputs(draw: Draw) -> dict[str, Any]:
    B, R, T = draw.sizes("B", "R", "T")
    stopped, blocked = draw["stop_flags"].flags(), draw["is_block_step"].flags()
    must_accept = ~stopped & ~blocked & (np.arange(B) < R)
    accepted = draw["accept_num"].integers(must_accept.astype(int), T)
    drafted = draw["actual_draft_token_nums"]
    finished = (stopped & ~blocked)[:R].sum() + B - R
    return {
        "seq_lens_encoder": draw["seq_lens_encoder"].integers(1, HALF_INT32) * draw["seq_lens_encoder"].flags(),
        "seq_lens_decoder": draw["seq_lens_decoder"].integers(0, HALF_INT32),
        "actual_draft_token_nums": np.where(
            drafted.flags(0.7), drafted.near(accepted - 1).clip(min=0), drafted.integers(0, HALF_INT32)
        ),
        "accept_num": accepted,
        "stop_flags": stopped,
        "seq_lens_this_time": draw["seq_lens_this_time"].integers(0, HALF_INT32),
        "is_block_step": blocked,
        "stop_nums": draw["stop_nums"].threshold_for(finished),
    }


@op(
    sizes={"B": Size(1, 512), "R": Size(1, "B"), "T": Size(1)},
    tags=["columns"],
    inputs=inputs,
    production=[{"B": 512, "R": 123, "T": 16}],
    implementations=[
        *implementations("speculate_update_v3", revision="76eb06fe27ef", takes_cpu_tensors=True),
        *device_kernels("speculate_update_v3"),
        Implementation("opencl", "opencl.py:speculate_update_v3", targets=["opencl"]),
    ],
)
def speculate_update_v3(
    seq_lens_encoder: InOut[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    not_need_stop: Out[bool_, 1, Host],
    draft_tokens: InOut[int64, "B", "T"],
    actual_draft_token_nums: InOut[int32, "B"],
    accept_tokens: In[int64, "B", "T"],
    accept_num: In[int32, "B"],
    stop_flags: In[bool_, "B"],
    seq_lens_this_time: In[int32, "R"],
    is_block_step: In[bool_, "B"],
    stop_nums: In[int64, 1],
) -> None:
    """Commit a verified speculative step, adapt each draft length, and say whether generation goes on."""
    longest_draft = draft_tokens.shape[1] - 1
    finished = len(stop_flags) - len(seq_lens_this_time)
    for slot in np.flatnonzero(~is_block_step[: len(seq_lens_this_time)]):
        prompt, accepted, drafted = (
            int(seq_lens_encoder[slot]),
            int(accept_num[slot]),
            int(actual_draft_token_nums[slot]),
        )
        if prompt == 0 and seq_lens_this_time[slot] > 1:
            if accepted == drafted + 1:
                actual_draft_token_nums[slot] = min(drafted + 2, longest_draft)
            else:
                actual_draft_token_nums[slot] = max(drafted - 1, 1)
        if stop_flags[slot]:
            seq_lens_decoder[slot] = 0
            finished += 1
        else:
            seq_lens_decoder[slot] += prompt or accepted
            draft_tokens[slot, 0] = accept_tokens[slot, accepted - 1]
        seq_lens_encoder[slot] = 0
    not_need_stop[0] = finished < stop_nums[0]
