from typing import Any

from conformance import Draw, In, InOut, Size, Unused, bool_, int32, int64, op

from .._decode_loop import history_inputs, within
from .._fastdeploy import implementations


def inputs(draw: Draw) -> dict[str, Any]:
    H, L = draw.sizes("H", "L")
    return history_inputs(draw, within(draw["seq_lens_encoder"], 1, L), within(draw["step_idx"], 0, H - 1))[1]


@op(
    sizes={"B": Size(1), "R": Size(1, "B")},
    tags=["columns"],
    inputs=inputs,
    cases=[{"B": 13, "R": 12, "H": 66_000, "L": 3}, {"B": 25, "R": 24, "H": 3, "L": 70_000}],
    production=[{"B": 256, "R": 123, "H": 8192, "L": 8192}],
    work="B * 32",
    implementations=implementations("set_value_by_flags_and_idx", revision="26ce68faea4a", takes_cpu_tensors=False),
)
def set_value_by_flags_and_idx(
    pre_ids_all: InOut[int64, "B", "H"],
    input_ids: In[int64, "B", "L"],
    seq_lens_this_time: In[int32, "R", Unused],
    seq_lens_encoder: In[int32, "B"],
    seq_lens_decoder: In[int32, "B"],
    step_idx: In[int64, "B"],
    stop_flags: In[bool_, "B"],
) -> None:
    """Record each running request's latest input token in its history."""
    for slot in range(len(seq_lens_this_time)):
        prompt, step = int(seq_lens_encoder[slot]), int(step_idx[slot])
        if not stop_flags[slot] and (prompt or seq_lens_decoder[slot]) and step >= 0:
            pre_ids_all[slot, step] = input_ids[slot, max(prompt - 1, 0)]
