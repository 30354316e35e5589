from typing import Any

import numpy as np

from conformance import Draw, Host, In, InOut, Out, Size, Unused, bool_, int32, int64, op

from .._decode_loop import mix, some, within
from .._fastdeploy import FORK_REVISION, implementations


def inputs(draw: Draw) -> dict[str, Any]:
    """Every slot has the lengths of a running one, so that a write to a stopped or a padding slot shows."""
    B, R, T, L, H = draw.sizes("B", "R", "T", "L", "H")
    slots, steps = draw["step_idx"], int(draw["num_model_step"].integers(1, 8))
    prefilling = slots.flags(slots.pick((0, 0.3, 0.3, 0.5, 1)))
    prompt = within(slots, 1, L if draw.params["truncate_first_token"] else L - 1)
    verified = within(slots, 1, min(T, H))
    accepted = np.where(prefilling, 1, within(slots, 1, verified))
    generated = np.where(prefilling, 1, within(slots, verified, H))
    drafted = np.where(prefilling, 0, generated - accepted + steps - 1)

    stopped, dropped = some(draw["base_model_stop_flags"]), some(draw["batch_drop"])
    if slots.pick((False, False, False, True)):  # at most one slot goes on
        survivor = np.arange(B) == slots.pick((-1, 0, R - 1, slots.pick(range(R))))
        stopped, dropped = (np.arange(B) < R) & ~survivor, dropped & ~survivor
        prefilling &= ~stopped
    return {
        "seq_lens_this_time": np.where(prefilling, prompt, 1)[:R],
        "seq_lens_encoder": prompt * prefilling,
        "seq_lens_decoder": np.where(prefilling, slots.integers(0, 2**20) * slots.flags(0.3), prompt + drafted),
        "step_idx": drafted,
        "batch_drop": dropped,
        "mask_rollback": slots.integers(0, steps),
        "recompute_token_num": np.full(B, steps - 1),
        "accept_num": accepted,
        "base_model_seq_lens_this_time": np.where(prefilling, prompt, verified)[:R],
        "base_model_seq_lens_encoder": np.zeros(B, int),
        "base_model_seq_lens_decoder": prompt + generated - 1,
        "base_model_step_idx": generated,
        "base_model_stop_flags": stopped,
        "base_model_is_block_step": mix(slots, 0.8, stopped, True) & slots.flags(0.5),
        "num_model_step": steps,
    }


@op(
    sizes={"B": Size(1, stretch=1300), "R": Size(1, "B"), "T": Size(1, 127), "D": Size("T"), "L": Size(2)},
    # This mode hides most of the rules.
    choices={"splitwise_prefill": [False, True, False, False]},
    tags=["columns"],
    inputs=inputs,
    cases=[{"B": R + 2, "R": R, "splitwise_prefill": False} for R in (70, 140, 520)],
    production=[{"B": 256, "R": 123, "T": 6, "D": 6, "W": 6, "L": 8192, "H": 8192}],
    implementations=implementations("draft_model_preprocess", FORK_REVISION, takes_cpu_tensors=True),
)
def draft_model_preprocess(
    draft_tokens: InOut[int64, "B", "D"],
    input_ids: InOut[int64, "B", "L"],
    stop_flags: InOut[bool_, "B"],
    seq_lens_this_time: InOut[int32, "R"],
    seq_lens_encoder: InOut[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    step_idx: InOut[int64, "B"],
    not_need_stop: Out[bool_, 1, Host],
    is_block_step: InOut[bool_, "B"],
    batch_drop: InOut[bool_, "B"],
    pre_ids: InOut[int64, "B", "H"],
    mask_rollback: In[int32, "B", Unused],
    recompute_token_num: In[int32, "B", Unused],
    accept_tokens: In[int64, "B", "T"],
    accept_num: In[int32, "B"],
    base_model_seq_lens_this_time: In[int32, "R"],
    base_model_seq_lens_encoder: In[int32, "B", Unused],
    base_model_seq_lens_decoder: In[int32, "B"],
    base_model_step_idx: In[int64, "B"],
    base_model_stop_flags: In[bool_, "B"],
    base_model_is_block_step: In[bool_, "B"],
    base_model_draft_tokens: InOut[int64, "B", "W"],
    num_model_step: int,
    truncate_first_token: bool,
    splitwise_prefill: bool,
    kvcache_scheduler_v1: bool,
) -> None:
    """Give the draft model the tokens that the base model accepted, and rewind it to where they start."""
    R = len(seq_lens_this_time)
    prefilling = seq_lens_encoder[:R] > 0
    if splitwise_prefill:
        running = prefilling
    else:
        base_model_draft_tokens[:R, 1:] = -1
        evicted = np.flatnonzero((base_model_stop_flags & base_model_is_block_step)[:R])
        (is_block_step if kvcache_scheduler_v1 else batch_drop)[evicted] = True
        running = ~(base_model_stop_flags | batch_drop)[:R]

    for slot in np.flatnonzero(running & prefilling):
        seq_lens_this_time[slot] = length = seq_lens_encoder[slot] + (not truncate_first_token)
        input_ids[slot, length - 1] = accept_tokens[slot, 0]
        if not splitwise_prefill:
            pre_ids[slot, 0] = accept_tokens[slot, 0]
    for slot in np.flatnonzero(running & ~prefilling):
        if kvcache_scheduler_v1:
            is_block_step[slot] &= base_model_is_block_step[slot]
        count, end = accept_num[slot], base_model_step_idx[slot]
        if stop_flags[slot]:
            seq_lens_decoder[slot] = base_model_seq_lens_decoder[slot] - base_model_seq_lens_this_time[slot]
            step_idx[slot] = end - base_model_seq_lens_this_time[slot]
        else:
            seq_lens_decoder[slot] -= num_model_step - 1
            step_idx[slot] -= num_model_step - 1
        draft_tokens[slot, :count] = pre_ids[slot, end - count : end] = accept_tokens[slot, :count]
        seq_lens_this_time[slot] = count

    idle = np.flatnonzero(~running)
    seq_lens_this_time[idle] = seq_lens_encoder[idle] = seq_lens_decoder[idle] = 0
    stop_flags[:R] = ~running
    not_need_stop[0] = running.any()
