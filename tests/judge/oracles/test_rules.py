"""The comparisons that an op can ask for."""

import numpy as np
import pytest

from conformance import (
    Exact,
    In,
    Out,
    Quantized,
    Returned,
    Size,
    Tolerance,
    TopK,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    int8,
    int32,
    op,
)
from tests.support import failures, messages, run

F = float16 | bfloat16 | float32 | float8_e4m3fn | float8_e5m2
SIZES = {"N": Size(stretch=300)}


def halve(x: In[F, "N"]) -> Returned[F, "y", "N"]:
    return x / 2


def halved(x, factor=0.5):
    return (x.astype(np.float32) * np.float32(factor)).astype(x.dtype)


@pytest.mark.parametrize("dtype", [str(dtype) for dtype in F.members])
def test_every_float_gets_a_calibrated_limit(dtype):
    declared = op(sizes=SIZES)(halve)
    results = run(declared, halved, case=f"{dtype}*")
    assert not failures(results)
    assert all(0 <= result.error_share <= 1 for result in results if result.check == "values")
    assert failures(run(declared, lambda x: halved(x, 1.0), case=f"{dtype}*")) == {("values", "y")}


def test_exact_sees_one_bit_and_a_stated_tolerance_forgives_it():
    def one_bit_off(x):
        return np.nextafter(halved(x), np.inf, dtype=np.float32)

    exact = op(sizes=SIZES, compare={"y": Exact()})(halve)
    assert not failures(run(exact, halved))
    assert failures(run(exact, one_bit_off, case="float32*"))
    loose = op(sizes=SIZES, compare={"y": Tolerance(rtol=0.1, atol=1e-9)})(halve)
    assert not failures(run(loose, lambda x: halved(x, 0.52), case="float32*"))
    assert failures(run(loose, lambda x: halved(x, 0.6), case="float32*"))


def test_unspecified_elements_may_hold_anything_and_only_they():
    declared = op(sizes=SIZES, unspecified={"y": lambda x: x < 0})(halve)
    assert not failures(run(declared, lambda x: np.where(x < 0, x * x, halved(x))))
    assert failures(run(declared, lambda x: np.where(x > 0, x * x, halved(x))))


def test_a_users_own_comparison_decides():
    def same_values(actual, expected):
        return None if sorted(actual.tolist()) == sorted(expected.tolist()) else "other values"

    declared = op(sizes=SIZES, compare={"y": same_values})(halve)
    assert not failures(run(declared, lambda x: halved(x)[::-1], case="float32*"))
    assert "other values" in messages(run(declared, lambda x: x.copy(), case="float32*"))


@op(sizes={**SIZES, "K": Size(stretch=40)}, compare={"best": TopK(lambda x: x)})
def top(x: In[float32, "B", "N"], best: Out[int32, "B", "K"]) -> None:
    order = np.argsort(-x, axis=1, kind="stable")[:, : best.shape[1]]
    best[...] = -1
    best[:, : order.shape[1]] = order


def last_ties_reversed(x, best, spoil=lambda best: None, skip=0):
    order = np.argsort(x, axis=1, kind="stable")
    count = min(best.shape[1], x.shape[1])
    best[...] = -1
    best[:, :count] = np.roll(order, skip, axis=1)[:, -count:]
    spoil(best)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, None),
        ({"skip": 1}, "is left out"),
        ({"spoil": lambda best: best[:, -1].__setitem__(..., best[:, 0])}, "already holds"),
        ({"spoil": lambda best: best.__setitem__(best < 0, 0)}, "padding -1"),
        ({"spoil": lambda best: best.__setitem__((0, 0), 10**6)}, "not one of"),
    ],
)
def test_top_k_leaves_order_and_ties_free_and_nothing_else(options, words):
    results = run(top, lambda x, best: last_ties_reversed(x, best, **options))
    assert words in messages(results) if words else not failures(results)


@op(sizes=SIZES, compare={"q": Quantized(int8)})
def quantize(x: In[float32, "N"]) -> Returned[int8, "q", "N"]:
    return x * 2


@pytest.mark.parametrize(
    ("rounding", "passes"),
    [
        (lambda y: np.clip(np.rint(y), -128, 127), True),
        (lambda y: np.clip(np.floor(y + 0.5), -128, 127), True),
        (lambda y: np.clip(np.trunc(y), -128, 127), False),
        (lambda y: np.clip(np.rint(y), -127, 127), False),
        (lambda y: np.rint(y).astype(np.int64), False),
    ],
)
def test_a_quantized_output_may_differ_only_on_a_rounding_boundary(rounding, passes):
    assert bool(failures(run(quantize, lambda x: rounding(x * 2).astype(np.int8)))) != passes


def test_a_reference_that_leaves_an_out_tensor_unwritten_is_a_broken_op(cli):
    cli.write(
        "op.py",
        """
        from conformance import In, Out, int32, op
        @op
        def first(x: In[int32, "N"], y: Out[int32, "N"]) -> None:
            y[0] = x[0]
        """,
    )
    cli("run", "--ops", "op.py", "--target", "numpy", "--level", "quick").expect(2, "leaves part of y unwritten")


@op(sizes=SIZES)
def steps(x: In[float16 | float32, "N"]) -> Returned[float16 | float32, "y", "N"]:
    return np.where(x > 0.5, np.floor(x * 1.1) + 1, 0)


@pytest.mark.parametrize(
    ("kernel", "passes"),
    [
        (lambda x: np.where(x > 0.5, np.floor(x.astype(np.float32) * np.float32(1.1)) + 1, 0).astype(x.dtype), True),
        (lambda x: np.where(x >= 0.5, np.floor(x.astype(np.float32) * np.float32(1.1)) + 1, 0).astype(x.dtype), False),
        (np.zeros_like, False),
    ],
)
def test_a_step_in_the_reference_does_not_widen_the_limit(kernel, passes):
    assert (
        bool(failures(run(steps, lambda x: kernel(x), level="standard", case="*,tied" * (not passes) or None)))
        != passes
    )


def test_a_random_reference_is_a_broken_op(cli):
    cli.write(
        "op.py",
        """
        import numpy as np
        from conformance import InOut, float32, op
        @op
        def noisy(x: InOut[float32, "N"]) -> None:
            x += np.random.rand(len(x))
        """,
    )
    cli("run", "--ops", "op.py", "--target", "numpy", "--level", "quick").expect(2, "each time that it runs")


def test_an_output_may_have_no_axes():
    @op(sizes=SIZES)
    def total(x: In[float32, "N"]) -> Returned[float32, "y"]:
        return x.sum()

    assert not failures(run(total, lambda x: x.sum()))
    assert failures(run(total, lambda x: x[1:].sum())) == {("values", "y")}
