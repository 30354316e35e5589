from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance import Draw, In, InOut, Size, Unused, bool_, int32, int64, op

from .._decode_loop import INT32_MAX, Array, history_inputs, within
from .._fastdeploy import implementations


def inputs(draw: Draw) -> dict[str, Any]:
    H, T = draw.sizes("H", "T")
    accepted = within(draw["accept_num"], 0, min(T, H))
    step = within(draw["step_idx"], np.maximum(accepted - 1, 0), H - 1)
    unbound, given = history_inputs(draw, draw["seq_lens_encoder"].integers(1, INT32_MAX).astype(np.int64), step)
    return {**given, "accept_num": np.where(unbound, draw["accept_num"].integers(), accepted)}


def steps_near_their_rows(arguments: Mapping[str, Any]) -> dict[str, Array]:
    """FastDeploy's XPU kernel loads and stores the `T` tokens up to `step_idx` even in a slot that records nothing.

    Clipping changes no slot that records, and makes no other slot record. The tokens then start at most `T` places
    before the history, which is inside its guard zone.
    """
    return {"step_idx": arguments["step_idx"].numpy().clip(-1, arguments["pre_ids_all"].shape[1] - 1)}


SPACE: dict[str, Any] = {
    "sizes": {"B": Size(1), "R": Size(1, "B"), "T": Size(1, 500)},
    "tags": ["columns"],
    "inputs": inputs,
    # A long run of accepted tokens needs a history at least as long.
    "cases": [{"B": 25, "R": 24, "T": T, "H": T + 40} for T in (17, 33, 65, 129, 257, 500)]
    + [{"B": 13, "R": 12, "T": 5, "H": 66_000}],
    "production": [{"B": 256, "R": 123, "T": 6, "H": 8192}],
    "work": "B * (T + 32)",
}


def speculate_set_value_by_flags_and_idx(
    pre_ids_all: InOut[int64, "B", "H"],
    accept_tokens: In[int64, "B", "T"],
    accept_num: In[int32, "B"],
    stop_flags: In[bool_, "B"],
    seq_lens_this_time: In[int32, "R", Unused],
    seq_lens_encoder: In[int32, "B"],
    seq_lens_decoder: In[int32, "B"],
    step_idx: In[int64, "B"],
) -> None:
    """Append the accepted tokens of a speculative step to each running request's history."""
    for slot in range(len(seq_lens_this_time)):
        accepted, step = int(accept_num[slot]), int(step_idx[slot])
        if not stop_flags[slot] and (seq_lens_encoder[slot] or seq_lens_decoder[slot]) and step >= 0:
            pre_ids_all[slot, step - accepted + 1 : step + 1] = accept_tokens[slot, :accepted]


# As a decorator, `op` would hide the function from the form below, which calls it.
DECLARED = op(
    **SPACE,
    implementations=implementations(
        "speculate_set_value_by_flags_and_idx",
        revision="8a9fd7bd0e5e",
        takes_cpu_tensors=True,
        safe_values=steps_near_their_rows,
    ),
)(speculate_set_value_by_flags_and_idx)


@op(
    name="speculate_set_value_by_flags_and_idx.clears_stopped",
    **SPACE,
    implementations=implementations(
        "speculate_set_value_by_flags_and_idx.clears_stopped",
        revision="4bf48b77aedd",
        takes_cpu_tensors=True,
        safe_values=steps_near_their_rows,
    ),
)
def clearing_stopped_slots(
    pre_ids_all: InOut[int64, "B", "H"],
    accept_tokens: In[int64, "B", "T"],
    accept_num: InOut[int32, "B"],
    stop_flags: In[bool_, "B"],
    seq_lens_this_time: In[int32, "R", Unused],
    seq_lens_encoder: In[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    step_idx: In[int64, "B"],
) -> None:
    """Append the accepted tokens to each running request's history, and clear the counts of the stopped ones."""
    speculate_set_value_by_flags_and_idx(
        pre_ids_all,
        accept_tokens,
        accept_num,
        stop_flags,
        seq_lens_this_time,
        seq_lens_encoder,
        seq_lens_decoder,
        step_idx,
    )
    stopped = np.flatnonzero(stop_flags[: len(seq_lens_this_time)])
    accept_num[stopped] = seq_lens_decoder[stopped] = 0
