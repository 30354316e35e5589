import numpy as np

from conformance import Implementation, In, Quantized, Returned, Size, bfloat16, float16, float32, int4, op

F = float16 | bfloat16 | float32


@op(
    sizes={"N": Size(), "K": Size(2, multiple_of=2)},
    compare={"packed": Quantized(int4)},
    production=[{"N": 1024, "K": 4096}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:quantize_int4", targets=["torch"]),
    ],
)
def quantize_int4(
    weight: In[F, "N", "K"],
) -> tuple[Returned[int4, "packed", "N", "K"], Returned[float32, "scales", "N"]]:
    """Scale each row so that its largest magnitude is 7, and round it to four bits. A kernel gives uint8 [N, K / 2]."""
    scales = np.maximum(np.abs(weight).max(axis=-1), 1e-6) / 7
    return weight / scales[:, None], scales
