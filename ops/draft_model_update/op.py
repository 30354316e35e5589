from typing import Any

import numpy as np

from conformance import Host, In, InOut, Out, Scalar, Size, bool_, int32, int64, op

from .._decode_loop import ONE_STEP_SETTINGS, in_one_step_mode
from .._fastdeploy import implementations
from .inputs import TOKEN_LAYOUTS, inputs, inputs_with_starts

SPACE: dict[str, Any] = {
    # The contract holds R, and not B, to 512.
    "sizes": {"B": Size(1, stretch=512), "R": Size(1, "B"), "T": Size(2), "E": Size(1, stretch=1300)},
    "choices": {"tokens": TOKEN_LAYOUTS},
    "environment": ONE_STEP_SETTINGS,
    "tags": ["columns"],
    "cases": [
        {"B": 700, "R": 512, "D": 4, "H": 12, "T": 5, "L": 6},
        {"B": 40, "R": 39, "D": 300, "H": 400, "T": 300, "L": 310},
        {"B": 12, "R": 12, "D": 4, "H": 66_000, "T": 3, "L": 6000},
        *({"B": 70, "R": 67, "D": 4, "H": 9, "T": 3, "L": 5, "E": E} for E in (33, 300)),
        # Only a batch with one continuing slot shows whether that slot counts.
        *({"B": R + 2, "R": R, "H": 5, "draw": n} for R in (40, 70, 140, 300, 510) for n in (1, 2)),
    ],
    "production": [{"B": 256, "R": 123, "D": 6, "H": 8192, "T": 6, "L": 8192, "E": 2}],
    "work": "B * (L + E + 64)",
}


def draft_model_update(
    inter_next_tokens: In[int64, "..."],
    draft_tokens: InOut[int64, "B", "D"],
    pre_ids: InOut[int64, "B", "H"],
    seq_lens_this_time: InOut[int32, "R"],
    seq_lens_encoder: InOut[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    step_idx: InOut[int64, "B"],
    output_cum_offsets: In[int32, "B"],
    stop_flags: InOut[bool_, "B"],
    not_need_stop: Out[bool_, 1, Host],
    max_dec_len: In[int64, "B"],
    end_ids: In[int64, "E"],
    base_model_draft_tokens: InOut[int64, "B", "T"],
    max_seq_len: Scalar[int, "L"],
    substep: int,
) -> None:
    """Advance the draft model by one sub-step, and hand the drafted token to the base model."""
    tokens, handed_over = inter_next_tokens.ravel(), base_model_draft_tokens[:, substep + 1]
    for slot, fed in enumerate(seq_lens_this_time.tolist()):
        prompt = int(seq_lens_encoder[slot])
        seq_lens_encoder[slot] = 0
        if stop_flags[slot]:
            draft_tokens[slot, 0] = handed_over[slot] = -1
            continue
        if prompt == 0 and seq_lens_decoder[slot] > 0:
            count, column, processed = fed, int(step_idx[slot]) + 1, fed
        else:
            count, column, processed = 1, 1, prompt
        start = slot * max_seq_len - int(output_cum_offsets[slot])
        new = tokens[start : start + count]
        pre_ids[slot, column : column + count] = new
        step_idx[slot] += count
        seq_lens_decoder[slot] += processed
        draft_tokens[slot, 0] = handed_over[slot] = new[-1]
        if new[-1] in end_ids or in_one_step_mode():
            stop_flags[slot] = True
        elif step_idx[slot] >= max_dec_len[slot]:
            draft_tokens[slot, fed - 1] = handed_over[slot] = end_ids[0]
            stop_flags[slot] = True
    seq_lens_this_time[:] = ~stop_flags[: len(seq_lens_this_time)]
    not_need_stop[0] = seq_lens_this_time.any()


# As a decorator, `op` would hide the function from the form below, which calls it.
DECLARED = op(
    **SPACE,
    inputs=inputs,
    implementations=implementations("draft_model_update", revision="76eb06fe27ef", takes_cpu_tensors=True),
)(draft_model_update)


@op(
    name="draft_model_update.cu_seqlens",
    **SPACE,
    inputs=inputs_with_starts,
    implementations=implementations("draft_model_update.cu_seqlens", revision="600b8665f309", takes_cpu_tensors=True),
)
def with_cu_seqlens(
    inter_next_tokens: In[int64, "..."],
    draft_tokens: InOut[int64, "B", "D"],
    pre_ids: InOut[int64, "B", "H"],
    seq_lens_this_time: InOut[int32, "R"],
    seq_lens_encoder: InOut[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    step_idx: InOut[int64, "B"],
    cu_seqlens_q_output: In[int32, "B + 1"],
    stop_flags: InOut[bool_, "B"],
    not_need_stop: Out[bool_, 1, Host],
    max_dec_len: In[int64, "B"],
    end_ids: In[int64, "E"],
    base_model_draft_tokens: InOut[int64, "B", "T"],
    max_seq_len: Scalar[int, "L"],
    substep: int,
) -> None:
    """Advance the draft model by one sub-step. Slot `b`'s new tokens start at `cu_seqlens_q_output[b]`."""
    offsets = np.arange(len(cu_seqlens_q_output)) * max_seq_len - cu_seqlens_q_output
    state = (draft_tokens, pre_ids, seq_lens_this_time, seq_lens_encoder, seq_lens_decoder, step_idx)
    ending = (stop_flags, not_need_stop, max_dec_len, end_ids)
    draft_model_update(inter_next_tokens, *state, offsets, *ending, base_model_draft_tokens, max_seq_len, substep)
