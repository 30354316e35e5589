"""Solving an op's sizes from the shapes of a call."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance import In, InOut, Out, Scalar, Size, int32, op
from conformance.cases.binding import bind_sizes, conform
from conformance.spec.errors import UsageError


@op(sizes={"G": Size(), "KH": Size(), "H": "KH * G"})
def heads(
    q: In[int32, "H * D"],
    offsets: In[int32, "B + 1"],
    k: In[int32, "KH", "D"],
    count: Scalar[int, "H"],
    y: Out[int32, "B", "G"],
) -> None: ...


def call(B, KH, G, D):
    shapes = {"q": KH * G * D, "offsets": B + 1, "k": (KH, D)}
    return {**{name: np.zeros(shape, np.int32) for name, shape in shapes.items()}, "count": KH * G, "y": None}


@given(*[st.integers(1, 40)] * 4)
def test_sizes_are_found_through_expressions_in_any_order(B, KH, G, D):
    assert bind_sizes(heads, call(B, KH, G, D)) == {"B": B, "KH": KH, "G": G, "D": D, "H": KH * G}


def test_a_size_within_an_expression_may_be_zero():
    @op(sizes={"REST": Size(0, 64)})
    def partial(x: In[int32, "2 * N + REST"], y: Out[int32, "N"]) -> None: ...

    assert bind_sizes(partial, {"x": np.zeros(6, np.int32), "y": np.zeros(3, np.int32)}) == {"N": 3, "REST": 0}


def test_plain_sizes_are_bound_before_an_expression_that_many_values_would_fit():
    @op
    def grouped(scales: In[int32, "ceil_div(N, G)"], x: InOut[int32, "N"], group: Scalar[int, "G"]) -> None: ...

    arguments = {"scales": np.zeros(2, np.int32), "x": np.zeros(8, np.int32), "group": 5}
    assert bind_sizes(grouped, arguments) == {"N": 8, "G": 5}


def test_an_out_tensor_that_is_left_out_gets_the_solved_shape():
    arguments, _ = conform(heads, call(B=5, KH=2, G=3, D=4), ranks=1)
    assert arguments["y"].shape == (5, 3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"q": np.zeros(25, np.int32)}, r"q has shape \[25\], which does not fit H \* D"),
        ({"count": 5, "q": np.zeros(20, np.int32)}, r"count is 5, which does not fit KH \* G"),
        ({"k": np.zeros(8, np.int32)}, r"k has shape \[8\], and is declared as \[KH, D\]"),
    ],
)
def test_shapes_that_contradict_each_other_are_named(change, words):
    with pytest.raises(UsageError, match=words):
        bind_sizes(heads, {**call(B=5, KH=2, G=3, D=4), **change})
