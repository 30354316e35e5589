"""Faults that only the sizes and values of real models show."""

import numpy as np
import pytest

from conformance import In, Ints, Returned, Scalar, Size, bool_, float16, float32, int64, op
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from tests.support import failures, run


@op(sizes={"B": Size(stretch=8)})
def shift(x: In[float32, "B", "N"], bias: In[float32, "N"] | None = None) -> Returned[float32, "y", "B", "N"]:
    return x if bias is None else x + bias


def shifted(x, bias=None):
    return x.copy() if bias is None else x + bias


@pytest.mark.parametrize("width", [768, 5120])
def test_the_widths_of_models_are_tried(width):
    def wrong_at_one_width(x, bias=None):
        return shifted(x, bias) + np.float32(x.shape[1] == width)

    assert failures(run(shift, wrong_at_one_width, level="standard"))


def test_a_pair_of_sizes_is_tried_with_its_optional_tensor():
    def special_path(x, bias=None):
        return shifted(x, None if x.shape == (8, 128) else bias)

    assert not failures(run(shift, shifted, level="standard"))
    assert failures(run(shift, special_path, level="standard"))


SIZES = {"B": Size(stretch=8), "N": Size(stretch=70)}


@op(sizes=SIZES)
def rms_norm(x: In[float16, "B", "N"], eps: float) -> Returned[float16, "y", "B", "N"]:
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)


def normalized(x, eps):
    wide = x.astype(np.float32)
    return (wide / np.sqrt((wide * wide).mean(axis=-1, keepdims=True) + np.float32(eps))).astype(x.dtype)


def test_a_float_scalar_is_sometimes_small():
    assert not failures(run(rms_norm, normalized, level="standard"))
    assert failures(run(rms_norm, lambda x, eps: normalized(x, max(eps, 1e-3)), level="standard"))


def test_a_scalar_stays_in_its_stated_range():
    @op(sizes={"N": Size(stretch=70)})
    def scale(x: In[float32, "N"], factor: Scalar[float, 1e-6, 1e-3]) -> Returned[float32, "y", "N"]:
        return x * factor

    seen = set()

    def kernel(x, factor):
        seen.add(factor)
        return x * np.float32(factor)

    assert not failures(run(scale, kernel, level="standard", in_process=True))
    assert 1e-6 <= min(seen) < 1e-5 and 1e-4 < max(seen) <= 1e-3


@op(sizes=SIZES)
def doubt(x: In[float16, "B", "N"]) -> Returned[float16, "y", "B", "N"]:
    terms = np.exp(x - x.max(axis=-1, keepdims=True))
    return terms / terms.sum(axis=-1, keepdims=True) - (x == x.max(axis=-1, keepdims=True))


def test_one_value_sometimes_dominates_moderately():
    def rounded_to(dtype):
        def kernel(x):
            terms = np.exp(x.astype(np.float32) - x.max(axis=-1, keepdims=True))
            chances = (terms / terms.sum(axis=-1, keepdims=True)).astype(dtype)
            return (chances - (x == x.max(axis=-1, keepdims=True))).astype(x.dtype)

        return kernel

    assert not failures(run(doubt, rounded_to(np.float32), level="standard", case="*dominant*"))
    assert failures(run(doubt, rounded_to(np.float16), level="standard", case="*dominant*"))


@op(sizes={"N": Size(64, 64)})
def by_largest(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
    return x / np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-20)


@op(sizes={"N": Size(64, 64)})
def with_no_floor(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
    return x / np.abs(x).max(axis=1, keepdims=True)


def test_a_row_of_zeros_is_tried_and_is_free_where_the_reference_gives_nan():
    assert failures(run(by_largest, with_no_floor.reference, level="standard", case="*zero-rows"))
    assert not failures(run(with_no_floor, by_largest.reference, level="standard", case="*zero-rows"))


def test_many_rows_of_one_element_and_wide_rows_of_huge_values_are_tried():
    cases = [case.params for case in plan_cases(Space(softmax_like), "standard")]
    assert any(each["B"] > 32768 and each["N"] == 1 for each in cases)
    assert any((each["N"], each["values"], each["dtype"]) == (768, "huge", "float16") for each in cases)


@op
def softmax_like(x: In[float16 | float32, "B", "N"]) -> Returned[float32, "y", "B"]:
    return x.max(axis=1)


def test_the_tokens_of_several_tensors_are_made_to_match():
    tokens = Ints(100, 150_000)

    @op(sizes={"B": Size(stretch=70)}, domains={"earlier": tokens, "stop": tokens})
    def stops(earlier: In[int64, "B", 4], stop: In[int64, 3]) -> Returned[bool_, "is_done", "B"]:
        return (earlier[:, 1:] == stop).all(axis=1)

    assert not failures(run(stops, lambda earlier, stop: ~(earlier[:, 1:] != stop).any(axis=1), level="standard"))
    failed = failures(run(stops, lambda earlier, stop: (earlier[:, :3] == stop).all(axis=1), level="standard"))
    assert failed
