from typing import Any

import numpy as np

from conformance import Draw, In, Returned, Size, int32, int64, op

from .._decode_loop import some, within
from .._fastdeploy import implementations


def inputs(draw: Draw) -> dict[str, Any]:
    (L,) = draw.sizes("L")
    source = draw["seq_len"]
    ragged = within(source, 1, L) * ~some(source)
    # A decode step feeds at most one token for each slot, and a batch may be empty or full.
    used = source.pick([ragged] * 9 + [np.minimum(ragged, 1), np.zeros_like(ragged), np.full_like(ragged, L)])
    return {"seq_len": used, "cpu_token_num": used.sum()}


def inputs_with_offsets(draw: Draw) -> dict[str, Any]:
    (L,) = draw.sizes("L")
    used = inputs(draw)["seq_len"]
    return {"cum_offsets": np.cumsum(L - used), "token_num": used.sum(keepdims=True), "seq_len": used}


SPACE: dict[str, Any] = {
    "sizes": {"B": Size(1), "R": Size(1, "B")},
    "cases": [{"B": 5, "R": 4, "L": 66_000}, {"B": 520, "R": 515, "L": 300}],
    "production": [{"B": 256, "R": 123, "L": 8192}],
    "work": "B * (L + 32)",
}


def get_padding_offset(
    input_ids: In[int64, "B", "L"],
    seq_len: In[int32, "R"],
    draft_tokens: None,
    seq_lens_encoder: None,
    cpu_token_num: int,
) -> tuple[
    Returned[int64, "x_remove_padding", "N"],
    Returned[int32, "batch_id_per_token", "N"],
    Returned[int32, "cu_seqlens_q", "R + 1"],
    Returned[int32, "cu_seqlens_k", "R + 1"],
]:
    """Pack the used prefix of every row into one flat list of tokens."""
    starts = np.append(0, np.cumsum(seq_len))
    slots = np.repeat(np.arange(len(seq_len)), seq_len)
    return input_ids[slots, np.arange(cpu_token_num) - starts[slots]], slots, starts, starts.copy()


# As a decorator, `op` would hide the function from the form below, which calls it.
DECLARED = op(
    **SPACE,
    tags=["columns"],
    inputs=inputs,
    implementations=implementations("get_padding_offset", revision="11773959ddd0", takes_cpu_tensors=True),
)(get_padding_offset)


@op(
    name="get_padding_offset.cum_offsets",
    **SPACE,
    inputs=inputs_with_offsets,
    implementations=implementations("get_padding_offset.cum_offsets", revision="ebc5f98cf9d7", takes_cpu_tensors=False),
)
def with_cum_offsets(
    input_ids: In[int64, "B", "L"],
    cum_offsets: In[int32, "R"],
    token_num: In[int64, 1],
    seq_len: In[int32, "R"],
) -> tuple[
    Returned[int64, "x_remove_padding", "N"],
    Returned[int32, "cum_offsets_out", "R"],
    Returned[int32, "batch_id_per_token", "N"],
    Returned[int32, "cu_seqlens_q", "R + 1"],
    Returned[int32, "cu_seqlens_k", "R + 1"],
]:
    """Pack the used prefix of every row, given the padding up to each row's end, and return that before its start."""
    packed, slots, query_starts, key_starts = get_padding_offset(input_ids, seq_len, None, None, token_num.item())
    return packed, np.append(0, cum_offsets[:-1]), slots, query_starts, key_starts
