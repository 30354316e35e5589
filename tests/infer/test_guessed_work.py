"""The work that a guessed case costs, and how the plan keeps within it."""

from dataclasses import replace

import numpy as np
import pytest

from conformance.cases.constants import Constants
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from tests.infer.examples import RNG
from tests.infer.guessed import Guessed, normal


def test_each_axis_gets_a_long_case_where_work_and_elements_are_alike():
    guessed = Guessed(
        lambda q, k, v: np.tanh(q @ k.mT) @ v, q=normal(2, 128, 32), k=normal(2, 128, 32), v=normal(2, 128, 32)
    )
    op = replace(guessed.op, work="q_0 * q_1 * k_1 // 2")
    assert any(each.params["k_1"] > 2**15 for each in plan_cases(Space(op), "standard"))


def test_a_bound_on_values_that_set_the_size_of_a_result_counts_as_work():
    guessed = Guessed(lambda x: np.bincount(x), x=RNG.integers(0, 16, 256))
    cases = plan_cases(Space(guessed.op), "standard", sources=[Constants(tested=(1 << 31,))])
    assert 1 << 16 < max(each.params["longest_x"] for each in cases) < 1 << 24


def test_a_page_keeps_its_size_while_another_size_grows():
    guessed = Guessed(lambda cache: cache.sum(axis=1), cache=normal(16, 16, 256))
    cases = [each for each in plan_cases(Space(guessed.op), "quick") if each.params["cache_0"] == 70]
    assert cases and all(each.params["cache_1"] == 16 for each in cases)


def test_work_that_grows_with_a_square_is_stated():
    guessed = Guessed(lambda x: np.tril(x @ x.T).sum(1), x=normal(16, 8))
    assert guessed.op.work.count("x_0") == 2
    assert max(case.params["x_0"] for case in plan_cases(Space(guessed.op), "standard")) < 10_000


@pytest.mark.parametrize(
    "reduce",
    [lambda windows, taps: np.einsum("...w,w", windows, taps), lambda windows, taps: windows.max(-1) * taps.sum()],
    ids=["einsum", "max"],
)
def test_work_over_a_sliding_window_is_stated_though_it_takes_no_memory(reduce):
    def filtered(x, taps):
        padded = np.pad(x, [(0, 0), (0, 0), (len(taps), 0)])
        return reduce(np.lib.stride_tricks.sliding_window_view(padded, len(taps), axis=2), taps)

    assert "x_2 * taps_0" in Guessed(filtered, x=normal(3, 4, 64), taps=normal(8)).op.work


def test_work_is_stated_where_only_torchs_memory_grows_with_a_product():
    def best_scores(q, k):
        return (q @ k.T).amax(1)

    guessed = Guessed(best_scores, {"reference_target": "torch:cpu"}, q=normal(6, 16), k=normal(40, 16))
    assert "q_0 * k_0" in guessed.op.work


@pytest.mark.parametrize("stride", [1, 2])
def test_a_scalar_that_multiplies_the_result_stays_within_the_work_of_a_case(stride):
    def spread(x, stride):
        out = np.zeros((x.shape[0] * stride, x.shape[1] * stride), x.dtype)
        out[::stride, ::stride] = x
        return out

    op = Guessed(spread, x=normal(8, 8), stride=stride).op
    largest_stride = max(getattr(op.domains.get("stride"), "values", [0]))
    for case in plan_cases(Space(op), "standard"):
        assert case.params["x_0"] * case.params["x_1"] * case.params.get("stride", largest_stride) ** 2 < 1 << 27


def test_work_that_is_fitted_near_a_bound_does_not_price_the_example_out():
    def unfolded(x, width):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1))), width, axis=2)
        return windows.transpose(0, 2, 1, 3).reshape(len(x), windows.shape[2], -1).copy()

    op = Guessed(unfolded, x=normal(1, 8, 64), width=3).op
    assert op.work_for(Space(op).usual) < 1 << 17


@pytest.mark.framework
def test_only_a_length_whose_rows_mix_may_be_squared_inside_a_fused_op():
    import torch

    def fused(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def elementwise(q, k, v, added=None):
        return q * k + v if added is None else q * k + added.view_as(v)

    example, options = {name: normal(2, 3, 12, 8) for name in "qkv"}, {"reference_target": "torch:cpu"}
    tied = {**options, "keep": ["q.shape[2] == k.shape[2]"]}
    assert "(q_2) * q_2" in Guessed(fused, tied, **example).op.work
    op = Guessed(elementwise, options, **example).op
    assert op.work is None and op.named["added"].optional
