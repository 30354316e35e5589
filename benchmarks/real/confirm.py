"""Each real bug of `findings.py`, shown with none of our code. It prints what the library gives, and what is right."""

import numpy as np
import paddle
import with_onnxruntime
import with_paddle


def through_paddle(kernel, *arguments):
    return kernel(*(paddle.to_tensor(x) if isinstance(x, np.ndarray) else x for x in arguments)).numpy()


def bugs():
    logits = np.array([[0, -100]], np.float32)
    yield "Paddle log_softmax", through_paddle(with_paddle.log_softmax, logits)[0, 1], -100
    yield "Paddle cross_entropy", through_paddle(with_paddle.cross_entropy, logits, np.array([1])).item(), 100

    # The first token may see only itself, whatever the score of the second.
    q, k, v = (np.array(pair, np.float32).reshape(1, 1, 2, 1) for pair in ([200, 200], [0, 200], [1, 2]))
    yield "Paddle causal attention", through_paddle(with_paddle.causal_attention, q, k, v)[0, 0, 0, 0], 1

    x = np.random.default_rng(0).normal(1000, 1, (1, 4, 64)).astype(np.float32)
    arguments = (x, np.ones(4, np.float32), np.zeros(4, np.float32), 1, 1e-5)
    yield "Paddle group_norm, deviation", through_paddle(with_paddle.group_norm, *arguments).std(), 1
    yield "ONNX Runtime group_norm, deviation", with_onnxruntime.group_norm(*arguments).std(), 1

    yield "ONNX Runtime logsumexp", with_onnxruntime.logsumexp(np.array([[0, 720]], np.float16))[0], 720


if __name__ == "__main__":
    for name, given, right in bugs():
        print(f"{name}: {given:g}, should be {right:g}")
