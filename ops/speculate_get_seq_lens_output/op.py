import numpy as np

from conformance import In, Returned, Size, Unused, int32, op

from .._decode_loop import length_inputs
from .._fastdeploy import implementations


@op(
    sizes={"B": Size(1), "R": Size(1, "B")},
    tags=["columns"],
    inputs=length_inputs("seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder"),
    production=[{"B": 256, "R": 123}],
    implementations=implementations("speculate_get_seq_lens_output", revision="8a9fd7bd0e5e", takes_cpu_tensors=True),
)
def speculate_get_seq_lens_output(
    seq_lens_this_time: In[int32, "R"], seq_lens_encoder: In[int32, "B"], seq_lens_decoder: In[int32, "B", Unused]
) -> Returned[int32, "seq_lens_output", "R"]:
    """Give the number of output positions of each request."""
    decoding = seq_lens_encoder[: len(seq_lens_this_time)] == 0
    return np.where(decoding, seq_lens_this_time, np.minimum(seq_lens_this_time, 1))
