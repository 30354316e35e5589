"""Domains in a declared op: every generated call obeys them, and they reach their edges."""

import re

import numpy as np
import pytest

from conformance import (
    Apart,
    BlockTable,
    DefinitionError,
    Dense,
    Equals,
    Flags,
    Floats,
    In,
    Ints,
    Offsets,
    OneOf,
    Out,
    Returned,
    Rows,
    RowsOf,
    Size,
    Triangle,
    bfloat16,
    bool_,
    float16,
    float32,
    int32,
    op,
)
from conformance.cases.generate import generate, setup_for
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.spec.errors import NoRoom

SIZES = {"N": Size(max=4096), "B": Size(max="N"), "W": Size(max=8)}


def calls_of(declared):
    return [generate(declared, case, 0, number) for case in plan_cases(Space(declared), "quick") for number in range(3)]


def with_integers(domain):
    @op(sizes={**SIZES, "P": "2 * N * W"}, domains={"ids": domain, "lengths": Ints(0, "W")})
    def pick(
        pool: In[float32, "P"], lengths: In[int32, "B"], ids: In[int32, "B", "W"]
    ) -> Returned[int32, "y", "B", "W"]:
        return ids

    return calls_of(pick)


def are_distinct(values):
    return len(np.unique(values)) == values.size


def test_integers_stay_within_their_bounds_and_reach_both():
    calls = with_integers(Ints(2, "pool.shape[0]"))
    assert all(each["ids"].min() >= 2 and each["ids"].max() <= len(each["pool"]) for each in calls)
    assert any(each["ids"].min() == 2 for each in calls) and any(
        each["ids"].max() == len(each["pool"]) for each in calls
    )
    assert not all(are_distinct(each["ids"]) for each in calls)


def test_a_bound_may_be_another_tensor():
    calls = with_integers(Ints(0, "min(W - 1, lengths)"))
    assert all((each["ids"] <= each["lengths"][:, None]).all() for each in calls) and any(
        each["ids"].any() for each in calls
    )


@pytest.mark.parametrize("distinct", [True, "rows"])
def test_distinct_sorted_and_padded_rows(distinct):
    calls = with_integers(Ints(0, "P - 1", distinct=distinct, sorted=True, pad=-1))
    for ids in (each["ids"] for each in calls):
        assert (np.diff((ids < 0).astype(int)) >= 0).all() and all((np.diff(row[row >= 0]) > 0).all() for row in ids)
        assert distinct == "rows" or are_distinct(ids[ids >= 0])
    assert any((each["ids"] == -1).any() for each in calls)


def test_a_block_table_is_filled_as_far_as_its_lengths_need():
    for each in with_integers(BlockTable(Ints(0, "P - 1", distinct=True, pad=-1), "ceil_div(lengths, 2)")):
        ids = each["ids"]
        assert ((ids >= 0).sum(axis=1) == (each["lengths"] + 1) // 2).all() and are_distinct(ids[ids >= 0])


def test_destinations_keep_apart_from_sources_except_in_place():
    ids = Ints(0, "2 * B - 1", distinct=True)

    @op(domains={"src": ids, "dst": Apart(ids, "src")})
    def copy(src: In[int32, "B"], dst: In[int32, "B"]) -> Returned[int32, "y", "B"]:
        return dst

    calls = calls_of(copy)
    assert all(not {*each["dst"][each["dst"] != each["src"]]} & {*each["src"]} for each in calls)
    assert any((each["dst"] == each["src"]).any() for each in calls) and all(
        are_distinct(each["dst"]) for each in calls
    )


def test_a_ragged_op_needs_no_inputs_function():
    domains = {"cu": Offsets(Ints(0, "L")), "owner": Equals("owners(diff(cu))"), "longest": Equals("max(diff(cu))")}

    @op(sizes={"L": Size(), "T": "cu[-1]"}, domains=domains)
    def ragged(
        x: In[float32, "T"], owner: In[int32, "T"], cu: In[int32, "B + 1"], longest: int
    ) -> Returned[float32, "y", "T"]:
        return x

    calls = calls_of(ragged)
    for each in calls:
        lengths = np.diff(each["cu"])
        assert each["cu"][0] == 0 and each["cu"][-1] == len(each["x"]) and each["longest"] == lengths.max()
        assert np.array_equal(np.bincount(each["owner"], minlength=len(lengths)), lengths)
    assert any(not np.diff(each["cu"]).all() for each in calls)


def with_floats(domain):
    @op(sizes={"N": Size(2, multiple_of=2), "M": Size(max="N")}, domains={"x": domain})
    def scale(x: In[float32 | float16 | bfloat16, "M", "N"]) -> Returned[float32, "y", "M", "N"]:
        return x

    return [each["x"].astype(np.float64) for each in calls_of(scale)]


def test_rounding_to_a_dtype_crosses_no_bound():
    drawn = with_floats(Floats(0.3, 0.7))
    assert 0.3 <= min(x.min() for x in drawn) < 0.31 and 0.69 < max(x.max() for x in drawn) <= 0.7
    assert min(x.min() for x in with_floats(Floats(1e-3))) >= 1e-3


@pytest.mark.parametrize(
    ("domain", "holds"),
    [
        (Rows("sum to 1"), lambda x: np.allclose(x.sum(1), 1, atol=0.01) and x.min() >= 0),
        (Rows("length 1"), lambda x: np.allclose((x * x).sum(1), 1, atol=0.02)),
        (Rows("log-probabilities"), lambda x: np.allclose(np.exp(x).sum(1), 1, atol=0.05)),
        (Rows("sorted"), lambda x: (np.diff(x) >= 0).all()),
        (Rows("equal halves"), lambda x: np.array_equal(*np.split(x, 2, 1))),
        (Rows("equal pairs"), lambda x: np.array_equal(x[:, ::2], x[:, 1::2])),
        (Triangle(OneOf(1.0), -8.0), lambda x: np.array_equal(x == 1, np.tri(*x.shape, x.shape[1] - len(x), bool))),
        (OneOf(0.5, 2.0), lambda x: {*x.flat} <= {0.5, 2}),
    ],
)
def test_structured_floats(domain, holds):
    assert all(map(holds, with_floats(domain)))


def test_rows_of_examples_stay_together_and_scalars_have_domains():
    domains = {
        "a": RowsOf([1, 2, 3]),
        "b": RowsOf([10, 20, 30]),
        "k": Ints(1, "B"),
        "mode": OneOf("sum", "max"),
        "on": Flags(),
    }

    @op(domains=domains)
    def slots(a: In[int32, "B"], b: In[int32, "B"], on: In[bool_, "B"], k: int, mode: str, out: Out[int32, "B"]):
        out[...] = a

    calls = calls_of(slots)
    assert all(
        (each["b"] == 10 * each["a"]).all() and type(each["k"]) is int and 1 <= each["k"] <= len(each["a"])
        for each in calls
    )
    assert {each["mode"] for each in calls} == {"sum", "max"} and any(each["on"].all() for each in calls)


def test_an_inputs_function_wins_and_a_dense_tensor_gets_no_other_layout():
    @op(domains={"a": Ints(0, 3)}, inputs=lambda draw: {"a": 7})
    def both(a: In[int32, "B", "T", Dense], out: Out[int32, "B", "T"]):
        out[...] = a

    layouts = {name for case in plan_cases(Space(both), "quick") for name in setup_for(both, case).layouts}
    assert all((each["a"] == 7).all() for each in calls_of(both)) and layouts == {"out"}


@pytest.mark.parametrize(
    "domain",
    [
        Ints(0, "N - 1", distinct=True, pad=-1),
        Floats(high=1.5),
        Offsets(Ints(1, "L"), False),
        Rows("sorted"),
        OneOf(1, "a"),
    ],
    ids=repr,
)
def test_a_repr_is_its_source(domain):
    assert vars(eval(repr(domain))) == vars(domain)


@pytest.mark.parametrize(
    ("domains", "words"),
    [
        (lambda: {"idz": Ints()}, "did you mean 'ids'"),
        (lambda: {"ids": range(3)}, "must be one such as Ints"),
        (lambda: {"ids": Floats()}, "another kind of number"),
        (lambda: {"ids": Ints(0, "M")}, "unknown size or argument 'M'"),
        (lambda: {"ids": Ints(5, 2)}, "has no value"),
        (lambda: {"ids": Ints(0.5)}, "cannot be a bound"),
        (lambda: {"ids": Ints(0, 3, distinct=True)}, "has no 17 values"),
        (lambda: {"ids": Ints(0, "max(ids)")}, "ids needs ids"),
    ],
)
def test_a_wrong_domain_is_explained(domains, words):
    with pytest.raises(DefinitionError, match=re.escape(words)):

        @op(domains=domains())
        def wrong(ids: In[int32, "B"]) -> Returned[int32, "y", "B"]:
            return ids

        calls_of(wrong)


def test_a_bound_may_pass_the_range_of_the_tensors_in_it():
    calls = with_integers(Ints(0, "min(W * 2**40 - lengths, lengths * 2**31, 9)"))
    assert max(each["ids"].max() for each in calls) == 9


def test_an_argument_with_no_room_is_no_circle_for_one_that_follows_from_it():
    @op(domains={"starts": Equals("starts(lengths)"), "lengths": Ints("B + 1", "B")})
    def ends(starts: In[int32, "B"], lengths: In[int32, "B"]) -> Returned[int32, "y", "B"]:
        return starts + lengths

    with pytest.raises(NoRoom, match="lengths has no value"):
        calls_of(ends)
