"""Ties and colliding writes: which failures they excuse, and which they do not."""

import numpy as np
import pytest

import conformance
from conformance import Ints
from conformance.session.planning.implementations import given_implementation
from conformance.session.planning.subject import NUMPY, Subject
from conformance.session.runner.ambiguity import depends_on_order
from conformance.session.runner.vetter import Vetter
from conformance.workers.execution.pool import Pool
from tests.infer.examples import RNG, SCATTER, X, checked, ints
from tests.infer.guessed import Guessed

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def test_a_result_that_depends_on_a_tie_or_on_an_order_blames_no_kernel():
    def top(x, last_wins=False):
        order = np.argsort(x, kind="stable")[:, ::-1] if last_wins else np.argsort(-x, kind="stable")
        return order[:, :5]

    def written(out, idx, v):
        out[idx] = v

    x = {"x": RNG.standard_normal((4, 50), np.float32)}
    assert not checked(lambda x: top(x, last_wins=True), x, lambda x: top(x))[0]
    assert checked(lambda x: top(x[:, :64]), x, lambda x: top(x))[0]
    assert not checked(lambda out, idx, v: written(out, idx[::-1], v[::-1]), SCATTER, written, domains={"idx": Ints()})[
        0
    ]


def test_a_value_on_a_fixed_threshold_is_no_tie():
    assert checked(lambda x: (x >= 0) * np.float16(1), {"x": X}, lambda x: (x > 0).astype(x.dtype))[0]


def test_the_middle_one_of_three_tied_positions_is_free_too():
    def best(x, sign):
        return np.lexsort((sign * np.broadcast_to(np.arange(x.shape[1]) * 7 % 11, x.shape), -x))[:, :5]

    options = {"targets": ["numpy"], "vary": True, "level": "quick", "keep": ["x.shape[1]"]}
    conformance.check(lambda x: best(x, -1), {"x": X}, reference=lambda x: best(x, 0), **options)


def test_copies_that_read_each_others_results_depend_on_their_order_though_not_backwards():
    def in_order(blocks, pairs):
        for source, destination in pairs:
            blocks[destination] = blocks[source]

    example = {"blocks": RNG.standard_normal((16, 4)), "pairs": ints(3, 8, 3, 1, 10, 5, 10, 14).reshape(4, 2)}
    op = Guessed(in_order, **example).op
    with Pool(in_process=True) as pool:
        vetter = Vetter(Subject(op, given_implementation(in_order), NUMPY), pool, timeout=60)
        vetter.learn_from(example)
        assert depends_on_order(vetter, {**example, "pairs": ints(1, 3, 3, 0, 1, 3, 3, 0).reshape(4, 2)})
        assert not depends_on_order(vetter, {**example, "pairs": ints(1, 3, 2, 0, 1, 3, 2, 0).reshape(4, 2)})


def test_a_vector_whose_order_the_example_does_not_show_excuses_no_failure():
    def halved(x, steps):
        x[: len(steps)] /= np.where(steps > 1, 2, 1)

    def takes_them_backwards(x, steps):
        halved(x, steps[::-1])

    example, domains = {"x": RNG.standard_normal(12), "steps": ints(5, 3, 7, 4, 2)}, {"steps": Ints(0, 7)}
    options = {"domains": domains, "keep": ["x.shape[0]", "steps.shape[0]"]}
    assert not checked(halved, example, halved, **options)[0]
    assert checked(takes_them_backwards, example, halved, **options)[0]
