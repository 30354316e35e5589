from conformance import In, InOut, Size, int32, op

from .._decode_loop import length_inputs
from .._fastdeploy import implementations


@op(
    sizes={"B": Size(1, 1024)},
    tags=["columns"],
    inputs=length_inputs("seq_lens_decoder"),
    production=[{"B": 256}],
    implementations=implementations("speculate_clear_accept_nums", revision="8a9fd7bd0e5e", takes_cpu_tensors=False),
)
def speculate_clear_accept_nums(accept_num: InOut[int32, "B"], seq_lens_decoder: In[int32, "B"]) -> None:
    """Clear the accepted count of every slot that has decoded nothing."""
    accept_num[seq_lens_decoder == 0] = 0
