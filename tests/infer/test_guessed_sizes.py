"""How the sizes that are guessed from one example follow from each other, and how far each may go."""

from itertools import pairwise

import numpy as np

from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.session.runner.summary import what_varies
from tests.infer.examples import RNG, ints
from tests.infer.guessed import Guessed, normal


def test_a_total_follows_a_table_of_lengths():
    def by_feature(lengths, values):
        assert lengths.sum() == len(values)
        return np.array([each.sum() for each in np.split(values, lengths.sum(1).cumsum()[:-1])])

    guessed = Guessed(by_feature, lengths=ints(4, 1, 3, 0, 2, 5).reshape(3, 2), values=normal(15))
    assert guessed.always(lambda lengths, values: lengths.sum() == len(values))
    assert guessed.sometimes(lambda lengths, values: lengths.shape[0] > 3 and len(values) != 15)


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


def test_one_row_is_also_tried_long_and_strided():
    ids = [each.id for each in plan_cases(Space(Guessed(lambda x: x.sum(1), x=normal(4, 64)).op), "standard")]
    assert {"x_0=1,x_1=32768", "x_0=1,padded=x", "x_1=1,padded=x"} <= set(ids)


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


def test_a_padded_window_is_bounded_by_its_axis():
    def filtered(x, taps):
        return np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), len(taps)) @ taps

    assert Guessed(filtered, x=normal(8), taps=normal(3)).op.sizes["taps_0"].max == "x_0"


def test_a_number_of_bits_gets_no_value_that_the_reference_takes_only_by_doing_nothing():
    def unpacked(words, scales, bits):
        out = np.zeros_like(scales)
        for place in range(32 // bits):
            out[place :: 32 // bits] = words >> (bits * place) & 15
        return out * scales

    guessed = Guessed(unpacked, words=ints(7, 300, 99999), scales=normal(24), bits=4)
    assert guessed.always(lambda bits, **_: bits <= 32)


def test_scales_follow_a_group_size_that_may_also_be_off():
    def dequantized(x, scales, group):
        return x * (np.repeat(scales, group)[: len(x)] if group else scales)

    guessed = Guessed(dequantized, x=normal(64), scales=normal(4), group=16)
    assert guessed.always(lambda x, scales, group: len(scales) == -(-len(x) // group))
    assert guessed.sometimes(lambda x, scales, group: group != 16)


def test_a_packed_width_is_the_product_of_its_groups_and_their_length_though_they_equal_the_bits():
    def product(x, packed, scales, group, bits):
        codes = (packed[..., None] >> np.arange(0, 32, bits, dtype=np.uint32)) & (2**bits - 1)
        return x @ (codes.reshape(len(packed), -1) * scales.repeat(group, 1)).T

    packed = RNG.integers(0, 2**32, (5, 32), np.uint32)
    guessed = Guessed(product, x=normal(3, 256), packed=packed, scales=normal(5, 4), group=64, bits=4)
    assert guessed.always(lambda x, scales, group, **_: x.shape[1] == scales.shape[1] * group)
    assert guessed.sometimes(lambda scales, group, **_: scales.shape[1] != 4 and group == 64)
    assert guessed.sometimes(lambda scales, group, **_: scales.shape[1] == 4 and group != 64)
