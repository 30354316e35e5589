"""torch's own kernels for common_ops.py, in the input dtype."""

import torch
import torch.nn.functional as F


def softmax(x):
    return F.softmax(x, dim=-1)


def log_softmax(x):
    return F.log_softmax(x, dim=-1)


def cross_entropy(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def rms_norm(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


def group_norm(x, weight, bias, groups, eps):
    return F.group_norm(x, groups, weight, bias, eps)


def variance(x):
    return torch.var(x, dim=-1, correction=0)


def logsumexp(x):
    return torch.logsumexp(x, dim=-1)


def silu_mul(gate, up):
    return F.silu(gate) * up


def gelu(x):
    return F.gelu(x, approximate="tanh")


def sigmoid(x):
    return torch.sigmoid(x)


def exp(x):
    return torch.exp(x)


def matmul(a, b):
    return torch.matmul(a, b)


def matmul_argmax(a, b):
    return argmax(matmul(a, b))


def argmax(x):
    return torch.argmax(x, dim=-1)


def softmax_topk(x, k):
    return torch.topk(softmax(x), k).indices


def cumsum(x):
    return torch.cumsum(x, dim=-1)


def mean(x):
    return torch.mean(x, dim=-1)


def embedding(table, index):
    return F.embedding(index, table)


def index_add(x, index, source):
    return torch.index_add(x, 0, index, source)


def rope(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def tanh(x):
    return torch.tanh(x)


def softplus(x):
    return F.softplus(x)


def l2_norm(x):
    return torch.linalg.vector_norm(x, dim=-1)
