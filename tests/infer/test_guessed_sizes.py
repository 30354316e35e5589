"""The sizes that are guessed from one example, and the work that they cost."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from conformance.cases.constants import Constants
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.session.runner.summary import what_varies
from tests.infer.examples import RNG, ints
from tests.infer.guessed import Guessed, normal


def test_axes_that_are_equal_by_chance_part_and_those_that_must_agree_do_not():
    guessed = Guessed(lambda a, b: a @ b, a=normal(8, 8), b=normal(8, 8))
    (m, k), (same_k, n) = (guessed.op.named[name].shape for name in "ab")
    assert k == same_k and len({m, k, n}) == 3 and guessed.op.returns[0].shape == (m, n)


def test_a_total_of_offsets_parts_from_a_width_that_equals_it_by_chance():
    def segment_sums(x, offsets):
        assert offsets[-1] == len(x)
        return np.stack([x[start:stop].sum(0) for start, stop in pairwise(offsets)])

    rows, width = Guessed(segment_sums, x=normal(32, 32), offsets=ints(0, 8, 20, 32)).op.named["x"].shape
    assert rows != width


def test_a_total_follows_a_table_of_lengths():
    def by_feature(lengths, values):
        assert lengths.sum() == len(values)
        return np.array([each.sum() for each in np.split(values, lengths.sum(1).cumsum()[:-1])])

    guessed = Guessed(by_feature, lengths=ints(4, 1, 3, 0, 2, 5).reshape(3, 2), values=normal(15))
    assert guessed.always(lambda lengths, values: lengths.sum() == len(values))
    assert guessed.sometimes(lambda lengths, values: lengths.shape[0] > 3 and len(values) != 15)


def test_axes_stay_together_where_the_reference_only_stops_at_the_shorter():
    def paired(a, b, out):
        for row, (one, other) in enumerate(zip(a, b, strict=False)):
            out[row] += one * other

    assert Guessed(paired, a=normal(5), b=normal(5), out=normal(5)).always(
        lambda a, b, out: len(a) == len(b) == len(out)
    )


def test_a_batch_of_one_grows_and_a_broadcast_scale_does_not():
    guessed = Guessed(lambda x, scale: x * scale, x=normal(1, 24), scale=normal(1))
    assert guessed.sometimes(lambda x, scale: len(x) > 1) and guessed.always(lambda x, scale: scale.shape == (1,))


def test_heads_stay_a_multiple_of_their_groups():
    def grouped(q, k):
        return (q.reshape(len(k), len(q) // len(k), q.shape[1]) * k[:, None]).sum(-1)

    guessed = Guessed(grouped, q=normal(8, 5), k=normal(2, 5))
    assert guessed.always(lambda q, k: len(q) % len(k) == 0) and guessed.sometimes(lambda q, k: len(q) == 5 * len(k))


def test_a_block_of_128_stays_and_has_a_ragged_end_only_if_the_reference_takes_one():
    example = {"x": normal(3, 256), "scales": normal(3, 2)}

    def by_ratio(x, scales):
        return x * np.repeat(scales, x.shape[1] // scales.shape[1], axis=1)

    def by_128(x, scales):
        return x * scales[:, np.arange(x.shape[1]) // 128]

    whole = Guessed(by_ratio, kernel=by_128, **example)
    assert whole.always(lambda x, scales: x.shape[1] == 128 * scales.shape[1])
    ragged = Guessed(by_128, **example)
    assert ragged.always(lambda x, scales: -(-x.shape[1] // 128) == scales.shape[1])
    assert ragged.sometimes(lambda x, scales: x.shape[1] % 128)


def test_a_count_stays_within_its_axis_although_numpy_forgives_the_slice():
    guessed = Guessed(lambda x, k: np.sort(x)[:, :k], x=normal(3, 40), k=5)
    assert guessed.always(lambda x, k: k <= x.shape[1]) and guessed.sometimes(lambda x, k: k > 40)


def test_the_last_tile_of_a_loop_is_no_reach_outside():
    def tiled(x):
        return sum(x[start : start + 32].sum() for start in range(0, len(x), 32))

    assert Guessed(tiled, x=normal(64)).sometimes(lambda x: len(x) % 32)


def test_a_window_may_hang_over_the_end_and_a_mode_meets_each_remainder():
    def pooled(x, width, padding, ceil_mode):
        stop = len(x) + padding - (0 if ceil_mode else width - 1)
        return np.array([x[max(start, 0) : start + width].sum() for start in range(-padding, stop, width)])

    guessed = Guessed(pooled, x=normal(32), width=2, padding=0, ceil_mode=False)
    assert guessed.sometimes(lambda padding, **_: padding > 0)
    cases = [each.params for each in plan_cases(Space(guessed.op), "standard")]
    assert any(each["ceil_mode:"] == "True" and (each["x_0"], each["width"]) == (32, 3) for each in cases)


def test_an_axis_of_parts_stays_and_a_square_follows_its_side():
    boxes = Guessed(lambda boxes: boxes[:, 2] - boxes[:, 0] + boxes[:, 3], boxes=normal(9, 4))
    assert boxes.always(lambda boxes: boxes.shape[1] == 4) and boxes.sometimes(lambda boxes: len(boxes) > 9)
    image = Guessed(lambda x, rows: x.reshape(len(rows), len(rows)) @ rows, x=normal(36), rows=normal(6))
    assert image.always(lambda x, rows: len(x) == len(rows) ** 2) and image.sometimes(lambda x, rows: len(rows) > 6)


def test_a_multiple_is_not_taken_for_a_square():
    guessed = Guessed(lambda x, scales: x.reshape(len(scales), -1) * scales[:, None], x=normal(4), scales=normal(2))
    assert guessed.sometimes(lambda x, scales: len(x) != len(scales) ** 2)


def test_a_table_that_is_square_by_chance_gets_two_sizes():
    def total(pages, table, lengths):
        return np.array(
            [pages[row[np.arange(n) // 8], np.arange(n) % 8].sum() for row, n in zip(table, lengths, strict=True)]
        )

    guessed = Guessed(total, pages=normal(4, 8), table=ints(0, 1, 2, 3).reshape(2, 2), lengths=ints(16, 16))
    assert len(set(guessed.op.named["table"].shape)) == 2


def test_each_axis_gets_a_long_case_where_work_and_elements_are_alike():
    guessed = Guessed(
        lambda q, k, v: np.tanh(q @ k.mT) @ v, q=normal(2, 128, 32), k=normal(2, 128, 32), v=normal(2, 128, 32)
    )
    op = replace(guessed.op, work="q_0 * q_1 * k_1 // 2")
    assert any(each.params["k_1"] > 2**15 for each in plan_cases(Space(op), "standard"))


def test_rows_part_from_a_width_that_is_tied_to_packed_weights():
    guessed = Guessed(lambda x, packed: x @ np.repeat(packed, 8), x=normal(32, 32), packed=normal(4))
    assert guessed.always(lambda x, packed: x.shape[1] == 8 * len(packed)) and guessed.sometimes(
        lambda x, packed: len(x) % 8
    )


def test_one_row_is_also_tried_long_and_strided():
    ids = [each.id for each in plan_cases(Space(Guessed(lambda x: x.sum(1), x=normal(4, 64)).op), "standard")]
    assert {"x_0=1,x_1=32768", "x_0=1,padded=x", "x_1=1,padded=x"} <= set(ids)


def test_rows_stay_tied_although_a_reshape_takes_twice_as_many():
    def scaled(x, scales):
        return x.reshape(len(scales), -1) * scales[:, None]

    assert Guessed(scaled, x=normal(6, 32), scales=normal(6)).always(lambda x, scales: len(x) == len(scales))


def test_a_first_axis_of_parts_is_fixed():
    def summed(parts):
        return sum(parts[axis] for axis in range(3))

    assert Guessed(summed, parts=normal(3, 16)).always(lambda parts: len(parts) == 3)


def test_an_axis_that_can_only_be_broadcast_is_fixed():
    guessed = Guessed(lambda points: points * np.float32([1, 2, 4]), points=normal(5, 3))
    assert guessed.always(lambda points: points.shape[1] == 3) and guessed.sometimes(lambda points: len(points) != 5)


def test_an_output_with_room_for_an_offset_is_only_partly_written():
    def stored(x, out, start):
        out[start : start + len(x)] = x

    guessed = Guessed(stored, x=normal(6), out=np.zeros(6, np.float32), start=0)
    assert "out: InOut[" in guessed.source and guessed.sometimes(lambda x, out, start: start > 0)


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


def test_scalars_and_axes_that_stay_equal_are_listed_as_fixed():
    def blocks(x, height, width):
        assert height == width
        return np.kron(x + x.T, np.ones((height, width))) + np.arange(len(x) * height)

    guessed = Guessed(blocks, x=normal(5, 5), height=5, width=5)
    fixed = what_varies(guessed.op).partition("Fixed:")[2]
    assert "x.shape[1] = x.shape[0]" in fixed and "width = height" in fixed


def test_a_length_that_stays_below_another_is_listed_as_fixed():
    def sums(q, k, cu_q, cu_k):
        assert (cu_q[-1], cu_k[-1]) == (len(q), len(k))
        return np.array(
            [q[slice(*x)].sum() + k[slice(*y)].sum() for x, y in zip(*map(pairwise, (cu_q, cu_k)), strict=True)]
        )

    guessed = Guessed(sums, q=normal(32), k=normal(144), cu_q=ints(0, 8, 20, 32), cu_k=ints(0, 24, 104, 144))
    assert "diff(cu_q) <= min(longest_cu_q, diff(cu_k))" in what_varies(guessed.op).partition("Fixed:")[2]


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


@pytest.mark.parametrize("page", [None, 16])
def test_a_cache_with_as_many_pages_as_slots_gets_two_sizes(page):
    def gathered(cache, slots):
        assert page in (None, cache.shape[1])
        return cache[slots // cache.shape[1], slots % cache.shape[1]]

    pages, slots, _ = Guessed(gathered, cache=normal(16, 16, 4), slots=ints(200, 3, 77)).op.named["cache"].shape
    assert pages != slots


def test_a_padded_window_is_bounded_by_its_axis():
    def filtered(x, taps):
        return np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), len(taps)) @ taps

    assert Guessed(filtered, x=normal(8), taps=normal(3)).op.sizes["taps_0"].max == "x_0"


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


def test_axes_in_one_position_stay_together_where_a_reshape_would_take_others():
    def gated(flat, x, y, gate):
        return (flat + (x * y).reshape(flat.shape)) * gate

    flat, heads = (2, 12, 12), (2, 12, 3, 4)
    op = Guessed(gated, flat=normal(*flat), x=normal(*heads), y=normal(*heads), gate=normal(*flat)).op
    assert op.named["flat"].shape[1] == op.named["x"].shape[1]


def test_widths_of_two_caches_stay_tied_although_a_reshape_takes_a_wider_one():
    def first_rows(keys, values):
        width = keys.shape[2]
        return keys.reshape(-1, width)[0] * values.reshape(-1, width)[1]

    guessed = Guessed(first_rows, keys=normal(3, 5, 16), values=normal(3, 5, 16))
    assert guessed.op.named["keys"].shape[2] == guessed.op.named["values"].shape[2]
    assert guessed.sometimes(lambda keys, values: keys.shape[2] == 17)


def test_a_pool_parts_from_a_scalar_and_a_width_that_equal_its_length_by_chance():
    def unpacked(words, scales, groups, bits):
        return (words[:, None] >> np.arange(0, 16, bits)).reshape(len(groups)) * scales[groups]

    example = {"words": ints(7, 300), "scales": normal(4), "groups": ints(0, 3, 1, 1, 2, 0, 3, 2), "bits": 4}
    guessed = Guessed(unpacked, **example)
    assert guessed.sometimes(lambda scales, bits, **_: len(scales) > 4 and bits == 4)


def test_a_number_of_bits_gets_no_value_that_the_reference_takes_only_by_doing_nothing():
    def unpacked(words, scales, bits):
        out = np.zeros_like(scales)
        for place in range(32 // bits):
            out[place :: 32 // bits] = words >> (bits * place) & 15
        return out * scales

    guessed = Guessed(unpacked, words=ints(7, 300, 99999), scales=normal(24), bits=4)
    assert guessed.always(lambda bits, **_: bits <= 32)


def test_a_column_that_the_reference_flattens_stays_one_and_a_real_axis_of_one_grows():
    example = {"x": normal(5, 8), "factors": normal(5, 1)}
    column = Guessed(lambda x, factors: x * factors.reshape(-1)[: len(x), None], **example)
    assert column.always(lambda x, factors: factors.shape[1] == 1)
    summed = Guessed(lambda x, factors: x * factors.sum(1, keepdims=True), **example)
    assert summed.sometimes(lambda x, factors: factors.shape[1] > 1)


def test_a_tensor_that_the_reference_ignores_follows_the_rows_and_lets_a_width_part():
    def doubled(x, lengths):
        return 2 * x

    guessed = Guessed(doubled, x=normal(4, 4), lengths=ints(9, 9, 9, 9))
    assert guessed.always(lambda x, lengths: len(x) == len(lengths))
    assert guessed.sometimes(lambda x, lengths: x.shape[0] != x.shape[1])


def test_scales_follow_a_group_size_that_may_also_be_off():
    def dequantized(x, scales, group):
        return x * (np.repeat(scales, group)[: len(x)] if group else scales)

    guessed = Guessed(dequantized, x=normal(64), scales=normal(4), group=16)
    assert guessed.always(lambda x, scales, group: len(scales) == -(-len(x) // group))
    assert guessed.sometimes(lambda x, scales, group: group != 16)


def test_query_heads_that_equal_the_kv_heads_by_chance_become_a_multiple_of_them():
    def scores(q, k, slopes):
        return (q * np.repeat(k, q.shape[1] // k.shape[1], axis=1)).sum(-1) + slopes

    guessed = Guessed(scores, q=normal(6, 4, 8), k=normal(6, 4, 8), slopes=normal(4))
    assert guessed.always(lambda q, k, slopes: q.shape[1] % k.shape[1] == 0 and len(slopes) == q.shape[1])
    assert guessed.sometimes(lambda q, k, slopes: q.shape[1] > k.shape[1] > 1)


def test_a_batch_parts_from_as_many_heads_though_vectors_go_with_both():
    def decayed(q, k, v, state, rates, slots):
        rows = [
            [q[b, h] * k[b, h] * v[b, h] + rates[h] * state[slots[b], h] for h in range(q.shape[1])]
            for b in range(len(q))
        ]
        return np.array(rows)

    tensors = {name: normal(4, 4, 6) for name in "qkv"}
    named = Guessed(decayed, **tensors, state=normal(9, 4, 6), rates=normal(4), slots=ints(3, 6, 1, 4)).op.named
    assert named["slots"].shape[0] == named["q"].shape[0] != named["q"].shape[1] == named["rates"].shape[0]


def test_a_full_page_parts_from_a_width_and_a_square_table_from_its_rows():
    def last_entries(cache, tables, lengths, starts, nope, rope):
        page = cache.shape[1]
        places = [(tables[b, (lengths[b] - 1) // page], (lengths[b] - 1) % page) for b in range(len(starts) - 1)]
        return np.array([cache[each] for each in places]) @ np.concatenate([nope, rope])

    tables, lengths = np.arange(9, dtype=np.int32)[::-1].reshape(3, 3).copy(), ints(24, 9, 14)
    example = {"tables": tables, "lengths": lengths, "starts": ints(0, 2, 7, 11), "nope": normal(8), "rope": normal(5)}
    named = Guessed(last_entries, cache=normal(9, 8, 13), **example).op.named
    assert named["cache"].shape[1] != named["nope"].shape[0] and len(set(named["tables"].shape)) == 2


def test_an_unread_workspace_stays_with_the_axis_that_is_like_its_own():
    def product(x, w, work):
        return x @ w

    named = Guessed(product, x=normal(3, 8, 8), w=normal(8, 5), work=np.zeros((3, 8), np.float32)).op.named
    assert named["work"].shape[1] == named["x"].shape[1] != named["x"].shape[2]


def test_a_square_weight_parts_together_with_its_scales():
    def product(x, weight, scales):
        return x @ (weight * scales.repeat(16, 0).repeat(16, 1)).T

    guessed = Guessed(product, x=normal(3, 32), weight=normal(32, 32), scales=normal(2, 2))
    assert guessed.always(lambda x, weight, scales: weight.shape == (16 * len(scales), 16 * scales.shape[1]))
    assert guessed.sometimes(lambda x, weight, scales: len(weight) != weight.shape[1])


def test_a_packed_width_is_the_product_of_its_groups_and_their_length_though_they_equal_the_bits():
    def product(x, packed, scales, group, bits):
        codes = (packed[..., None] >> np.arange(0, 32, bits, dtype=np.uint32)) & (2**bits - 1)
        return x @ (codes.reshape(len(packed), -1) * scales.repeat(group, 1)).T

    packed = RNG.integers(0, 2**32, (5, 32), np.uint32)
    guessed = Guessed(product, x=normal(3, 256), packed=packed, scales=normal(5, 4), group=64, bits=4)
    assert guessed.always(lambda x, scales, group, **_: x.shape[1] == scales.shape[1] * group)
    assert guessed.sometimes(lambda scales, group, **_: scales.shape[1] != 4 and group == 64)
    assert guessed.sometimes(lambda scales, group, **_: scales.shape[1] == 4 and group != 64)


def test_one_kv_head_becomes_several_that_divide_the_query_heads():
    def scores(q, k):
        return (q * np.repeat(k, q.shape[1] // k.shape[1], axis=1)).sum(-1)

    guessed = Guessed(scores, q=normal(5, 8, 6), k=normal(5, 1, 6))
    assert guessed.always(lambda q, k: q.shape[1] % k.shape[1] == 0)
    assert guessed.sometimes(lambda q, k: q.shape[1] > k.shape[1] > 1)


@pytest.mark.parametrize("heads", [2, 3, 8])
def test_an_axis_of_one_that_is_only_broadcast_stays(heads):
    guessed = Guessed(lambda x, mask: x * mask, x=normal(5, heads, 6), mask=normal(5, 1, 6))
    assert guessed.always(lambda x, mask: mask.shape[1] == 1)
