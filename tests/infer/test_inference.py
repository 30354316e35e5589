"""What is guessed from one example and a reference. No kernel is judged here."""

from dataclasses import replace

import numpy as np
import pytest

from conformance.cases.constants import Constants
from conformance.cases.generate import generate
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.infer.declaration_text import guess_files
from conformance.infer.examples import Check, inferred_for, learn
from conformance.session.planning.settings import Settings
from conformance.session.runner.vetted_trials import drawn_sets
from conformance.spec.errors import Rejected
from conformance.workers.execution.pool import Pool

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int32)


class Guessed:
    def __init__(self, reference, options=None, **example):
        check = Check(reference, example, ["numpy"], reference=reference, vary=True, **options or {})
        self._settings = Settings(in_process=True)
        with Pool(in_process=True) as pool:
            inferred = inferred_for(check, self._settings, pool, learn(check, self._settings, pool).op)
        self.op, self.source = inferred.op, guess_files(inferred)["op.py"].decode()

    @property
    def calls(self):
        calls = []
        for case in plan_cases(Space(self.op), "quick"):
            try:
                calls += drawn_sets(self.op, case, self._settings)
            except Rejected:
                continue
        return calls

    def always(self, holds):
        return all(holds(**each) for each in self.calls)

    def sometimes(self, holds):
        return any(holds(**each) for each in self.calls)

    def domain(self, name):
        return repr(self.op.domains[name])


def test_axes_that_are_equal_by_chance_part_and_those_that_must_agree_do_not():
    guessed = Guessed(lambda a, b: a @ b, a=normal(8, 8), b=normal(8, 8))
    (m, k), (same_k, n) = (guessed.op.named[name].shape for name in "ab")
    assert k == same_k and len({m, k, n}) == 3 and guessed.op.returns[0].shape == (m, n)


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
    whole = Guessed(lambda x, scales: x * np.repeat(scales, x.shape[1] // scales.shape[1], axis=1), **example)
    assert whole.always(lambda x, scales: x.shape[1] == 128 * scales.shape[1])
    ragged = Guessed(lambda x, scales: x * scales[:, np.arange(x.shape[1]) // 128], **example)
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


def test_counts_that_set_the_size_of_a_result_grow():
    guessed = Guessed(lambda x, counts: np.repeat(x, counts), x=normal(4), counts=ints(3, 9, 5, 2))
    assert guessed.sometimes(lambda x, counts: counts.max() > 64)


def test_rows_part_from_a_width_that_is_tied_to_packed_weights():
    guessed = Guessed(lambda x, packed: x @ np.repeat(packed, 8), x=normal(32, 32), packed=normal(4))
    assert guessed.always(lambda x, packed: x.shape[1] == 8 * len(packed)) and guessed.sometimes(
        lambda x, packed: len(x) % 8
    )


def test_one_row_is_also_tried_long_and_strided():
    ids = [each.id for each in plan_cases(Space(Guessed(lambda x: x.sum(1), x=normal(4, 64)).op), "standard")]
    assert {"x_0=1,x_1=32768", "x_0=1,padded=x", "x_1=1,padded=x"} <= set(ids)


def test_padding_is_found_where_it_gives_what_the_last_index_gives():
    def routed(x, ids, is_local):
        return np.where((ids >= 0) & (is_local[np.maximum(ids, 0)] > 0), x, 0)

    guessed = Guessed(routed, x=normal(6), ids=ints(0, 3, 1, 1, 2, 0), is_local=ints(1, 1, 0, 0))
    assert "pad=-1" in guessed.domain("ids")


def test_ids_that_are_only_copied_stay_below_a_count_that_the_kernel_is_told():
    ids = (np.arange(66, dtype=np.int32) * 5 % 8).reshape(33, 2)
    guessed = Guessed(lambda ids, num_experts: np.sort(ids.ravel()), ids=ids, num_experts=8)
    assert guessed.always(lambda ids, num_experts: ids.max() < num_experts)


def add_rows(out, idx, v):
    np.add.at(out, idx, v)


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


def test_rows_stay_tied_although_a_reshape_takes_twice_as_many():
    def scaled(x, scales):
        return x.reshape(len(scales), -1) * scales[:, None]

    assert Guessed(scaled, x=normal(6, 32), scales=normal(6)).always(lambda x, scales: len(x) == len(scales))


def test_a_first_axis_of_parts_is_fixed():
    def summed(parts):
        return sum(parts[axis] for axis in range(3))

    assert Guessed(summed, parts=normal(3, 16)).always(lambda parts: len(parts) == 3)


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


def test_values_that_are_tiny_already_get_no_smaller():
    op = Guessed(lambda x: x * 2, x=normal(4, 64).astype(np.float16)).op
    space = Space(op)
    for steps in ({"x:": "tiny"}, {"x:": "tiny", "values": "tiny"}):
        typical = np.median(np.abs(generate(op, space.case({**space.usual, **steps}), seed=0)["x"]))
        assert np.finfo(np.float16).smallest_normal < typical < 0.01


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
    def backward(x, mean, grad):
        return grad * (x - x.mean(1, keepdims=True))

    x = normal(5, 12)
    guessed = Guessed(backward, x=x, mean=x.mean(1), grad=normal(5, 12))
    assert guessed.always(lambda x, mean, grad: np.allclose(x.mean(1), mean, atol=0.01))
    assert guessed.sometimes(lambda x, **_: len(x) > 64)


def test_scalars_optional_tensors_and_dtypes_vary():
    def activated(x, bias, kind, axis, alpha):
        y = x if bias is None else x + bias
        return (np.tanh(y) if kind == "tanh" else y if kind == "none" else np.abs(y)).sum(axis) * alpha

    calls = Guessed(activated, x=normal(4, 16), bias=normal(16), kind="tanh", axis=1, alpha=1.0).calls
    seen = {name: {each[name] for each in calls} for name in ("kind", "axis", "alpha")}
    assert seen["kind"] == {"tanh", "none"} and seen["axis"] == {0, 1} and len(seen["alpha"]) > 2
    assert {each["bias"] is None for each in calls} == {True, False}
    assert {each["x"].dtype.name for each in calls} == {"float32", "float16"}


def test_none_becomes_a_tensor_if_one_shape_fits():
    def gathered(x, weights):
        return x.sum(1) if weights is None else np.einsum("ij,j->i", x, weights)

    guessed = Guessed(gathered, x=normal(4, 16), weights=None)
    assert guessed.sometimes(lambda x, weights: weights is not None and weights.shape == x.shape[1:])


def test_work_that_grows_with_a_square_is_stated():
    guessed = Guessed(lambda x: np.tril(x @ x.T).sum(1), x=normal(16, 8))
    assert guessed.op.work.count("x_0") == 2
    assert max(case.params["x_0"] for case in plan_cases(Space(guessed.op), "standard")) < 10_000


def test_keep_and_domains_override_single_guesses():
    from conformance import Ints

    options = {"keep": ["v.shape[1]", "v.dtype", "v.strides"], "domains": {"idx": Ints(distinct=True)}}
    guessed = Guessed(add_rows, options, out=normal(32, 8), idx=ints(3, 17, 9, 30), v=normal(4, 8))
    assert (
        guessed.domain("idx") == 'Ints(0, "out_0 - 1", distinct=True)'
        and 'In[float32, "idx_0", "out_1", Dense]' in guessed.source
    )
    assert guessed.always(lambda out, idx, v: v.shape[1] == 8) and guessed.sometimes(lambda idx, **_: len(idx) > 64)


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
