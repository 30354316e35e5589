"""The parts of a calibrated limit, each on numbers that can be checked by hand."""

import numpy as np
import pytest

from conformance.cases.stream import Stream
from conformance.judge.comparison import calibration
from conformance.spec.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, same_bits


@pytest.mark.parametrize(("dtype", "at_one"), [(FLOAT16, 2.0**-11), (BFLOAT16, 2.0**-8), (FLOAT32, 2.0**-24)])
def test_half_an_ulp_follows_the_exponent(dtype, at_one):
    values = np.array([1.0, 1.99, -4.0, 0.0, np.inf, np.nan])
    assert calibration.half_ulp(values, dtype).tolist() == [at_one, at_one, 4 * at_one, 0, 0, 0]


def test_the_coarsest_float_has_the_fewest_mantissa_bits():
    assert calibration.coarsest([FLOAT32, BFLOAT16, FLOAT16]) == BFLOAT16
    assert calibration.coarsest([]) == FLOAT32


@pytest.mark.parametrize(
    ("shapes", "runs"), [([(4, 100)], 3), ([(100, 4)], 6), ([(9,), (9, 1)], 12), ([()], 12), ([(70_000, 1)], 22)]
)
def test_short_rows_get_more_runs(shapes, runs):
    assert calibration.nudged_runs(shapes) == runs


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
def test_widening_by_table_is_exact(dtype):
    every_value = np.tile(np.arange(1 << 16, dtype=np.uint16), 2).view(dtype)
    with np.errstate(all="ignore"):
        assert same_bits(calibration.widen(every_value, FLOAT32), every_value.astype(FLOAT32))


@pytest.mark.parametrize("count", [500, 100_000])
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32])
def test_a_nudge_is_about_half_an_ulp_either_way(dtype, count):
    values = np.linspace(1.1, 1.9, count).astype(dtype)
    exact = values.astype(FLOAT64)
    for nudged in calibration.nudges(values, FLOAT64, dtype, 2, Stream("test").bytes):
        moves = (nudged - exact) / calibration.half_ulp(exact, dtype)
        assert np.abs(moves).min() >= 0.75 and np.abs(moves).max() <= 1.25
        assert 0.4 < (moves > 0).mean() < 0.6


def test_zero_infinity_and_nan_are_not_nudged():
    values = np.array([0.0, -0.0, np.inf, -np.inf, np.nan], np.float32)
    (nudged,) = calibration.nudges(values, FLOAT64, FLOAT32, 1, Stream("test").bytes)
    assert same_bits(nudged, values.astype(FLOAT64))


def test_the_limit_is_four_units_in_a_half_type():
    noise = calibration.Noise(np.ones((1, 4)), FLOAT16)
    noise.add(np.array([[1.01, 1, 1, 1]]))
    rounding = 2.0**-11 + 2.0**-24
    # The quiet elements get the root mean square of their row, which is 0.005.
    assert noise.limit(FLOAT16)[0].tolist() == pytest.approx([4 * (0.01 + rounding), *[4 * (0.005 + rounding)] * 3])


@pytest.mark.parametrize(("dtype", "terms", "allowance"), [(FLOAT32, 256, 1), (FLOAT32, 1024, 4), (FLOAT16, 9999, 1)])
def test_only_a_long_float32_sum_widens_the_limit(dtype, terms, allowance):
    assert calibration.sum_allowance(dtype, terms) == allowance


def test_an_array_that_is_shared_among_threads_is_converted_whole():
    values = np.resize(np.arange(1, 2000, dtype=np.float16), (5 << 20) + 3)
    assert same_bits(calibration.widen(values, FLOAT32), values.astype(FLOAT32))
    (nudged,) = calibration.nudges(values, FLOAT32, values.dtype, 1, Stream("test").bytes)
    moves = nudged / values - 1
    assert (moves != 0).all() and np.abs(moves).max() <= 2.0**-11 and 0.49 < (moves > 0).mean() < 0.51
