"""The indices, lengths and offsets that are guessed from one example."""

import itertools

import numpy as np
import pytest

from tests.infer.examples import RNG, ints
from tests.infer.guessed import Guessed, add_rows, normal


def test_counts_that_set_the_size_of_a_result_grow():
    guessed = Guessed(lambda x, counts: np.repeat(x, counts), x=normal(4), counts=ints(3, 9, 5, 2))
    assert guessed.sometimes(lambda x, counts: counts.max() > 64)


def test_padding_is_found_where_it_gives_what_the_last_index_gives():
    def routed(x, ids, is_local):
        return np.where((ids >= 0) & (is_local[np.maximum(ids, 0)] > 0), x, 0)

    guessed = Guessed(routed, x=normal(6), ids=ints(0, 3, 1, 1, 2, 0), is_local=ints(1, 1, 0, 0))
    assert "pad=-1" in guessed.domain("ids")


def test_ids_that_are_only_copied_stay_below_a_count_that_the_kernel_is_told():
    ids = (np.arange(66, dtype=np.int32) * 5 % 8).reshape(33, 2)
    guessed = Guessed(lambda ids, num_experts: np.sort(ids.ravel()), ids=ids, num_experts=8)
    assert guessed.always(lambda ids, num_experts: ids.max() < num_experts)


def write_rows(out, idx, v):
    out[idx] = v


def test_indices_are_distinct_only_if_that_is_needed_or_shown():
    example = {"out": normal(32, 8), "idx": ints(3, 17, 9, 30), "v": normal(4, 8)}
    assert Guessed(add_rows, **example).domain("idx") == 'Ints(0, "out_0 - 1")'
    written = Guessed(write_rows, **example)
    assert written.always(lambda idx, **_: len({*idx}) == len(idx)) and "depend on the order" in written.source
    shown = Guessed(add_rows, out=normal(32, 8), idx=RNG.permutation(32)[:24], v=normal(24, 8))
    assert "distinct=True" in shown.domain("idx") and "beyond chance" in shown.source


def test_padding_is_tried_only_where_the_reference_tests_for_it():
    def skipping(table, ids):
        return table[ids] * (ids >= 0)[:, None]

    example = {"table": normal(20, 4), "ids": ints(3, 17, 9)}
    assert "pad=-1" in Guessed(skipping, **example).domain("ids")
    assert "pad" not in Guessed(lambda table, ids: table[ids], **example).domain("ids")


def test_integers_that_are_no_indices_get_the_mark_that_the_reference_tests_for():
    example = {"x": normal(4, 8), "ids": ints(3, 17, 9, 2)}
    assert Guessed(lambda x, ids: x * (ids[:, None] >= 0), **example).sometimes(lambda x, ids: -1 in ids)

    def shifted(x, ids):
        return np.where(ids == -100, 0, ids + 1), -x

    assert Guessed(shifted, **example).sometimes(lambda x, ids: -100 in ids)
    assert Guessed(lambda x, ids: (ids + 1, -x), **example).always(lambda x, ids: ids.min() >= 0)


def test_indices_go_past_the_end_only_where_the_reference_tests_for_that():
    def checked(table, ids):
        return table[ids[(ids >= 0) & (ids < len(table))]].sum(axis=0)

    def clipped(table, ids):
        return table[ids.clip(0, len(table) - 1)].sum(axis=0)

    example = {"table": normal(20, 4), "ids": RNG.permutation(40) % 20}
    assert Guessed(checked, **example).sometimes(lambda table, ids: ids.max() >= len(table))
    assert Guessed(clipped, **example).always(lambda table, ids: ids.max() < len(table))


def test_a_length_that_is_only_a_mask_stays_within_its_row_and_may_be_zero():
    guessed = Guessed(lambda x, n: (x * (np.arange(x.shape[1]) < n[:, None])).sum(1), x=normal(3, 20), n=ints(5, 17, 9))
    assert guessed.domain("n") == 'Ints(0, "x_1")'


def test_a_bound_that_several_sizes_equal_is_the_one_that_lifts_it():
    guessed = Guessed(lambda table, ids: table[ids], table=normal(16, 16), ids=ints(3, 12, 9, 1))
    assert guessed.domain("ids") == 'Ints(0, "table_0 - 1")'


def test_offsets_beside_other_offsets_are_offsets_too():
    def with_keys(x, starts, key_starts):
        return x * np.repeat(np.diff(key_starts) > 0, np.diff(starts))[:, None]

    guessed = Guessed(with_keys, x=normal(9, 5), starts=ints(0, 3, 5, 9), key_starts=ints(0, 64, 100, 164))
    assert guessed.always(lambda x, starts, key_starts: (np.diff(key_starts) >= 0).all())
    assert guessed.sometimes(lambda x, starts, key_starts: (np.diff(key_starts) == 0).any())


def test_a_start_for_each_slot_is_no_offset_and_a_state_is_one_shorter_than_its_filter():
    def filtered(state, taps, offsets, starts):
        return np.concatenate([state, state[:1]]) * taps[:, None], np.diff(offsets) + starts

    guessed = Guessed(filtered, state=normal(3, 16), taps=normal(4), offsets=ints(0, 32, 48), starts=ints(0, 16))
    assert "Offsets" not in guessed.domain("starts")
    assert guessed.always(lambda state, taps, **_: len(taps) == len(state) + 1)
    assert guessed.sometimes(lambda starts, **_: len(starts) != 2)


def test_a_pool_has_room_for_sources_and_for_destinations():
    def copied(pool, sources, targets):
        for source, target in zip(sources, targets, strict=True):
            pool[target] = pool[source]

    guessed = Guessed(copied, pool=normal(8, 5), sources=ints(1, 4), targets=ints(2, 5))
    assert guessed.sometimes(lambda pool, sources, targets: len(sources) == 70)


def segment_sums(x, offsets, lengths):
    return np.stack([x[start : start + length].sum(0) for start, length in zip(offsets, lengths, strict=False)])


def test_running_sums_and_totals_hold_and_a_segment_may_be_empty():
    guessed = Guessed(segment_sums, x=normal(10, 6), offsets=ints(0, 3, 4, 8, 10), lengths=ints(3, 1, 4, 2))
    assert guessed.always(
        lambda x, offsets, lengths: offsets[-1] == len(x) and np.array_equal(np.diff(offsets), lengths)
    )
    assert guessed.sometimes(lambda lengths, **_: not lengths.all()) and guessed.sometimes(
        lambda lengths, **_: len(lengths) > 64
    )


def test_scalars_that_the_reference_ignores_keep_to_what_they_count():
    guessed = Guessed(lambda x, cu, rows, longest: x * 2, x=normal(32, 6), cu=ints(0, 4, 16, 32), rows=32, longest=16)
    assert guessed.always(lambda x, cu, rows, longest: rows == len(x) == cu[-1] and np.diff(cu).max() <= longest)


def test_a_padded_table_follows_its_lengths():
    def paged(cache, table, lens):
        size = cache.shape[1]
        return np.stack([cache[row[: -(-n // size)]].reshape(-1)[:n].sum() for row, n in zip(table, lens, strict=True)])

    table = np.array([[3, 7, 1, -1], [5, -1, -1, -1], [9, 11, -1, -1]], np.int32)
    guessed = Guessed(paged, cache=normal(24, 16), table=table, lens=ints(40, 9, 23))
    assert guessed.always(
        lambda cache, table, lens: (
            ((table >= 0).sum(1) == -(-lens // cache.shape[1])).all() and table.max() < len(cache)
        )
    )
    assert guessed.sometimes(lambda lens, **_: lens.max() > 1000)


def test_the_slots_of_a_state_stay_whole():
    state = {name: RNG.integers(1, 50, 6, np.int32) for name in "abcdef"}
    guessed = Guessed(lambda a, b, c, d, e, f: a + b * c - d * e + f, **state)
    rows = {*zip(*state.values(), strict=True)}
    assert guessed.always(lambda **each: {*zip(*each.values(), strict=True)} <= rows)
    assert guessed.sometimes(lambda a, **_: len(a) > 64)


def test_offsets_do_not_follow_from_other_offsets_by_chance():
    def lengths(x, past, new_starts, past_starts):
        parts = zip(np.split(x, new_starts[1:-1]), np.split(past, past_starts[1:-1]), strict=True)
        return np.stack([new.sum(0) + 2 * old.sum(0) for new, old in parts])

    starts = {"new_starts": np.array([0, 2, 8], np.int32), "past_starts": np.array([0, 6, 10], np.int32)}
    assert "Offsets" in Guessed(lengths, x=normal(8, 6), past=normal(10, 6), **starts).domain("past_starts")


def test_a_single_value_follows_the_sum_of_lengths_though_no_axis_has_it():
    def packed(rows, lengths, total):
        out = np.zeros(total[0], rows.dtype)
        out[: lengths.sum()] = rows[np.arange(rows.shape[1]) < lengths[:, None]]
        return out

    guessed = Guessed(packed, rows=normal(4, 16), lengths=ints(4, 3, 6, 8), total=ints(21))
    assert guessed.always(lambda rows, lengths, total: total[0] == lengths.sum())
    assert guessed.sometimes(lambda rows, lengths, total: total[0] != 21)


def test_sorted_owners_follow_from_their_offsets_and_so_stay_sorted():
    def summed(x, owners, starts):
        return np.array([x[start:end].sum() for start, end in itertools.pairwise(starts)])

    guessed = Guessed(summed, x=normal(9), owners=ints(0, 0, 1, 1, 1, 2, 3, 3, 3), starts=ints(0, 2, 5, 6, 9))
    assert guessed.always(
        lambda x, owners, starts: np.array_equal(owners, np.repeat(range(len(starts) - 1), np.diff(starts)))
    )


def test_a_list_of_counts_follows_the_ids_that_it_counts():
    def grouped(x, ids, scales, counts):
        return np.repeat(scales, counts) * x[np.argsort(ids, kind="stable")]

    example = {"x": normal(9), "ids": ints(2, 0, 1, 2, 3, 0, 2, 3, 2), "scales": normal(4), "counts": [2, 1, 4, 2]}
    guessed = Guessed(grouped, **example)
    assert guessed.always(lambda x, ids, scales, counts: counts == np.bincount(ids, minlength=len(scales)).tolist())
    assert guessed.sometimes(lambda x, ids, scales, counts: len(counts) != 4 and sum(counts) != 9)


def test_lengths_stay_within_their_table_though_the_reference_ignores_any_more():
    def totals(pages, table, lengths):
        rows = pages[table].reshape(len(table), -1)
        return np.where(np.arange(rows.shape[1]) < lengths[:, None], rows, 0).sum(1)

    table = np.random.default_rng(0).permutation(16).reshape(2, 8)[:, :2].astype(np.int32)
    guessed = Guessed(totals, pages=normal(16, 16), table=table, lengths=ints(32, 20))
    assert guessed.always(lambda pages, table, lengths: lengths.max() <= table.shape[1] * pages.shape[1])


def test_integers_that_only_the_kernel_reads_keep_their_bound_and_get_no_zero():
    def doubled(x, splits, most_splits):
        return 2 * x

    guessed = Guessed(doubled, x=normal(3, 20), splits=ints(4, 6, 5), most_splits=7)
    assert guessed.always(lambda x, splits, most_splits: splits.min() >= 1 and splits.max() <= most_splits)


def test_two_starts_follow_their_lengths_and_a_longest_length_bounds_them_though_it_equals_a_width():
    def summed(x, starts, lengths, longest):
        return np.array([x[start : start + n].sum(0) for start, n in zip(starts, lengths, strict=True)])

    guessed = Guessed(summed, x=normal(24, 16), starts=ints(0, 16), lengths=ints(16, 8), longest=16)
    assert guessed.always(lambda x, starts, lengths, longest: np.array_equal(starts, lengths.cumsum() - lengths))
    assert guessed.always(lambda x, starts, lengths, longest: lengths.max() <= longest)
    assert guessed.sometimes(lambda x, starts, lengths, longest: len(lengths) > 2)


def test_one_zero_at_the_end_of_a_table_is_an_id_and_no_padding():
    def gathered(pages, table, lengths):
        return np.array([pages[row].reshape(-1)[np.arange(n)].sum() for row, n in zip(table, lengths, strict=True)])

    guessed = Guessed(
        gathered, pages=normal(8, 12), table=ints(5, 2, 7, 1, 6, 3, 4, 0).reshape(2, 4), lengths=ints(32, 24)
    )
    assert guessed.domain("table").startswith("Ints")


@pytest.mark.framework
@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_frameworks_reference_may_not_wrap_an_index_or_slice_past_the_end(framework):
    pytest.importorskip(framework)

    def windows(x, ends, count):
        return sum(x[end - 2] * x[:count].sum() for end in ends.tolist())

    options = {"reference_target": f"{framework}:cpu"}
    guessed = Guessed(windows, options, x=normal(40), ends=ints(9, 30, 12, 5), count=11)
    assert guessed.always(lambda x, ends, count: count <= len(x))
    assert guessed.sometimes(lambda x, ends, count: count > 11) and guessed.op.domains["ends"].low == 2


def test_an_array_that_the_reference_makes_is_watched_too():
    guessed = Guessed(
        lambda x, first: x * np.array([1.0, 2, 4, 8, 16, 32])[first : first + 4].sum(), x=normal(9), first=0
    )
    assert guessed.always(lambda x, first: first <= 2) and guessed.sometimes(lambda x, first: first == 2)


def test_lengths_that_must_cover_the_new_tokens_fall_with_them():
    def appended(cache, new, total):
        return np.array(
            [sum(row[end - count + n] for n in range(count)) for row, count, end in zip(cache, new, total, strict=True)]
        )

    guessed = Guessed(appended, cache=normal(3, 50), new=ints(7, 12, 4), total=ints(30, 41, 19))
    assert guessed.always(lambda cache, new, total: (new <= total).all())
    assert guessed.sometimes(lambda cache, new, total: total.min() < 12)


def test_offsets_are_not_the_blocks_of_other_offsets():
    def joined(new, old, new_starts, old_starts):
        spans = zip(itertools.pairwise(new_starts), itertools.pairwise(old_starts), strict=True)
        return np.stack([new[a:b].sum(0) + old[c:d].sum(0) for (a, b), (c, d) in spans])

    guessed = Guessed(
        joined, new=normal(12, 2), old=normal(24, 2), new_starts=ints(0, 4, 12), old_starts=ints(0, 8, 24)
    )
    assert guessed.domain("new_starts").startswith("Offsets")


def test_the_padding_before_each_token_follows_the_lengths():
    def without_padding(x, lengths, padding):
        return np.concatenate([x[row, :, :length] for row, length in enumerate(lengths)], axis=1)

    def padding_of(lengths, width):
        return np.repeat(np.cumsum(width - lengths) - (width - lengths), lengths).astype(np.int32)

    lengths = ints(8, 16, 5, 12)
    guessed = Guessed(without_padding, x=normal(4, 3, 16, 2), lengths=lengths, padding=padding_of(lengths, 16))
    assert guessed.always(lambda x, lengths, padding: np.array_equal(padding, padding_of(lengths, x.shape[2])))
    assert guessed.sometimes(lambda x, lengths, padding: lengths.min() < x.shape[1])
