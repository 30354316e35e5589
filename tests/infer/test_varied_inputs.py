"""Faults that the example hides, and that one kind of varied input shows."""

import numpy as np
import pytest

from conformance.infer.examples import Check, check_examples
from conformance.session.planning.settings import Settings
from tests.infer.examples import RNG, X, checked, ints, varied_cases

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def test_probing_reaches_an_inferred_op():
    def failures(kernel, probe):
        check = Check(kernel, {"x": X}, ["numpy"], reference=lambda x: np.maximum(x, 0), vary=True)
        found = check_examples(check, Settings(level="quick", in_process=True, explain=False, probe=probe))
        return [each.case for each in found.results.results if each.status == "fail"]

    def masking(x):
        with np.errstate(invalid="ignore"):
            return np.abs(x * (x > 0))

    assert not failures(masking, probe=False) and "-inf=x" in failures(masking, probe=True)
    assert not failures(lambda x: np.maximum(x, 0), probe=True)


def test_scores_that_are_all_negative_are_tried():
    def best(q, k, start=-np.inf):
        return np.maximum((q @ k.T).max(axis=1), start)

    example = {"q": X.astype(np.float32), "k": RNG.standard_normal((40, 64), np.float32)}
    keep = ["q.shape[0]", "k.shape[0]", "k.shape[1]", "k.dtype"]
    assert not checked(best, example, best, keep=keep, level="standard")[0]
    failed = checked(lambda q, k: best(q, k, np.float32(-5e4)), example, best, keep=keep, level="standard")[0]
    assert failed and all("huge" in each.case for each in failed)


def test_rows_far_below_a_stand_in_for_minus_infinity_are_tried():
    def largest(x, start=-np.inf):
        return x.max(axis=1, initial=start)

    example, keep = {"x": X.astype(np.float32)}, ["x.shape[0]", "x.shape[1]", "x.dtype"]
    assert not checked(largest, example, largest, keep=keep, level="standard")[0]
    failed = checked(lambda x: largest(x, -3e4), example, largest, keep=keep, level="standard")[0]
    assert any(each.case == "x:large,huge-negative" for each in failed)


def test_one_flag_among_many_is_tried():
    def any_running(stopped):
        return np.array([not stopped.all()])

    def last_64_slots(stopped):
        return any_running(stopped[-64:])

    assert checked(last_64_slots, {"stopped": np.array([True, False] * 4)}, any_running, level="standard")[0]


def test_values_that_overflow_an_exponential_are_tried_where_their_product_overflows_too():
    def gated(x, y):
        return (x / (1 + np.exp(-x.astype(np.float64))) * y).astype(x.dtype)

    def through_exp(x, y):
        return (x * (e := np.exp(x.astype(np.float32))) / (1 + e) * y).astype(x.dtype)

    example = {"x": X, "y": X[::-1].copy()}
    assert not checked(gated, example, gated)[0]
    assert checked(through_exp, example, gated, keep=["x.shape[0]", "x.shape[1]"], level="standard")[0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "examples",
    [
        [(ints(1, 2), X[:0])],
        [(ints(1, 2, 3), X), (ints(4), X)],
        [(ints(0, 2, 3), X), (ints(), X)],
        [(ints(3, 1, 2, 2), X), (ints(), X[:0])],
        [(ints(0, 1, 3, 4), X), (ints(0), X[:0])],
        [(ints(3, 1, 2, 5).reshape(2, 2), X), (ints().reshape(2, 0), X)],
        [(ints(2, 1), ints(3)), (ints(2, 1, 4), ints(3, 4))],
    ],
)
def test_an_example_may_have_one_slot_or_none(examples):
    inputs = [{"n": n, "x": x} for n, x in examples]

    def reference(n, x):
        return n // 2, -x

    failures, summary = checked(lambda n, x: (n >> 1, x * x.dtype.type(-1)), inputs, reference)
    assert not failures and varied_cases(summary) and "refused 0" in summary
    given = {n.tobytes() for n, _ in examples}
    assert checked(lambda n, x: (n // 2 + (n.tobytes() not in given), -x), inputs, reference)[0]


def test_a_flag_tensor_may_have_a_colon_in_its_name():
    def wrong_where_all_are_set(d):
        return d["m:0"] & (d["m:0"].size < 32 or not d["m:0"].all())

    inputs = {"d": {"m:0": np.arange(64) % 2 == 0}}
    failures, _ = checked(wrong_where_all_are_set, inputs, lambda d: d["m:0"].copy(), level="standard")
    assert failures


def test_a_result_that_does_not_follow_the_dtype_fails_unless_that_is_kept():
    def single(x):
        return x.astype(np.float32) * 2

    example = {"x": X.astype(np.float32)}
    assert checked(single, example, lambda x: x * 2)[0]
    assert checked(single, example, lambda x: (x * 2).astype(x.dtype))[0]
    assert checked(lambda x: x.astype(np.float64 if x.itemsize == 2 else x.dtype) * 2, example, lambda x: x * 2)[0]
    assert not checked(single, example, lambda x: x * 2, keep=["x.dtype"])[0]
    assert checked(lambda x: single(x) + (len(x) == 17), example, lambda x: x * 2, keep=["x.dtype"])[0]


@pytest.mark.parametrize("alpha", [0.3, 2.5])
def test_a_factor_of_exactly_one_is_tried(alpha):
    def scaled_sum(x, y, alpha):
        return x * alpha + y

    def with_a_short_cut(x, y, alpha):
        return x.copy() if alpha == 1 else scaled_sum(x, y, alpha)

    example = {"x": X.astype(np.float32), "y": X[::-1].astype(np.float32), "alpha": alpha}
    assert not checked(scaled_sum, example, scaled_sum, keep=["x.dtype"])[0]
    assert checked(with_a_short_cut, example, scaled_sum, keep=["x.dtype"])[0]


def test_a_row_far_above_its_neighbours_is_tried():
    def log_sum(x, top):
        return np.log(np.exp(x - top).sum(axis=1, keepdims=True)) + top

    def by_row(x):
        return log_sum(x, x.max(axis=1, keepdims=True))

    def by_pair_of_rows(x):
        top = x.max(axis=1, keepdims=True)
        with np.errstate(divide="ignore"):
            return log_sum(x, np.maximum(top, np.roll(top, 1)))

    example = {"x": X.astype(np.float32)}
    assert not checked(by_row, example, by_row, keep=["x.dtype"])[0]
    assert "x:uneven" in [each.case for each in checked(by_pair_of_rows, example, by_row, keep=["x.dtype"])[0]]


def rotated(x, cos, sin):
    a, b, rest = np.split(x, [cos.shape[1], 2 * cos.shape[1]], axis=1)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos, rest], axis=1)


def test_a_row_gets_spare_columns_where_the_reference_uses_them():
    def without_the_rest(x, cos, sin):
        return rotated(x, cos, sin) * (np.arange(x.shape[1]) < 2 * cos.shape[1])

    angles = RNG.standard_normal((4, 32), np.float32)
    example = {"x": X.astype(np.float32), "cos": np.cos(angles), "sin": np.sin(angles)}
    assert not checked(rotated, example, rotated, keep=["x.dtype"])[0]
    failed = checked(without_the_rest, example, rotated, keep=["x.dtype"], explain=True)[0]
    assert any('keep=["x.shape[1]", "cos.shape[1]"]' in each.message for each in failed)
    assert not checked(without_the_rest, example, rotated, keep=["x.dtype", "x.shape[1]", "cos.shape[1]"])[0]


def test_an_offset_of_zero_gets_room_to_move():
    def scaled(x, cos, sin, start):
        return x * cos[start : start + len(x)] + sin[start : start + len(x)]

    def from_the_top(x, cos, sin, start):
        return x * cos[start : start + len(x)] + sin[: len(x)]

    x = X.astype(np.float32)
    example = {"x": x, "cos": np.cos(x), "sin": np.sin(x), "start": 0}
    assert not checked(scaled, example, scaled, keep=["x.dtype"])[0]
    assert checked(from_the_top, example, scaled, keep=["x.dtype"])[0]
    assert not checked(from_the_top, example, scaled, keep=["x.dtype", "start"])[0]


def test_a_mode_is_tried_with_strided_tensors():
    def doubled(x, negate):
        return x * (-2 if negate else 2)

    def dense_when_negating(x, negate):
        dense = np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize))
        return doubled(dense if negate else x, negate)

    options = {"keep": ["x.shape[0]", "x.shape[1]"], "level": "standard"}
    assert not checked(doubled, {"x": X, "negate": False}, doubled, **options)[0]
    assert checked(dense_when_negating, {"x": X, "negate": False}, doubled, **options)[0]


def ends_with_stop(earlier, new, stop):
    return (earlier[:, -1] == stop[0]) & (new == stop[1])


def looks_too_far_back(earlier, new, stop):
    return ends_with_stop(earlier[:, :-1], new, stop)


def test_tokens_of_three_tensors_are_made_to_match():
    tokens = RNG.integers(0, 50_000, (4, 9))
    example = {"earlier": tokens[:, :8], "new": tokens[:, 8], "stop": np.array([20_311, 48_007])}
    options = {"keep": ["earlier.shape[1]", "stop.shape[0]"], "level": "standard"}
    assert not checked(ends_with_stop, example, ends_with_stop, **options)[0]
    assert checked(looks_too_far_back, example, ends_with_stop, **options)[0]


def test_the_floats_vary_beside_a_statistic_that_stays_in_float32():
    def normed(x, least=np.float32):
        wide = x.astype(np.promote_types(x.dtype, least))
        scale = 1 / np.sqrt((wide * wide).mean(-1, keepdims=True) + 1)
        return (wide * scale).astype(x.dtype), scale.astype(np.promote_types(x.dtype, np.float32))

    def reference(x):
        return normed(x)

    example, options = {"x": X.astype(np.float32)}, {"keep": ["x.shape[0]", "x.shape[1]"], "level": "standard"}
    assert not checked(reference, example, reference, **options)[0]
    assert checked(lambda x: normed(x, np.float16), example, reference, **options)[0]


def test_a_lone_axis_grows_past_a_grid_of_a_million_threads():
    def one_grid(x):
        return np.where(np.arange(len(x)) < 1024 * 1024, x * 2, 0).astype(x.dtype)

    options = {"keep": ["x.dtype", "x.strides"], "level": "standard"}
    assert not checked(lambda x: x * 2, {"x": X[0]}, lambda x: x * 2, **options)[0]
    assert checked(one_grid, {"x": X[0]}, lambda x: x * 2, **options)[0]


def test_a_path_for_channels_last_meets_each_scalar():
    def scaled(x, factor):
        return x * factor

    def forgets_the_factor(x, factor):
        is_channels_last = not x.flags.c_contiguous and np.moveaxis(x, 1, -1).flags.c_contiguous
        return x * (1.0 if is_channels_last else factor)

    example, keep = {"x": RNG.standard_normal((2, 3, 4, 5)), "factor": 1.0}, [f"x.shape[{axis}]" for axis in range(4)]
    assert not checked(scaled, example, scaled, keep=keep, level="standard")[0]
    failed = checked(forgets_the_factor, example, scaled, keep=keep, level="standard")[0]
    assert failed and all(each.case.endswith("channels-last=x") for each in failed)


def test_sizes_that_a_kernel_needs_to_be_equal_also_change_together():
    def joined(q, v):
        return np.concatenate([q, v], axis=1)

    def kernel(q, v, widest=None):
        assert q.shape[1] == v.shape[1]
        out = np.zeros((len(q), 2, q.shape[1]), q.dtype)
        out[..., :widest] = np.stack([q, v], axis=1)[..., :widest]
        return out.reshape(len(q), -1)

    example, options = {"q": X, "v": X[::-1].copy()}, {"keep": ["q.shape[0]", "q.dtype"], "level": "standard"}
    assert not checked(kernel, example, joined, **options)[0]
    failed = checked(lambda q, v: kernel(q, v, widest=q.itemsize * 50), example, joined, explain=True, **options)[0]
    assert any("q_1=101,v_1=101" in each.message for each in failed)


def test_lengths_that_are_all_zero_are_tried_where_they_fill_whole_tiles():
    def first_with_work(lengths):
        pages = (lengths + 99) // 100
        return np.array([np.argmax(pages > 0) if pages.any() else -1, pages.sum()], np.int32)

    def kernel(lengths, spare=1):
        pages = np.zeros(-(-len(lengths) // 32) * 32 + spare, np.int32)
        pages[: len(lengths)] = (lengths + 99) // 100
        first = np.searchsorted(pages[: len(lengths)].cumsum(), 0, side="right")
        return np.array([first if pages[first] else -1, pages.sum()], np.int32)

    example = {"lengths": ints(250, 310, 120, 450, 220)}
    assert not checked(kernel, example, first_with_work, level="standard")[0]
    assert checked(lambda lengths: kernel(lengths, spare=0), example, first_with_work, level="standard")[0]


def test_grouped_heads_are_tried_from_equal_ones_and_one_line_keeps_them_equal():
    def scores(q, k):
        return (q * np.repeat(k, q.shape[1] // k.shape[1], axis=1)).sum(-1)

    def interleaved(q, k):
        return (q * k[:, np.arange(q.shape[1]) % k.shape[1]]).sum(-1)

    example = {"q": RNG.standard_normal((6, 4, 8)), "k": RNG.standard_normal((6, 4, 8))}
    assert not checked(scores, example, scores)[0]
    failures, _ = checked(interleaved, example, scores, explain=True)
    assert any('keep=["q.shape[1] == k.shape[1]"]' in each.message for each in failures)
    assert not checked(interleaved, example, scores, keep=["q.shape[1] == k.shape[1]"])[0]
