"""Correct kernels whose errors are not in proportion to their results, each beside a fault that must still show."""

import numpy as np
import pytest

from conformance import In, Returned, Size, TopK, float16, float32, int64, op
from tests.support import failures, run

SIZES = {"B": Size(stretch=40), "N": Size(stretch=300)}


def softmax_of(x):
    terms = np.exp(x - x.max(axis=-1, keepdims=True))
    return terms / terms.sum(axis=-1, keepdims=True)


def silu_of(x):
    with np.errstate(over="ignore"):
        return x / (1 + np.exp(-x))


@op(sizes=SIZES)
def softmax(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
    return softmax_of(x)


def softmax_that_clips_at(lowest):
    def kernel(x):
        return softmax_of(np.maximum(x - x.max(axis=-1, keepdims=True), np.float32(lowest)))

    return kernel


def test_a_negligible_value_may_stand_for_zero():
    assert not failures(run(softmax, softmax_that_clips_at(-64), level="standard"))
    assert failures(run(softmax, softmax_that_clips_at(-12), level="standard"))


@op(sizes=SIZES)
def silu(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
    return silu_of(x)


def test_a_function_may_be_accurate_only_in_absolute_terms():
    assert not failures(run(silu, lambda x: x * (np.tanh(x / 2) + 1) / 2, level="standard"))
    assert failures(run(silu, lambda x: np.where(x < -5, 0, silu_of(x)), level="standard"))


@op(sizes=SIZES)
def swiglu(gate: In[float16, "B", "N"], up: In[float16, "B", "N"]) -> Returned[float16, "y", "B", "N"]:
    return silu_of(gate) * up


@pytest.mark.parametrize("seed", [0, 4, 5])
def test_an_intermediate_may_underflow_in_the_input_dtype(seed):
    def rounds_between(gate, up):
        with np.errstate(over="ignore"):
            return silu_of(gate.astype(np.float32)).astype(np.float16) * up

    assert not failures(run(swiglu, rounds_between, level="standard", seed=seed))


@op(sizes=SIZES)
def cube(x: In[float16, "B", "N"]) -> Returned[float16, "y", "B", "N"]:
    return x**3


def cube_with(on_overflow):
    def kernel(x):
        with np.errstate(over="ignore"):
            y = (x.astype(np.float32) ** 3).astype(np.float16)
        return np.where(np.isinf(y), np.float16(on_overflow), y)

    return kernel


def test_a_result_that_overflows_may_be_nan_and_may_not_be_small():
    assert not failures(run(cube, cube_with(np.nan), level="standard", case="*huge*"))
    assert failures(run(cube, cube_with(0), level="standard", case="*huge*"))


@op(sizes={"B": Size(stretch=40), "N": Size(1, 1)})
def normalize(x: In[float32, "B", "N"], bias: In[float32, "N"]) -> Returned[float32, "y", "B", "N"]:
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) + bias


def test_a_row_of_one_element_has_noise_although_nudges_cancel():
    def folded(x, bias):
        scale = np.float32(1e-5) ** np.float32(-0.5)
        return x * scale + (bias - x * scale)

    assert not failures(run(normalize, folded, level="standard"))
    assert failures(run(normalize, lambda x, bias: np.zeros_like(x), level="standard"))


@op(sizes=SIZES, compare={"best": TopK(lambda x: softmax_of(x))})
def second_best(x: In[float32, "B", "N + 2"]) -> Returned[int64, "best", "B", 2]:
    return np.argsort(-x, axis=1, kind="stable")[:, :2]


def test_top_k_does_not_rank_what_float32_cannot():
    def ranked(x):
        return np.argsort(-softmax_of(x), axis=1, kind="stable")

    assert not failures(run(second_best, lambda x: ranked(x)[:, :2].copy(), level="standard"))
    assert failures(run(second_best, lambda x: ranked(x)[:, [0, 2]]))


@op(sizes={**SIZES, "K": Size(stretch=64)})
def greedy(x: In[float16, "B", "K"], w: In[float16, "K", "N"]) -> Returned[int64, "token", "B"]:
    return (x @ w).argmax(axis=-1)


def test_an_index_may_come_from_rounded_floats():
    def logits(x, w):
        with np.errstate(over="ignore"):
            return (x.astype(np.float32) @ w.astype(np.float32)).astype(np.float16)

    assert not failures(run(greedy, lambda x, w: logits(x, w).argmax(axis=-1), level="standard"))
    assert failures(run(greedy, lambda x, w: logits(x[:, 1:], w[1:]).argmax(axis=-1)))


@op(sizes=SIZES)
def argmax(x: In[float16, "B", "N"]) -> Returned[int64, "index", "B"]:
    return x.argmax(axis=-1)


def test_an_exact_tie_among_the_inputs_must_give_the_references_index():
    assert not failures(run(argmax, lambda x: x.argmax(axis=-1), level="standard"))
    assert failures(run(argmax, lambda x: x.shape[1] - 1 - x[:, ::-1].argmax(axis=-1), level="standard"))


@op(sizes={"S": Size(2, 2), "D": Size(4207, 4207)})
def weights_of_keys(q: In[float16, "S", "D"], k: In[float16, "S", "D"]) -> Returned[float16, "p", "S", "S"]:
    return softmax_of(q @ k.T / 64)


def test_a_long_dot_product_may_be_rounded_before_it_is_used():
    def rounding_to(bits):
        def kernel(q, k):
            mantissas, exponents = np.frexp(q.astype(np.float32) @ k.astype(np.float32).T / 64)
            return softmax_of(np.ldexp(np.rint(mantissas * 2**bits) / 2**bits, exponents)).astype(np.float16)

        return kernel

    assert not failures(run(weights_of_keys, rounding_to(11), case="*same-signed*"))
    assert failures(run(weights_of_keys, rounding_to(6), case="*same-signed*"))


@op(sizes=SIZES)
def softmax_in_float32(x: In[float16, "B", "N"]) -> Returned[float16, "y", "B", "N"]:
    return softmax_of(x.astype(np.float32) * np.float32(0.3))


def test_a_reference_that_casts_to_float32_is_calibrated_like_any_other():
    def kernel(x):
        return softmax_of((x * np.float16(0.3)).astype(np.float32)).astype(np.float16)

    assert not failures(run(softmax_in_float32, kernel, level="standard", case="*huge*"))
    assert failures(run(softmax_in_float32, lambda x: kernel(x * np.float16(1.05))))
