"""Paddle's own kernels for common_ops.py, in the input dtype."""

import paddle
import paddle.nn.functional as F


def softmax(x):
    return F.softmax(x, axis=-1)


def log_softmax(x):
    return F.log_softmax(x, axis=-1)


def cross_entropy(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


def causal_attention(q, k, v):
    # Paddle puts the sequence before the heads.
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose([0, 2, 1, 3])


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1], weight, bias, eps)


def group_norm(x, weight, bias, groups, eps):
    return F.group_norm(x, groups, eps, weight, bias, data_format="NCL")


def variance(x):
    return paddle.var(x, axis=-1, unbiased=False)


def logsumexp(x):
    return paddle.logsumexp(x, axis=-1)


def silu_mul(gate, up):
    return F.swiglu(gate, up)


def gelu(x):
    return F.gelu(x, approximate=True)


def sigmoid(x):
    return F.sigmoid(x)


def exp(x):
    return paddle.exp(x)


def matmul(a, b):
    return paddle.matmul(a, b)


def matmul_argmax(a, b):
    return argmax(matmul(a, b))


def argmax(x):
    return paddle.argmax(x, axis=-1)


def softmax_topk(x, k):
    return paddle.topk(softmax(x), k)[1]


def cumsum(x):
    return paddle.cumsum(x, axis=-1)


def mean(x):
    return paddle.mean(x, axis=-1)


def embedding(table, index):
    return F.embedding(index, table)


def index_add(x, index, source):
    return paddle.index_add(x, index, 0, source)


def rope(x, cos, sin):
    first, second = x.chunk(2, axis=-1)
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return paddle.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


def tanh(x):
    return paddle.tanh(x)


def softplus(x):
    return F.softplus(x)


def l2_norm(x):
    return paddle.linalg.vector_norm(x, axis=-1)
