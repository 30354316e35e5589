import paddle
from paddle import Tensor

from .._paddle import switch_tf32_off


def batch_matmul(x1: Tensor, x2: Tensor) -> Tensor:
    switch_tf32_off(is_float32=x1.dtype == paddle.float32)
    # Paddle has no CPU kernel for the half types.
    dtype = "float32" if paddle.get_device() == "cpu" else x1.dtype
    return paddle.bmm(x1.astype(dtype), x2.astype(dtype)).astype(x1.dtype)
