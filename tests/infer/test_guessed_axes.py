"""Which axes of one example are one size, and which are equal only by chance."""

from itertools import pairwise

import numpy as np
import pytest

from tests.infer.examples import ints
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


def test_a_table_that_is_square_by_chance_gets_two_sizes():
    def total(pages, table, lengths):
        return np.array(
            [pages[row[np.arange(n) // 8], np.arange(n) % 8].sum() for row, n in zip(table, lengths, strict=True)]
        )

    guessed = Guessed(total, pages=normal(4, 8), table=ints(0, 1, 2, 3).reshape(2, 2), lengths=ints(16, 16))
    assert len(set(guessed.op.named["table"].shape)) == 2


def test_rows_part_from_a_width_that_is_tied_to_packed_weights():
    guessed = Guessed(lambda x, packed: x @ np.repeat(packed, 8), x=normal(32, 32), packed=normal(4))
    assert guessed.always(lambda x, packed: x.shape[1] == 8 * len(packed)) and guessed.sometimes(
        lambda x, packed: len(x) % 8
    )


def test_rows_stay_tied_although_a_reshape_takes_twice_as_many():
    def scaled(x, scales):
        return x.reshape(len(scales), -1) * scales[:, None]

    assert Guessed(scaled, x=normal(6, 32), scales=normal(6)).always(lambda x, scales: len(x) == len(scales))


@pytest.mark.parametrize("page", [None, 16])
def test_a_cache_with_as_many_pages_as_slots_gets_two_sizes(page):
    def gathered(cache, slots):
        assert page in (None, cache.shape[1])
        return cache[slots // cache.shape[1], slots % cache.shape[1]]

    pages, slots, _ = Guessed(gathered, cache=normal(16, 16, 4), slots=ints(200, 3, 77)).op.named["cache"].shape
    assert pages != slots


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
