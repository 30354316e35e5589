"""Random ops are judged by their distribution."""

import numpy as np
import pytest

from conformance import In, Returned, Sampled, Size, float32, int64, op
from conformance.judge.comparison.frequencies import Distribution, Sample, problem_with_draws
from tests.support import failures, messages, run


def inputs(draw):
    return {"weights": draw["weights"].uniform(0.1, 1) * (np.arange(draw["weights"].shape[1]) != 1)}


def pick(weights, shares):
    sums = weights.cumsum(axis=1, dtype=np.float64)
    return (sums < shares[:, None] * sums[:, -1:]).sum(axis=1)


def correct(weights, seed):
    return pick(weights, np.random.default_rng(seed).random(len(weights)))


def declared(rows):
    @op(sizes={"B": rows}, inputs=inputs, compare={"ids": Sampled(lambda weights: weights, seed="seed")})
    def categorical(weights: In[float32, "B", "V"], seed: int) -> Returned[int64, "ids", "B"]:
        return correct(weights, seed)

    return categorical


def biased(weights, seed):
    return np.where(np.random.default_rng([seed, 1]).random(len(weights)) < 0.03, 0, correct(weights, seed))


def by_races(weights, seed):
    return (weights / np.random.default_rng(seed).exponential(size=weights.shape)).argmax(axis=1)


def in_pairs(weights, seed):
    return pick(weights, np.random.default_rng(seed).random(len(weights)).repeat(2)[: len(weights)])


FAULTS = {
    "cannot occur": lambda weights, seed: correct(weights + 1e-3, seed),
    "not drawn independently": in_pairs,
    "do not give independent draws": lambda weights, seed: correct(weights, seed // 4),
    "gave other draws": lambda weights, seed: correct(weights, None),
}


@pytest.mark.parametrize("rows", [Size(), Size(1, 1024)], ids=["many rows", "many seeds"])
def test_another_algorithm_passes_and_a_small_bias_fails(rows):
    options = {"level": "standard", "case": "*V=4,many-draws"}
    assert not failures(run(declared(rows), by_races, **options))
    assert "expected frequencies" in messages(run(declared(rows), biased, **options))


@pytest.mark.parametrize("words", FAULTS)
def test_each_kind_of_fault_is_named(words):
    assert words in messages(run(declared(Size()), FAULTS[words]))


def test_draws_that_are_as_unlikely_as_one_in_a_billion_still_pass():
    """Six standard deviations of a fair coin pass, and nine do not."""
    coin = Distribution(np.full((40_000, 2), 0.5), rounding=0.0)

    def with_heads(count):
        return [Sample(coin, np.random.default_rng(0).permutation(np.arange(40_000) < count).astype(np.intp))]

    assert problem_with_draws(with_heads(20_600)) is None
    assert "frequencies" in problem_with_draws(with_heads(20_900))


@op(
    inputs=inputs,
    compare={"ids": Sampled(lambda weights: weights[:, None], seed="seed")},
    unspecified={"ids": lambda: np.array([False, True])},
)
def first_of_two(weights: In[float32, "B", "V"], seed: int) -> Returned[int64, "ids", "B", 2]:
    return np.stack([correct(weights, seed), np.full(len(weights), -1)], axis=1)


def test_an_unspecified_element_is_no_draw():
    assert not failures(run(first_of_two, first_of_two.reference))
    assert failures(run(first_of_two, lambda weights, seed: first_of_two.reference(weights, seed)[:, ::-1].copy()))
