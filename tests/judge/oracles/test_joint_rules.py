"""Rules over several outputs, and orders that are free."""

import numpy as np
import pytest

import conformance
from conformance import (
    AnyOrder,
    Follows,
    Implementation,
    In,
    InOut,
    Returned,
    Scalar,
    Size,
    TopK,
    float32,
    int32,
    int64,
    op,
)
from conformance.judge.oracles.answers import expectations_for
from conformance.judge.oracles.question import Question
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Settings
from conformance.session.runner.run import results_of
from tests.support import failures, messages, run


@op(sizes={"N": Size(), "K": Size(1, "N")}, compare={"at": TopK(lambda x: x), "top": Follows("at", "x")})
def top_k(
    x: In[float32, "B", "N"], k: Scalar[int, "K"]
) -> tuple[Returned[float32, "top", "B", "K"], Returned[int64, "at", "B", "K"]]:
    at = np.argsort(-x, axis=-1)[:, :k]
    return np.take_along_axis(x, at, axis=-1), at


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda top, at: (top[:, ::-1].copy(), at[:, ::-1].copy()), set()),
        (lambda top, at: (top, at[:, ::-1].copy()), {"top"}),
        (lambda top, at: (np.nextafter(top, np.float32(9e9)), at), {"top"}),
        (lambda top, at: (top, at + 10**6), {"at"}),
        (lambda top, at: (top, at.astype(np.int32)), {"at"}),
    ],
)
def test_values_must_follow_the_kernels_own_indices(change, expected):
    results = run(top_k, lambda x, k: change(*top_k.reference(x, k)))
    assert {output for _, output in failures(results)} == expected


def test_a_function_to_follow_that_raises_is_the_ops_error():
    @op(compare={"y": Follows("at", lambda x, at: x["no such key"])})
    def first(x: In[float32, "N"]) -> tuple[Returned[int64, "at", 1], Returned[float32, "y", 1]]:
        return np.zeros(1, np.int64), x[:1]

    request = Request(Selection([first], [Implementation("reference")]), settings=Settings(level="quick"))
    errors = [each.message for each in results_of(make_plan(request)).results if each.status == "error"]
    assert errors and "the expected y cannot be worked out" in errors[0]


@op(compare={"rows": AnyOrder(axis=0), "scaled": AnyOrder()})
def shuffled(
    x: In[float32, "B", "N"],
) -> tuple[Returned[float32, "rows", "B", "N"], Returned[float32, "scaled", "B", "N"]]:
    return x.copy(), x / 3


def test_an_order_is_free_only_along_its_axis():
    third = np.float32(1 / 3)
    assert not failures(run(shuffled, lambda x: (x[::-1].copy(), x[:, ::-1] * third)))
    assert len(failures(run(shuffled, lambda x: (x[:, ::-1].copy(), x[::-1] * third)))) == 2


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_rows_in_any_order_are_paired_although_rounding_swaps_their_first_elements():
    options = {"targets": ["numpy"], "reference": lambda x: np.tanh(x), "compare": {"return": AnyOrder(axis=0)}}
    x = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float16)
    conformance.check(lambda x: np.tanh(x[::-1]), (x,), **options)
    with pytest.raises(AssertionError, match="of 800 elements differ"):
        conformance.check(lambda x: np.tanh(x[np.arange(200).clip(1)]), (x,), **options)


def test_unspecified_elements_stay_so_beside_those_of_a_tie_or_of_a_nan():
    first_row = {"y": lambda x: np.arange(3)[:, None] == 0}

    @op(unspecified=first_row, compare={"y": TopK(lambda x: x)})
    def best(x: In[float32, 3, "N"]) -> Returned[int64, "y", 3, 1]:
        return x.argmax(-1)[:, None]

    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    tied = Question({"x": x}, unsteady={"y": np.arange(3)[:, None] == 2})
    with_nan = Question({"x": np.where(x == 8, np.float32("nan"), x)}, has_nonfinite=True)
    for (expected,) in expectations_for(best, [tied, with_nan]):
        assert expected["y"].unspecified.ravel().tolist() == [True, False, True]


def sorts_the_same(x, after):
    return None if (x[after["order"]] == after["x"]).all() else "order does not give x"


@op(compare={"order": sorts_the_same})
def sort(x: InOut[int32, "N"]) -> Returned[int64, "order", "N"]:
    order = x.argsort(kind="stable")
    x.sort()
    return order


def test_a_function_sees_the_arguments_before_and_the_outputs_after():
    def last_of_ties_first(x):
        order = len(x) - 1 - x[::-1].argsort(kind="stable")
        x.sort()
        return order

    assert not failures(run(sort, last_of_ties_first))
    assert "order does not give x" in messages(run(sort, lambda x: np.sort(last_of_ties_first(x))))
    assert "cannot take these values" in messages(run(sort, lambda x: last_of_ties_first(x) + len(x)))
