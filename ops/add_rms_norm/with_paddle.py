import paddle
from paddle import Tensor


def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    total = x1.astype("float32") + x2.astype("float32")
    rstd = paddle.rsqrt(total.square().mean(axis=-1, keepdim=True) + epsilon)
    return (total * rstd * gamma.astype("float32")).astype(x1.dtype), rstd, total.astype(x1.dtype)
