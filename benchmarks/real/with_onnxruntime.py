"""ONNX Runtime's own kernels for common_ops.py, as one-node models in the input dtype.

Where it has no float16 kernel for a node, ONNX Runtime itself casts around the float32 one, as it does in any model.
"""

from functools import lru_cache

import numpy as np
import onnxruntime
from onnx import helper

OPSET = 23  # the first with Attention, RMSNormalization and RotaryEmbedding
LAST_AXIS = np.array([-1], np.int64)


@lru_cache(maxsize=256)  # bounded, because each epsilon is an attribute and so a model of its own
def session(operator, signature, outputs, opset=OPSET, **attributes):
    """`signature` holds each input's dtype and rank. Every axis is dynamic, so a session serves all shapes."""
    inputs = [
        helper.make_tensor_value_info(f"in{i}", helper.np_dtype_to_tensor_dtype(dtype), [None] * rank)
        for i, (dtype, rank) in enumerate(signature)
    ]
    results = [helper.make_empty_tensor_value_info(f"out{i}") for i in range(outputs)]
    node = helper.make_node(operator, [x.name for x in inputs], [y.name for y in results], **attributes)
    graph = helper.make_graph([node], operator, inputs, results)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(operator, *inputs, outputs=1, **attributes):
    """Run one operator and return its last output."""
    signature = tuple((x.dtype, x.ndim) for x in inputs)
    feed = {f"in{i}": x for i, x in enumerate(inputs)}
    return session(operator, signature, outputs, **attributes).run(None, feed)[-1]


def softmax(x):
    return run("Softmax", x, axis=-1)


def log_softmax(x):
    return run("LogSoftmax", x, axis=-1)


def cross_entropy(logits, labels):
    return run("SoftmaxCrossEntropyLoss", logits, labels, reduction="none")


def causal_attention(q, k, v):
    return run("Attention", q, k, v, is_causal=1)


def layer_norm(x, weight, bias, eps):
    return run("LayerNormalization", x, weight, bias, epsilon=eps)


def rms_norm(x, weight, eps):
    return run("RMSNormalization", x, weight, epsilon=eps)


def group_norm(x, weight, bias, groups, eps):
    return run("GroupNormalization", x, weight, bias, num_groups=groups, epsilon=eps)


def logsumexp(x):
    # Opset 18 defines this node. A model of a later opset takes another path in float16.
    return run("ReduceLogSumExp", x, LAST_AXIS, keepdims=0, opset=18)


def silu_mul(gate, up):
    # Exporters write SiLU as x * sigmoid(x).
    return run("Mul", run("Mul", gate, sigmoid(gate)), up)


def gelu(x):
    return run("Gelu", x, approximate="tanh")


def sigmoid(x):
    return run("Sigmoid", x)


def exp(x):
    return run("Exp", x)


def matmul(a, b):
    return run("MatMul", a, b)


def matmul_argmax(a, b):
    return argmax(matmul(a, b))


def argmax(x):
    return run("ArgMax", x, axis=-1, keepdims=0)


def softmax_topk(x, k):
    return run("TopK", softmax(x), np.array([k], np.int64), outputs=2)


def cumsum(x):
    return run("CumSum", x, np.array(-1, np.int64))


def mean(x):
    return run("ReduceMean", x, LAST_AXIS, keepdims=0)


def embedding(table, index):
    return run("Gather", table, index)


def index_add(x, index, source):
    return run("ScatterND", x, index[:, None], source, reduction="add")


def rope(x, cos, sin):
    return run("RotaryEmbedding", x, cos, sin)


def tanh(x):
    return run("Tanh", x)


def softplus(x):
    return run("Softplus", x)


def l2_norm(x):
    return run("ReduceL2", x, LAST_AXIS, keepdims=0)
