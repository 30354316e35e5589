"""Faults that need another value of an argument that is no tensor."""

from functools import partial

import numpy as np
import pytest

from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from tests.infer.examples import RNG, checked
from tests.infer.guessed import Guessed, normal

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def test_each_item_of_a_tuple_varies():
    def sampled(x, stride):
        return x[:: stride[0], :: stride[1]].copy()

    def one_stride_for_both(x, stride):
        return sampled(x, (stride[0], stride[0]))

    example = {"x": normal(8, 8), "stride": (1, 1)}
    assert not checked(sampled, example, sampled)[0]
    assert not checked(one_stride_for_both, example, sampled, keep=["stride"])[0]
    (failed, *_), _ = checked(one_stride_for_both, example, sampled, explain=True)
    assert failed.case == "stride:2x1" and "stride is (2, 1)" in failed.message
    assert "stride: list[int]" in Guessed(sampled, **example).source


def test_a_list_that_only_repeats_a_shape_stays():
    def centred(x, shape):
        return x - x.mean(tuple(range(-len(shape), 0)), keepdims=True)

    assert Guessed(centred, x=normal(4, 8), shape=[8]).always(lambda x, shape: shape == [8] == [x.shape[1]])


def test_sections_keep_their_total_although_the_reference_takes_any():
    guessed = Guessed(lambda x, parts: np.split(x * 2, np.cumsum(parts)[:-1], 1), x=normal(4, 48), parts=[32, 8, 8])
    assert guessed.always(lambda x, parts: sum(parts) == x.shape[1])
    assert guessed.sometimes(lambda x, parts: parts[1] != parts[2])


def test_the_block_of_some_scales_stays_and_the_ends_of_a_range_keep_their_order():
    def scaled(x, scales, block, ends):
        return np.clip(x * scales.repeat(block[0], 0).repeat(block[1], 1)[: len(x), : x.shape[1]], *ends)

    guessed = Guessed(scaled, x=normal(32, 48), scales=normal(2, 3), block=[16, 16], ends=(-2, 2))
    assert guessed.always(lambda x, scales, block, ends: block == [16, 16] and ends[0] < ends[1])


def test_a_shared_default_that_is_a_tuple_varies_and_one_that_stays_is_listed():
    def mixed(x, weights=(0.5, 0.25), bias=None):
        return x * weights[0] + x * x * weights[1]

    def built_in(x, weights=(0.5, 0.25), bias=None):
        return mixed(x, (weights[0], 0.25))

    failed, summary = checked(mixed, {"x": normal(4, 8)}, mixed)
    assert not failed and "Fixed: bias = None" in summary
    assert checked(built_in, {"x": normal(4, 8)}, mixed)[0]


def test_none_becomes_a_float_where_an_annotation_says_so():
    def capped(x, cap=None):
        return x / 4 if cap is None else cap * np.tanh(x / 4 / cap)

    def kernel(x, cap: float | None = None):
        return capped(x, cap)

    def caps_first(x, cap: float | None = None):
        return x / 4 if cap is None else cap * np.tanh(x / cap) / 4

    assert not checked(kernel, {"x": normal(4, 8)}, capped)[0]
    assert checked(caps_first, {"x": normal(4, 8)}, capped)[0]


def padded(x, mode):
    return np.pad(x, 1, mode)


def edge_for_wrap(x, mode):
    return padded(x, "edge" if mode in ("edge", "wrap") else "constant")


def three_modes(x, mode):
    return padded(x, mode if mode in ("edge", "wrap") else "constant")


def test_a_mode_that_only_the_kernel_names_is_tried_if_the_reference_can_mean_it():
    example = {"x": normal(4, 8), "mode": "constant"}
    assert not checked(three_modes, example, padded)[0]
    assert checked(edge_for_wrap, example, padded)[0]

    def knows_two(x, mode):
        return padded(x, "constant" if mode == "constant" else "edge")

    assert not checked(three_modes, example, knows_two)[0]


IGNORED, ROUNDINGS = -100, {"down": np.floor, "up": np.ceil}


def test_the_constants_and_tables_of_the_references_module_are_read():
    def rounded(x, labels, way):
        return np.stack([ROUNDINGS[way](row) for row in x]) * (labels != IGNORED)[:, None]

    def picked(x, labels):
        return x[np.arange(len(x)), np.where(labels == IGNORED, 0, labels)] * (labels != IGNORED)

    def prefixes(x, labels):
        return x * (np.arange(x.shape[1]) < labels[:, None]) + (labels == IGNORED)[:, None]

    guessed = Guessed(rounded, x=normal(8, 4), labels=RNG.integers(0, 99, 8), way="down")
    assert guessed.sometimes(lambda x, labels, way: (labels == IGNORED).any())
    indices = Guessed(picked, x=normal(8, 32), labels=RNG.integers(0, 32, 8))
    assert indices.sometimes(lambda x, labels: (labels == IGNORED).any())
    lengths = Guessed(prefixes, x=normal(4, 8), labels=np.array([3, 8, 5, 1]))
    assert lengths.sometimes(lambda x, labels: (labels == IGNORED).any())
    assert guessed.domain("way") == 'OneOf("down", "up")'


def test_a_mark_for_padding_may_be_a_real_id():
    def picked(x, labels, ignored):
        return np.where(labels == ignored, 0, x[np.arange(len(x)), np.where(labels == ignored, 0, labels)])

    def ignores_negative_labels(x, labels, ignored):
        return np.where(labels < 0, 0, x[np.arange(len(x)), np.maximum(labels, 0)])

    example = {"x": normal(8, 32), "labels": RNG.integers(1, 32, 8), "ignored": -100}
    assert not checked(picked, example, picked)[0]
    assert checked(ignores_negative_labels, example, picked, level="standard")[0]


def test_values_that_lie_halfway_show_how_a_kernel_rounds():
    def quantized(x, scale):
        return np.clip(np.rint(x / scale), -128, 127).astype(np.int8)

    def away_from_zero(x, scale):
        scaled = np.clip(x / scale, -128, 127)
        return np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int8)

    example = {"x": normal(4, 64), "scale": 0.037}
    options = {"keep": ["x.dtype", "x.shape[0]", "x.shape[1]"], "level": "standard"}
    assert not checked(quantized, example, quantized, **options)[0]
    assert "scale:1.0,tied" in {each.case for each in checked(away_from_zero, example, quantized, **options)[0]}


def test_a_permutation_is_reordered_and_parts_of_a_total_move():
    def split(x, parts):
        assert sum(parts) == x.shape[1]
        return x * np.repeat(np.arange(len(parts), dtype=x.dtype), parts)

    assert "(1, 2, 0)" in Guessed(lambda x, order: x.transpose(order), x=normal(2, 3, 4), order=(0, 2, 1)).source
    assert "[2, 2, 4]" in Guessed(split, x=normal(4, 8), parts=[2, 3, 3]).source


def test_an_axis_is_counted_from_either_end_and_a_count_is_not():
    assert Guessed(lambda x, axis: x.sum(axis), x=normal(4, 8), axis=1).domain("axis") == "OneOf(1, -2, -1, 0)"
    assert Guessed(lambda x, n: x * [1, 2, 3][n], x=normal(4, 8), n=1).domain("n") == "OneOf(1, 2)"


def test_a_window_that_is_longer_than_the_example_becomes_short():
    guessed = Guessed(lambda x, window: x * (np.arange(len(x)) < window), x=normal(12), window=4096)
    assert guessed.sometimes(lambda x, window: window < len(x))


def test_a_threshold_may_be_zero_and_a_scale_may_not():
    def kept(x, least, scale):
        return np.where(np.abs(x) >= least[:, None], x * scale[:, None], 0)

    least, scale = np.array([[0.051, 0.1, 0.2], [0.7, 1.1, 1.3]], np.float32)
    guessed = Guessed(kept, x=np.linspace(-8, 8, 48, dtype=np.float32).reshape(3, 16), least=least, scale=scale)
    assert guessed.sometimes(lambda x, least, scale: not least.all())
    assert guessed.always(lambda x, least, scale: scale.all())


def test_a_value_below_a_floor_of_the_reference_is_tried():
    def padded_or_cropped(x, more):
        return np.pad(x[: len(x) + min(more, 0)], (0, max(more, 0)))

    assert Guessed(padded_or_cropped, x=normal(8), more=2).sometimes(lambda x, more: more == -1)


@pytest.mark.framework
def test_none_becomes_a_tensor_of_the_references_framework_even_beside_axes_that_are_equal_by_chance():
    import torch

    def linear(x, weight, bias=None):
        return torch.nn.functional.linear(x, weight) + (0 if bias is None else bias.view(1, -1))

    def forgets_the_bias(x, weight, bias=None):
        return linear(x, weight)

    def failures(kernel):
        example = {"x": normal(4, 16), "weight": normal(16, 16), "bias": None}
        return checked(kernel, example, linear, targets=["torch:cpu"], reference_target="torch:cpu")[0]

    assert not failures(linear) and {each.case for each in failures(forgets_the_bias)} >= {"bias:given"}


def test_a_padding_of_1_becomes_0_where_the_reference_takes_no_more():
    def shifted(x, padding):
        assert padding <= 1
        return np.pad(x, padding)

    assert not checked(shifted, {"x": normal(8), "padding": 1}, shifted)[0]
    assert checked(lambda x, padding: np.pad(x, padding or 1), {"x": normal(8), "padding": 1}, shifted)[0]


def test_a_tile_varies_at_the_full_length_of_a_costly_example():
    def scores(q, k, tile=128):
        return np.tril(q @ k.T).max(axis=1)

    guessed = Guessed(scores, {"keep": ["q.shape[0] == k.shape[0]"]}, q=normal(512, 16), k=normal(512, 16), tile=128)
    ids = [case.id for case in plan_cases(Space(guessed.op), "standard")]
    assert any(each.startswith("q_0=") and each.endswith("tile:64") for each in ids)
    assert {"tile:64", "tile:256"} <= set(ids)


@pytest.mark.parametrize("is_a_row", [False, True])
def test_none_takes_the_shape_that_the_kernel_checks_for_where_the_reference_broadcasts_several(is_a_row):
    def doubled(x, added=None):
        return 2 * x if added is None else 2 * x + added

    def of_one_shape(x, extra):
        assert extra is None or extra.shape == x.shape

    def of_one_row(x, extra):
        assert extra is None or extra.ndim == 1

    def with_a_residual(x, added=None, factor=1):
        of_one_shape(x, added)
        return 2 * x if added is None else 2 * x + factor * added

    def with_a_bias(x, added=None, factor=1):
        of_one_row(x, added)
        return 2 * x if added is None else 2 * x + factor * added

    kernel, example = with_a_bias if is_a_row else with_a_residual, {"x": normal(5, 16), "added": None}
    failed, summary = checked(kernel, example, doubled)
    assert not failed and "added = None" not in summary and "refused 0" in summary
    assert checked(partial(kernel, factor=2), example, doubled)[0]


def test_the_numbers_of_a_nested_list_vary():
    def padded(x, paddings):
        return np.pad(x, paddings)

    def pads_only_the_ends(x, paddings):
        return np.pad(x, [(0, before + after) for before, after in paddings])

    example = {"x": normal(5, 16), "paddings": ((0, 0), (0, 0))}
    assert not checked(padded, example, padded)[0]
    assert checked(pads_only_the_ends, example, padded)[0]


def test_none_becomes_a_number_where_the_kernel_only_computes_with_it():
    def capped(x, cap=None):
        return x if cap is None else cap * np.tanh(x / cap)

    def forgets_the_factor(x, cap=None):
        return x if cap is None else np.tanh(x / cap)

    def needs_a_tensor(x, cap=None):
        return x if cap is None else cap * np.tanh(x / cap.astype(x.dtype))

    example = {"x": normal(5, 16)}
    assert not checked(capped, example, capped)[0] and checked(forgets_the_factor, example, capped)[0]
    failed, summary = checked(needs_a_tensor, example, capped)
    assert not failed and "cap = None" in summary


@pytest.mark.parametrize("top", [127, 127.0])
def test_a_bound_of_int8_stays_whole_and_within_its_range(top):
    def quantized(x, top):
        return np.clip(np.rint(x * 40), -top, top).astype(np.int8)

    def clips_first(x, top):
        return np.rint(np.clip(x * 40, -top, top)).astype(np.int8)

    example = {"x": 4 * normal(5, 16), "top": top}  # wide enough to reach either bound, whichever values are drawn
    assert not checked(clips_first, example, quantized)[0]
    assert checked(lambda x, top: clips_first(x, 127), example, quantized)[0]


def test_all_the_items_of_a_list_are_one_at_once():
    def enlarged(x, factors):
        return x.repeat(factors[0], 0).repeat(factors[1], 1)

    def with_a_wrong_short_cut(x, factors):
        return np.zeros_like(x) if factors == (1, 1) else enlarged(x, factors)

    example = {"x": normal(5, 7), "factors": (2, 2)}
    assert not checked(enlarged, example, enlarged)[0] and checked(with_a_wrong_short_cut, example, enlarged)[0]
