"""The noise loop, on small functions in place of references."""

import numpy as np
import pytest

from conformance.judge.oracles.noise import measure_noise
from conformance.spec.dtypes import FLOAT16, FLOAT32, FLOAT64
from conformance.spec.errors import DefinitionError


def limit_of(function, x):
    def run(prepare):
        return {"y": function(prepare("x", x, x.dtype))}

    noise = measure_noise(run, {"y": function(x.astype(FLOAT64))}, {"y": x.dtype}, x.dtype)
    return noise["y"].limit(x.dtype, 1)


def test_a_sensitive_function_gets_a_wider_limit():
    x = np.full(32, 20, FLOAT32)
    relative = limit_of(np.exp, x) / np.exp(20)
    assert (relative > 5 * limit_of(np.negative, x) / 20).all()
    assert (relative < 1e-4).all()


def test_cancellation_is_allowed_the_error_of_its_terms():
    x = np.tile(np.array([1000, 999.5], FLOAT16), (32, 1))
    limit = limit_of(lambda x: x[:, 0] - x[:, 1], x)
    assert (limit > 0.5).all() and (limit < 3).all()


def test_an_input_exactly_on_a_step_must_give_the_references_side():
    assert (limit_of(np.floor, np.full(32, 3, FLOAT32)) < 1e-4).all()


def test_an_input_beside_a_step_may_give_either_side():
    x = np.full(32, 3, FLOAT32)
    limit = limit_of(lambda x: np.floor(x + x.dtype.type(1e-8)), x)
    assert 1 <= limit.max() < 1.001


def test_the_same_inputs_give_the_same_limit():
    x = np.linspace(-3, 3, 50).astype(FLOAT16)
    assert limit_of(np.tanh, x).tolist() == limit_of(np.tanh, x).tolist()


def test_a_random_function_is_refused():
    random = np.random.default_rng(0).random
    with pytest.raises(DefinitionError, match="each time that it runs"):
        limit_of(lambda x: x + random(x.shape), np.ones(32, FLOAT32))
