"""The floats, scalars, dtypes and optional tensors that are guessed from one example."""

import numpy as np
import pytest

from conformance.cases.generate import generate
from conformance.cases.space import Space
from tests.infer.examples import RNG, ints
from tests.infer.guessed import Guessed, add_rows, normal


def test_values_that_are_tiny_already_get_no_smaller():
    op = Guessed(lambda x: x * 2, x=normal(4, 64).astype(np.float16)).op
    space = Space(op)
    for steps in ({"x:": "tiny"}, {"x:": "tiny", "values": "tiny"}):
        typical = np.median(np.abs(generate(op, space.case({**space.usual, **steps}), seed=0)["x"]))
        assert np.finfo(np.float16).smallest_normal < typical < 0.01


@pytest.mark.parametrize(
    "filling", [RNG.random((4, 16)), np.ones((4, 16)), np.zeros((4, 16)), np.arange(64.0).reshape(4, 16)]
)
def test_the_usual_ways_to_fill_a_tensor_are_no_evidence(filling):
    assert Guessed(lambda x: x * 2, x=filling).domain("x") == "Floats()"


def test_floats_keep_what_is_needed_or_shown():
    weights = RNG.random((4, 16)) + 0.1
    example = {"x": RNG.random((4, 16)), "scale": RNG.uniform(0.5, 2, 16), "p": weights / weights.sum(1, keepdims=True)}
    guessed = Guessed(lambda x, scale, p: np.log(x) * scale * p, **example)
    assert guessed.always(lambda x, scale, p: x.min() > 0 and scale.min() > 0 and np.allclose(p.sum(1), 1, atol=1e-4))


def test_what_only_the_kernel_reads_stays_true_to_the_rest():
    def from_saved(x, mean, grad):
        return grad * (x - mean[:, None])

    def backward(x, mean, grad):
        return grad * (x - x.mean(1, keepdims=True))

    x = normal(5, 12)
    guessed = Guessed(backward, kernel=from_saved, x=x, mean=x.mean(1), grad=normal(5, 12))
    assert guessed.always(lambda x, mean, grad: np.allclose(x.mean(1), mean, atol=0.01))
    assert guessed.sometimes(lambda x, **_: len(x) > 64)


def test_scalars_optional_tensors_and_dtypes_vary():
    def activated(x, bias, kind, axis, alpha):
        y = x if bias is None else x + bias
        return (np.tanh(y) if kind == "tanh" else y if kind == "none" else np.abs(y)).sum(axis) * alpha

    calls = Guessed(activated, x=normal(4, 16), bias=normal(16), kind="tanh", axis=1, alpha=1.0).calls
    seen = {name: {each[name] for each in calls} for name in ("kind", "axis", "alpha")}
    assert seen["kind"] == {"tanh", "none"} and seen["axis"] == {-2, -1, 0, 1} and len(seen["alpha"]) > 2
    assert {each["bias"] is None for each in calls} == {True, False}
    assert {each["x"].dtype.name for each in calls} == {"float32", "float16"}


def test_none_becomes_a_tensor_if_one_shape_fits():
    def gathered(x, weights):
        return x.sum(1) if weights is None else np.einsum("ij,j->i", x, weights)

    guessed = Guessed(gathered, x=normal(4, 16), weights=None)
    assert guessed.sometimes(lambda x, weights: weights is not None and weights.shape == x.shape[1:])


def test_keep_and_domains_override_single_guesses():
    from conformance import Ints

    options = {"keep": ["v.shape[1]", "v.dtype", "v.strides"], "domains": {"idx": Ints(distinct=True)}}
    guessed = Guessed(add_rows, options, out=normal(32, 8), idx=ints(3, 17, 9, 30), v=normal(4, 8))
    assert (
        guessed.domain("idx") == 'Ints(0, "out_0 - 1", distinct=True)'
        and 'In[float32, "idx_0", "out_1", Dense]' in guessed.source
    )
    assert guessed.always(lambda out, idx, v: v.shape[1] == 8) and guessed.sometimes(lambda idx, **_: len(idx) > 64)


def test_zeros_that_the_reference_takes_a_root_of_do_not_become_negative():
    zeros = np.zeros(8, np.float32)
    guessed = Guessed(lambda mean, variance: mean / np.sqrt(variance + 1e-3), mean=zeros, variance=zeros.copy())
    assert guessed.always(lambda mean, variance: (variance >= 0).all())
    assert guessed.sometimes(lambda mean, variance: (mean < 0).any() and variance.any())


def test_all_that_a_saved_tensor_may_follow_from_stays():
    def backward(x, starts, saved, scale):
        return np.concatenate([scale * each / np.exp(scale * each).sum() for each in np.split(x, starts[1:-1])])

    def from_saved(x, starts, saved, scale):
        return saved

    x, starts = normal(12), np.array([0, 5, 12], np.int32)
    guessed = Guessed(backward, kernel=from_saved, x=x, starts=starts, saved=normal(12), scale=0.5)
    assert guessed.always(lambda **call: call["scale"] == 0.5 and np.array_equal(call["starts"], starts))
    assert guessed.always(lambda **call: np.allclose(call["x"], x, atol=0.01))
    unread_by_both = Guessed(backward, x=x, starts=starts, saved=normal(12), scale=0.5)
    assert unread_by_both.sometimes(lambda **call: call["scale"] != 0.5)


def test_a_saved_tensor_rules_out_floats_that_are_finer_than_those_it_fits():
    def backward(x, upstream, saved):
        return upstream * (1 - np.tanh(x) ** 2)

    def from_saved(x, upstream, saved):
        return upstream * (1 - saved**2)

    for dtype, tried in ((np.float16, ["float16"]), (np.float32, ["float32", "float16"])):
        x = normal(4, 8).astype(dtype)
        guessed = Guessed(backward, kernel=from_saved, x=x, upstream=x[::-1].copy(), saved=np.tanh(x))
        assert [each.name for each in guessed.op.named["x"].dtypes if each.name != "bfloat16"] == tried


def test_a_share_that_was_typed_reaches_one_and_a_sample_does_not():
    def above(probs, share):
        return np.where(probs < share[:, None] * probs.max(-1, keepdims=True), 0, probs)

    probs = np.random.default_rng(0).random((4, 16), np.float32)
    assert Guessed(above, probs=probs, share=np.float32([0.1, 0, 0.5, 0.9])).op.domains["share"].high == 1
    assert Guessed(above, probs=probs, share=np.float32([0.1137, 0.0021, 0.5312, 0.9046])).op.domains["share"].high < 1
