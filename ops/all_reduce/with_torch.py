from torch import Tensor, distributed
from torch.distributed import ReduceOp

OPERATORS = {"sum": ReduceOp.SUM, "max": ReduceOp.MAX, "min": ReduceOp.MIN, "prod": ReduceOp.PRODUCT}


def all_reduce(x: Tensor, reduction: str) -> None:
    distributed.all_reduce(x, OPERATORS[reduction])
