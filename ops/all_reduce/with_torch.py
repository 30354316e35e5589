from torch import Tensor, bfloat16, distributed
from torch.distributed import ReduceOp

OPERATORS = {"sum": ReduceOp.SUM, "max": ReduceOp.MAX, "min": ReduceOp.MIN, "prod": ReduceOp.PRODUCT}


def all_reduce(x: Tensor, reduction: str) -> None:
    # gloo ignores the gaps of a strided tensor, and reduces the wrong elements.
    dense = x.contiguous()
    if (x.device.type, x.dtype, reduction) == ("npu", bfloat16, "prod"):  # Atlas A2 has no such collective
        dense = dense.float()
    distributed.all_reduce(dense, OPERATORS[reduction])
    if dense is not x:
        x.copy_(dense)
