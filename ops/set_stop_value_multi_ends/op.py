from typing import Any

import numpy as np

from conformance import Draw, In, InOut, Size, bool_, int32, int64, op

from .._decode_loop import ONE_STEP_SETTINGS, distinct_tokens, in_one_step_mode, lengths, sampled_tokens, some
from .._fastdeploy import implementations


def inputs(draw: Draw) -> dict[str, Any]:
    end_ids = distinct_tokens(draw["end_ids"])
    return {
        "topk_ids": sampled_tokens(draw["topk_ids"], end_ids, 0.5),
        "stop_flags": some(draw["stop_flags"]),
        "seq_lens": lengths(draw["seq_lens"]),
        "end_ids": end_ids,
    }


@op(
    sizes={"B": Size(1), "R": Size(1, "B"), "E": Size(1, 256)},
    environment=ONE_STEP_SETTINGS,
    tags=["columns"],
    inputs=inputs,
    # Long tables and long batches, in the one mode that looks end tokens up.
    cases=[{"B": B, "R": B - 1, "E": E} for B, E in ((70, 33), (70, 65), (70, 129), (1100, 256), (4200, 3))],
    production=[{"B": 256, "R": 123, "E": 2}],
    work="B * (E + 32)",
    implementations=implementations("set_stop_value_multi_ends", revision="53a0816a3363", takes_cpu_tensors=False),
)
def set_stop_value_multi_ends(
    topk_ids: InOut[int64, "R"],
    stop_flags: InOut[bool_, "B"],
    seq_lens: In[int32, "B"],
    end_ids: In[int64, "E"],
    next_tokens: InOut[int64, "B"],
    beam_search: bool,
) -> None:
    """Publish the sampled tokens, and flag the requests that produced an end token."""
    used = len(topk_ids)
    stopped, empty = stop_flags[:used], seq_lens[:used] == 0
    if in_one_step_mode():
        topk_ids[empty] = -1
        next_tokens[:used] = topk_ids
        stop_flags[:used] = True
        return
    topk_ids[stopped] = np.where(empty[stopped], -1, end_ids[0])
    next_tokens[:used] = np.where(stopped & empty, next_tokens[:used], topk_ids)
    if not beam_search:
        stop_flags[:used] |= np.isin(topk_ids, end_ids)
