from typing import Any

import numpy as np

from conformance import Draw, Host, In, InOut, Out, Size, bool_, int32, int64, op

from .._decode_loop import INT32_MAX, lengths, mix
from .._fastdeploy import device_kernels, implementations


def inputs(draw: Draw) -> dict[str, Any]:
    B, R = draw.sizes("B", "R")
    stopped, blocked = draw["stop_flags"].flags(), draw["is_block_step"].flags()
    prompt = lengths(draw["seq_lens_encoder"])
    finished, limit = int((stopped & ~blocked)[:R].sum()) + B - R, draw["stop_nums"]
    return {
        "stop_flags": stopped,
        "seq_lens_encoder": prompt,
        "seq_lens_decoder": lengths(draw["seq_lens_decoder"], INT32_MAX - np.maximum(prompt, 1)),
        "stop_nums": mix(limit, 0.9, limit.threshold_for(finished, INT32_MAX), limit.integers(-(2**31), INT32_MAX)),
        "is_block_step": blocked,
    }


def inputs_without_stop_nums(draw: Draw) -> dict[str, Any]:
    """One unfinished slot keeps generation going, so half of the calls have no more than one."""
    B, R = draw.sizes("B", "R")
    source = draw["stop_flags"]
    stopped, blocked = source.flags(), draw["is_block_step"].flags()
    if (ending := source.pick((None, None, None, None, "finished", "finished", "running", "blocked"))) is not None:
        in_use = np.arange(B) < R  # padding still looks unfinished
        stopped, blocked = stopped | in_use, blocked & ~in_use
        survivor = source.pick((0, R - 1, R - 1, source.pick(range(R))))
        stopped[survivor], blocked[survivor] = ending != "running", ending == "blocked"
    prompt = lengths(draw["seq_lens_encoder"])
    return {
        "stop_flags": stopped,
        "seq_lens_encoder": prompt,
        "seq_lens_decoder": lengths(draw["seq_lens_decoder"], INT32_MAX - np.maximum(prompt, 1)),
        "is_block_step": blocked,
    }


SPACE: dict[str, Any] = {
    "sizes": {"B": Size(1, 1024), "R": Size(1, "B")},
    "tags": ["columns"],
    "production": [{"B": 256, "R": 123, "L": 8192}],
}


def update_inputs(
    stop_flags: In[bool_, "B"],
    not_need_stop: Out[bool_, 1, Host],
    seq_lens_this_time: Out[int32, "R"],
    seq_lens_encoder: InOut[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    input_ids: InOut[int64, "B", "L"],
    stop_nums: In[int64, 1],
    next_tokens: In[int64, "B"],
    is_block_step: In[bool_, "B"],
) -> None:
    """Prepare the next ordinary decode step, and say whether generation goes on."""
    used = len(seq_lens_this_time)
    stopped, decoded = stop_flags[:used], seq_lens_decoder[:used]
    advanced = np.where(decoded == 0, seq_lens_encoder[:used], decoded + 1)
    seq_lens_decoder[:used] = np.where(stopped, 0, advanced)
    seq_lens_this_time[:] = ~stopped
    seq_lens_encoder[:used] = 0
    input_ids[:used, 0] = next_tokens[:used]
    finished = np.count_nonzero(stopped & ~is_block_step[:used]) + len(stop_flags) - used
    not_need_stop[0] = finished < stop_nums[0]


# As a decorator, `op` would hide the function from the form below, which calls it.
DECLARED = op(
    **SPACE,
    inputs=inputs,
    implementations=[
        *implementations("update_inputs", revision="8f521c483726", takes_cpu_tensors=False),
        *device_kernels("update_inputs"),
    ],
)(update_inputs)


@op(
    name="update_inputs.no_stop_nums",
    **SPACE,
    inputs=inputs_without_stop_nums,
    implementations=implementations("update_inputs.no_stop_nums", revision="673f2375eafa", takes_cpu_tensors=False),
)
def without_stop_nums(
    stop_flags: In[bool_, "B"],
    not_need_stop: Out[bool_, 1, Host],
    seq_lens_this_time: Out[int32, "R"],
    seq_lens_encoder: InOut[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    input_ids: InOut[int64, "B", "L"],
    next_tokens: In[int64, "B"],
    is_block_step: In[bool_, "B"],
) -> None:
    """Prepare the next ordinary decode step. Generation goes on until every slot has finished."""
    state = (stop_flags, not_need_stop, seq_lens_this_time, seq_lens_encoder, seq_lens_decoder, input_ids)
    update_inputs(*state, np.array([len(stop_flags)]), next_tokens, is_block_step)
