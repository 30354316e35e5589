import paddle
from paddle import Tensor, distributed
from paddle.distributed import ReduceOp

OPERATORS = {"sum": ReduceOp.SUM, "max": ReduceOp.MAX, "min": ReduceOp.MIN, "prod": ReduceOp.PROD}


def all_reduce(x: Tensor, reduction: str) -> None:
    # A single rank has no process group.
    if distributed.get_world_size() > 1:
        distributed.all_reduce(x, OPERATORS[reduction])


def all_reduce_widened(x: Tensor, reduction: str) -> None:
    """Sends the half types as float32, because Paddle 3.3.1's gloo gets float16 wrong."""
    if x.dtype not in (paddle.float16, paddle.bfloat16):
        all_reduce(x, reduction)
        return
    wide = x.astype("float32")
    all_reduce(wide, reduction)
    paddle.assign(wide.astype(x.dtype), x)
