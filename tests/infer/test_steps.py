"""Faults that only one kind of step away from the example shows."""

import numpy as np
import pytest

from conformance.cases.constants import Constants
from conformance.infer.examples import Check, check_examples
from conformance.session.planning.constants.sources import constants_of
from conformance.session.planning.settings import Settings

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 16)).astype(np.float32)
TILE = 43 * 8


def fails(kernel, example, reference, level="standard"):
    check = Check(kernel, example, ["numpy"], reference=reference, vary=True)
    found = check_examples(check, Settings(level=level, explain=False, in_process=True))
    return any(each.is_failure for each in found.results.results)


def doubled(x):
    return x + x


def _is_tuned_for(x):
    return x.shape[1] == TILE


def with_a_wrong_fast_path(x):
    return x * 2 if not _is_tuned_for(x) else x


def with_a_right_fast_path(x):
    return x * 2 if not _is_tuned_for(x) else x + x


def wrong_in_one_corner(x):
    rows, width = x.shape
    return x if rows == 37 and width > 75 else x * 2


def test_the_constants_of_a_kernel_and_of_what_it_calls_become_sizes():
    assert fails(with_a_wrong_fast_path, {"x": X}, doubled)
    assert not fails(with_a_right_fast_path, {"x": X}, doubled)


def test_two_sizes_that_one_branch_tests_are_tried_together():
    assert constants_of(wrong_in_one_corner) == Constants(((37, 76),), (37, 75), (2,))
    assert fails(wrong_in_one_corner, {"x": X}, doubled)


def test_a_constant_becomes_an_index():
    def rows(table, ids):
        return table[ids]

    def drops_one_id(table, ids):
        return np.where((ids == 1259)[:, None], np.float32(0), table[ids])

    assert fails(drops_one_id, {"table": X, "ids": np.array([2, 0, 3])}, rows)


def test_a_file_is_read_and_never_run(tmp_path):
    (tmp_path / "tiles.py").write_text("WIDTH = 3 << 9\n")
    (tmp_path / "kernel.py").write_text("from tiles import WIDTH\nraise SystemExit\ndef f(x):\n    return x[:WIDTH]\n")
    assert 1536 in constants_of(f"{tmp_path}/kernel.py:f").others


def test_mostly_zeros_are_tried():
    def spread(x):
        return np.abs(x).max(-1) - np.median(np.abs(x), axis=-1)

    def skips_zeros(x):
        some = [np.abs(row[row != 0]) if row.any() else np.zeros(1, x.dtype) for row in x]
        return np.array([row.max() - np.median(row) for row in some], x.dtype)

    assert fails(skips_zeros, {"x": X}, spread)
    assert not fails(lambda x: spread(x), {"x": X}, spread)


def test_a_share_of_a_row_may_be_narrower_than_the_row():
    def scale_first_columns(x, factors):
        width = factors.shape[1]
        return np.concatenate([x[:, :width] * factors, x[:, width:]], 1)

    def loses_the_rest(x, factors):
        out = np.zeros_like(x)
        out[:, : factors.shape[1]] = x[:, : factors.shape[1]] * factors
        return out

    example = {"x": X, "factors": RNG.standard_normal(X.shape).astype(np.float32)}
    assert fails(loses_the_rest, example, scale_first_columns, "quick")
    assert not fails(lambda x, factors: scale_first_columns(x, factors), example, scale_first_columns, "quick")


def test_an_argument_that_the_example_leaves_out_varies_if_both_sides_have_its_default():
    def scaled(x, factor=1.0):
        return x * np.float32(factor)

    assert fails(lambda x, factor=1.0: x * np.float32(factor * factor), {"x": X}, scaled, "quick")
    assert not fails(lambda x, factor=1.0: np.float32(factor) * x, {"x": X}, scaled, "quick")
    assert not fails(lambda x: x * np.float32(1), {"x": X}, scaled, "quick")


def test_the_keys_of_a_table_are_the_values_of_a_string():
    ways = {"sum": np.sum, "max": np.max}

    def reduced(x, way):
        return ways[way](x, axis=1)

    assert fails(lambda x, way: x.sum(1), {"x": X, "way": "sum"}, reduced, "quick")
    assert not fails(lambda x, way: getattr(x, way)(1), {"x": X, "way": "sum"}, reduced, "quick")


def test_probabilities_get_exact_zeros():
    def entropy(p):
        return -(p * np.log(np.where(p == 0, 1, p))).sum(1)

    example = {"p": np.exp(X) / np.exp(X).sum(1, keepdims=True)}
    with np.errstate(all="ignore"):
        assert fails(lambda p: -(p * np.log(p)).sum(1), example, entropy, "quick")
    assert not fails(
        lambda p: -(p * np.log(np.maximum(p, 1e-30 if p.itemsize > 2 else 1e-7))).sum(1), example, entropy, "quick"
    )


def test_a_tile_that_equals_an_axis_by_chance_varies_alone():
    def sums(x, tile=16):
        return x.sum(1)

    assert fails(lambda x, tile=16: x[:, : min(tile, 16) * -(-x.shape[1] // 16)].sum(1), {"x": X}, sums, "quick")
    assert not fails(lambda x, tile=16: x[:, : tile * -(-x.shape[1] // tile)].sum(1), {"x": X}, sums, "quick")
