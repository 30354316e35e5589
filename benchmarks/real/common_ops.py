"""Twenty-five common ops, declared the short way, with the CPU kernels of torch, Paddle and ONNX Runtime.

Nothing is tuned, on purpose: the benchmark measures what the defaults make of real kernels.
"""

import numpy as np

from conformance import (
    Implementation,
    In,
    Limits,
    Returned,
    Scalar,
    Size,
    TopK,
    bfloat16,
    float16,
    float32,
    int64,
    op,
)

F = float16 | bfloat16 | float32
Epsilon = Scalar[float, 1e-6, 1e-3]

ONLY_FLOAT32 = Limits("the library has no 16-bit CPU kernel", {"dtype": ["float32"]})
NO_BFLOAT16 = Limits("the library has no bfloat16 CPU kernel", {"dtype": ["float16", "float32"]})


def kernels(name, paddle=ONLY_FLOAT32, onnxruntime=NO_BFLOAT16, missing=None):
    """The function `name` of each library but `missing`, within that library's limits. torch has every dtype."""
    libraries = [
        Implementation("torch", f"with_torch.py:{name}", targets=["torch:cpu"]),
        Implementation("paddle", f"with_paddle.py:{name}", targets=["paddle:cpu"], limits=paddle),
        Implementation("onnxruntime", f"with_onnxruntime.py:{name}", targets=["numpy"], limits=onnxruntime),
    ]
    return [library for library in libraries if library.name != missing]


def probabilities(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def log_probabilities(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def standardized(x, eps):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + eps)


@op(implementations=kernels("softmax"))
def softmax(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    return probabilities(x)


@op(implementations=kernels("log_softmax"))
def log_softmax(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    return log_probabilities(x)


def labels_in_range(draw):
    (N,) = draw.sizes("N")
    return {"labels": draw["labels"].integers(0, N - 1)}


@op(inputs=labels_in_range, implementations=kernels("cross_entropy"))
def cross_entropy(logits: In[F, "B", "N"], labels: In[int64, "B"]) -> Returned[F, "loss", "B"]:
    return -log_probabilities(logits)[np.arange(len(labels)), labels]


@op(work="B * H * S * S * D", implementations=kernels("causal_attention"))
def causal_attention(
    q: In[F, "B", "H", "S", "D"], k: In[F, "B", "H", "S", "D"], v: In[F, "B", "H", "S", "D"]
) -> Returned[F, "y", "B", "H", "S", "D"]:
    S, D = q.shape[-2:]
    scores = q @ k.swapaxes(-1, -2) / D**0.5
    return probabilities(np.where(np.tri(S, dtype=bool), scores, -np.inf)) @ v


@op(implementations=kernels("layer_norm"))
def layer_norm(x: In[F, "B", "N"], weight: In[F, "N"], bias: In[F, "N"], eps: Epsilon) -> Returned[F, "y", "B", "N"]:
    return standardized(x, eps) * weight + bias


@op(implementations=kernels("rms_norm", missing="paddle"))
def rms_norm(x: In[F, "B", "N"], weight: In[F, "N"], eps: Epsilon) -> Returned[F, "y", "B", "N"]:
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight


@op(implementations=kernels("group_norm"))
def group_norm(
    x: In[F, "B", "G * C", "L"], weight: In[F, "G * C"], bias: In[F, "G * C"], groups: Scalar[int, "G"], eps: Epsilon
) -> Returned[F, "y", "B", "G * C", "L"]:
    return standardized(x.reshape(len(x), groups, -1), eps).reshape(x.shape) * weight[:, None] + bias[:, None]


@op(implementations=kernels("variance", missing="onnxruntime"))
def variance(x: In[F, "B", "N"]) -> Returned[F, "y", "B"]:
    return x.var(axis=-1)


@op(implementations=kernels("logsumexp"))
def logsumexp(x: In[F, "B", "N"]) -> Returned[F, "y", "B"]:
    top = x.max(axis=-1)
    return top + np.log(np.exp(x - top[:, None]).sum(axis=-1))


@op(implementations=kernels("silu_mul"))
def silu_mul(gate: In[F, "B", "N"], up: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    return gate / (1 + np.exp(-gate)) * up


@op(implementations=kernels("gelu"))
def gelu(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    """The tanh form, since NumPy has no erf."""
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


@op(implementations=kernels("sigmoid"))
def sigmoid(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    return 1 / (1 + np.exp(-x))


@op(implementations=kernels("exp", paddle=NO_BFLOAT16))
def exp(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    return np.exp(x)


@op(work="M * K * N", implementations=kernels("matmul"))
def matmul(a: In[F, "M", "K"], b: In[F, "K", "N"]) -> Returned[F, "y", "M", "N"]:
    return a @ b


@op(work="M * K * N", implementations=kernels("matmul_argmax"))
def matmul_argmax(a: In[F, "M", "K"], b: In[F, "K", "N"]) -> Returned[int64, "index", "M"]:
    return (a @ b).argmax(axis=-1)


@op(implementations=kernels("argmax"))
def argmax(x: In[F, "B", "N"]) -> Returned[int64, "index", "B"]:
    return x.argmax(axis=-1)


@op(
    sizes={"N": Size(1), "K": Size(1, "N")},
    compare={"index": TopK(probabilities)},
    implementations=kernels("softmax_topk"),
)
def softmax_topk(x: In[F, "B", "N"], k: Scalar[int, "K"]) -> Returned[int64, "index", "B", "K"]:
    return np.argsort(-probabilities(x), axis=-1)[:, :k]


@op(implementations=kernels("cumsum"))
def cumsum(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    return x.cumsum(axis=-1)


@op(implementations=kernels("mean"))
def mean(x: In[F, "B", "N"]) -> Returned[F, "y", "B"]:
    return x.mean(axis=-1)


def rows_in_range(draw):
    (V,) = draw.sizes("V")
    return {"index": draw["index"].integers(0, V - 1)}


@op(inputs=rows_in_range, implementations=kernels("embedding", paddle=None))
def embedding(table: In[F, "V", "D"], index: In[int64, "T"]) -> Returned[F, "y", "T", "D"]:
    return table[index]


@op(inputs=rows_in_range, implementations=kernels("index_add", paddle=NO_BFLOAT16, onnxruntime=ONLY_FLOAT32))
def index_add(x: In[F, "V", "D"], index: In[int64, "T"], source: In[F, "T", "D"]) -> Returned[F, "y", "V", "D"]:
    y = x.copy()
    np.add.at(y, index, source)
    return y


def cosines_and_sines(draw):
    return {"cos": draw["cos"].uniform(-1, 1), "sin": draw["sin"].uniform(-1, 1)}


@op(inputs=cosines_and_sines, implementations=kernels("rope"))
def rope(
    x: In[F, "B", "H", "S", "2 * D"], cos: In[F, "B", "S", "D"], sin: In[F, "B", "S", "D"]
) -> Returned[F, "y", "B", "H", "S", "2 * D"]:
    """Rotate the two halves of each head."""
    first, second = np.split(x, 2, axis=-1)
    cos, sin = cos[:, None], sin[:, None]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


@op(implementations=kernels("tanh"))
def tanh(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    return np.tanh(x)


@op(implementations=kernels("softplus"))
def softplus(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    return np.logaddexp(x, 0)


@op(implementations=kernels("l2_norm"))
def l2_norm(x: In[F, "B", "N"]) -> Returned[F, "y", "B"]:
    return np.sqrt((x * x).sum(axis=-1))
