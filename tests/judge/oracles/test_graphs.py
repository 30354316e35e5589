"""A graph's output is judged by its stage's rule, whether the graph runs fused or stage by stage."""

import os

import numpy as np
import pytest

from conformance import (
    Exact,
    Implementation,
    In,
    Quantized,
    Returned,
    Size,
    Tolerance,
    TopK,
    float16,
    float32,
    graph,
    int8,
    int32,
    op,
)
from tests.support import failures, run

SIZES = {"N": Size(2, stretch=70)}
STAGED = Implementation("stages")
REFERENCE = [Implementation("reference")]


def half_up(x):
    return np.clip(np.floor(x * 2 + 0.5), -128, 127).astype(np.int8)


def last_of_the_best(x):
    return np.array([len(x) - 1 - x[::-1].argmax()], np.int32)


def same_values(actual, expected):
    return None if sorted(actual.tolist()) == sorted(expected.tolist()) else "other values"


@op(sizes=SIZES, implementations=REFERENCE)
def third(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return x / 3 * (2 if os.environ.get("TWICE") else 1)


@op(sizes=SIZES, compare={"q": Quantized(int8)}, implementations=[Implementation("half_up", half_up)])
def quantize(x: In[float32, "N"]) -> Returned[int8, "q", "N"]:
    return x * 2


@op(sizes=SIZES, compare={"at": TopK(lambda x: x)}, implementations=[Implementation("last", last_of_the_best)])
def best(x: In[float32, "N"]) -> Returned[int32, "at", 1]:
    return x.argmax(keepdims=True)


@op(sizes=SIZES, compare={"y": Exact()}, implementations=REFERENCE)
def negate(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return -x


@op(sizes=SIZES, compare={"y": same_values}, implementations=[Implementation("back", lambda x: x[::-1].copy())])
def shuffle(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return x


@op(sizes=SIZES, compare={"y": Tolerance(rtol=0.1)}, implementations=[Implementation("rough", lambda x: x * 1.05)])
def rough(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return x


@op(sizes=SIZES, implementations=REFERENCE)
def floor(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return np.floor(x)


@op(sizes=SIZES, implementations=REFERENCE)
def square(x: In[float16, "N"]) -> Returned[float16, "y", "N"]:
    return x * x


def graph_of(body, dtype, *shape, **options):
    def wiring(x):
        return body(x)

    wiring.__annotations__ = {"x": In[float32, "N"], "return": Returned[(dtype, "z", *(shape or ["N"]))]}
    return graph(sizes=SIZES, **options)(wiring)


def one_bit_off(x):
    return np.nextafter(x, np.inf, dtype=np.float32)


def clipped_square(x):
    return np.minimum(x.astype(np.float16).astype(np.float32) ** 2, 65504)


GRAPHS = {
    "quantized": (graph_of(quantize, int8), half_up, lambda x: np.clip(x * 2, -128, 127).astype(np.int8)),
    "quantized, as the graph says too": (
        graph_of(lambda x: quantize(third(x)), int8, compare={"z": Quantized(int8)}),
        lambda x: half_up(x / 3),
        lambda x: half_up(x / 3.2),
    ),
    "quantized, cast and reshaped": (
        graph_of(lambda x: quantize(x).astype(float32).reshape(1, "N"), float32, 1, "N"),
        lambda x: half_up(x).astype(np.float32)[None],
        lambda x: np.clip(x * 2, -128, 127)[None],
    ),
    "top-k": (
        graph_of(lambda x: best(third(x)), int32, 1),
        lambda x: last_of_the_best(x * np.float32(1 / 3)),
        lambda x: last_of_the_best(x[:-1]),
    ),
    "exact": (graph_of(lambda x: negate(negate(x)), float32), lambda x: x.copy(), one_bit_off),
    "a function": (graph_of(shuffle, float32), lambda x: np.sort(x), lambda x: np.sort(x) + 1),
    "stated": (graph_of(lambda x: rough(third(x)), float32), lambda x: x / 3.1, lambda x: x / 4),
    "a step": (graph_of(lambda x: floor(negate(x)), float32), lambda x: np.floor(-x), lambda x: np.ceil(-x) - 1),
    "overflow": (
        graph_of(lambda x: square(x.astype(float16)).astype(float32), float32),
        lambda x: (x.astype(np.float16) ** 2).astype(np.float32),
        clipped_square,
    ),
    "environment": (
        graph_of(third, float32, environment={"TWICE": [None, "1"]}),
        lambda x: x / (1.5 if os.environ.get("TWICE") else 3),
        lambda x: x / 3,
    ),
}


@pytest.mark.parametrize(("declared", "correct", "faulty"), GRAPHS.values(), ids=GRAPHS)
def test_a_graphs_output_inherits_its_stages_rule(declared, correct, faulty):
    assert not failures(run(declared, STAGED, in_process=True))
    assert not failures(run(declared, correct, in_process=True))
    assert failures(run(declared, faulty, in_process=True)) == {("values", "z")}


def test_a_users_comparison_of_a_stage_survives_the_references_worker():
    declared, correct, faulty = GRAPHS["a function"]
    assert not failures(run(declared, correct)) and failures(run(declared, faulty))


def test_a_step_after_a_stage_that_rounds_does_not_widen_the_limit():
    declared = graph_of(lambda x: floor(third(x)), float32)
    assert not failures(run(declared, lambda x: np.floor(x * np.float32(1 / 3)), level="standard", in_process=True))
    assert failures(run(declared, lambda x: np.floor(x / 3) + 0.01 * (x > 0), case="*tied", in_process=True))
