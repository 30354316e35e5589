import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance import assert_close
from conformance.judge.comparison.elementwise import compare_within
from conformance.judge.comparison.stated import compare_stated, stated_limit
from conformance.spec.comparisons import Tolerance
from conformance.spec.dtypes import bits

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def normal(*shape, dtype="float32", scale=1.0):
    return (np.random.default_rng(0).standard_normal(shape) * scale).astype(dtype)


def fails(actual, expected, words="", **tolerances):
    with pytest.raises(AssertionError) as raised:
        assert_close(actual, expected, **tolerances)
    assert words in str(raised.value)


@pytest.mark.parametrize("dtype", FLOATS)
def test_one_ulp_passes_and_one_wrong_element_fails(dtype):
    expected = np.abs(normal(300, 400)).clip(0.5).astype(dtype)
    actual = (bits(expected) + 1).view(dtype)
    assert_close(actual, expected)
    actual[299, 7] *= -1
    fails(actual, expected, "1 of 120,000 elements differs, at axis 0=299 (the last) and axis 1=7")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_zeros_fail_however_small_the_values(dtype):
    expected = normal(4, 32, dtype=dtype, scale=1e-5)
    fails(np.zeros_like(expected), expected, "zero")


def test_a_masked_logit_does_not_hide_its_neighbours():
    expected = normal(4, 64)
    expected[:, 0] = -1e10
    fails(expected + np.float32(0.01), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nan_and_infinity_match_only_themselves(dtype):
    values = np.array([np.nan, np.inf, -np.inf, np.finfo(dtype).max, 1], dtype)
    assert_close(values.copy(), values)
    for first in range(5):
        for second in set(range(5)) - {first}:
            fails(values[[first]], values[[second]])
            if min(first, second) < 3:
                fails(values[[first]], values[[second]], rtol=0.5, atol=1)


def test_integers_shapes_and_dtypes_are_exact():
    tokens = np.array([20_000, 2**62])
    fails(tokens + 1, tokens, "off by one")
    fails(tokens.astype(np.int32), tokens, "dtype is int32, expected int64")
    fails(tokens[None], tokens, "shape is [1, 2], expected [2]")
    assert_close(tokens[:1] + 1, tokens[:1], atol=1)
    assert_close(np.zeros((0, 3)), np.zeros((0, 3)))
    assert_close(1.5, 1.5)
    fails(1.5, 2.5, "actual is 1.5, expected 2.5")


def test_explicit_tolerances_replace_the_default():
    expected = np.ones(3, np.float32)
    assert_close(expected + 0.01, expected, rtol=0.02)
    fails(expected + 1e-6, expected, atol=0)
    with pytest.raises(ValueError, match="negative"):
        assert_close(expected, expected, rtol=-1)


@pytest.mark.framework
def test_tensors_of_different_frameworks_compare():
    import paddle
    import torch

    values = [1.5, -2.0, 300.0]
    theirs = torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)
    assert_close(theirs, paddle.to_tensor(values).astype("bfloat16"))
    fails(theirs * 2, np.array(values, ml_dtypes.bfloat16), "2 times the expected value")


@given(
    st.sampled_from(["float32", "float16", "bfloat16"]),
    st.lists(st.tuples(st.integers(0, 2**16 - 1), st.integers(-9, 9)), min_size=1, max_size=3),
    st.sampled_from([None, Tolerance(0.003, 0), Tolerance(0.02, 1e-6), Tolerance(0, 0.5)]),
)
def test_the_quick_paths_agree_with_the_plain_rule(dtype, pairs, tolerance):
    codes, steps = np.array(pairs).T
    expected, actual = (
        code.astype(np.uint16).view("float16" if dtype == "float32" else dtype) for code in (codes, codes + steps)
    )
    expected, actual = expected.astype(dtype), actual.astype(dtype)
    plain = compare_within(actual, expected, stated_limit(expected, expected.dtype, tolerance))
    assert compare_stated(actual, expected, tolerance).passed == plain.passed


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e29, 5e37])
@pytest.mark.parametrize("row", [0, 1])
def test_each_row_has_its_own_limit_at_any_magnitude(scale, row):
    expected = (normal(2, 4096).clip(-4, 4) * [[scale], [scale / 1000]]).astype(np.float32)
    limit = stated_limit(expected, expected.dtype, None)[row, 5]
    near, far = expected.copy(), expected.copy()
    near[row, 5] -= 0.9 * limit
    far[row, 5] -= 1.1 * limit
    assert_close(near, expected)
    fails(far, expected, "1 of 8,192 elements differs")


def test_a_pass_needs_little_memory():
    expected = normal(1 << 23)
    actual = expected * np.float32(1 + 1e-6)
    tracemalloc.start()
    assert_close(actual, expected)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < expected.nbytes / 8


@pytest.mark.parametrize("base", [2**62, -(2**63), 2**63 - 401])
def test_large_integers_are_compared_as_integers(base):
    expected = np.array([base], np.int64)
    assert_close(expected + 1, expected, atol=1)
    with pytest.raises(AssertionError, match=f"is {base + 400}, expected {base}"):
        assert_close(expected + 400, expected, atol=1)


def test_the_distance_between_integers_does_not_wrap():
    with pytest.raises(AssertionError):
        assert_close(np.array([2**63 - 1]), np.array([-(2**63)]), atol=1)


def test_on_request_the_expected_values_may_be_wider_or_of_another_integer_dtype():
    golden = np.linspace(1, 2, 50)
    assert_close(golden.astype(np.float16), golden, check_dtype=False)
    assert_close(np.arange(3, dtype=np.int32), np.arange(3), check_dtype=False)
    for actual, expected, options, words in [
        (golden.astype(np.float16), golden, {}, "The dtype is float16"),
        ((golden * 1.01).astype(np.float16), golden, {"check_dtype": False}, "elements differ"),
        (golden, golden.astype(np.float16), {"check_dtype": False}, "no wider float"),
        (np.array([5], np.int32), np.array([5 + 2**32]), {"check_dtype": False}, "do not fit int32"),
    ]:
        with pytest.raises(AssertionError, match=words):
            assert_close(actual, expected, **options)
