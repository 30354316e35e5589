"""Do random draws have the frequencies that they should, and are they independent?

Each test is a sum of independent terms that are each within 1 of their mean. Bernstein's inequality then bounds how
often a correct kernel fails it, whatever the distributions are.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conformance.spec.dtypes import Array

#: For one test. A run would need a hundred million tests to reach a chance of one in a million.
CHANCE_OF_FALSE_ALARM = 1e-14
_PARTS = 8
_BY_POSITION, _BY_CHANCE = "by position", "from the likeliest down"


@dataclass(frozen=True)
class SumOfDraws:
    """A sum over draws, with its mean and its variance. Arrays hold one sum for each position."""

    observed: Array
    mean: Array
    variance: Array
    draws: int
    slack: float  # how far the kernel's rounding may move the mean

    def __add__(self, other: "SumOfDraws") -> "SumOfDraws":
        return SumOfDraws(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def problem(self, subject: str) -> str | None:
        rarity = math.log(2 * self.mean.size / CHANCE_OF_FALSE_ALARM)
        limit = np.atleast_1d(rarity / 3 + np.sqrt(rarity**2 / 9 + 2 * rarity * (self.variance + self.slack)))
        limit += self.slack
        shares = np.abs(self.observed - self.mean) / limit
        if shares[worst := int(shares.argmax())] <= 1:
            return None
        observed, mean = (np.atleast_1d(each)[worst] / self.draws for each in (self.observed, self.mean))
        found = f"{observed:.4g}, expected {mean:.4g} ± {limit[worst] / self.draws:.2g}"
        return f"Over {self.draws:,} draws, {subject.format(position=worst)} is {found}."


@dataclass(frozen=True)
class Distribution:
    """Each row's chances. They are given that the draw is one of the positions which every correct kernel offers."""

    chances: Array
    rounding: float  # how far a kernel's arithmetic may move a chance

    @cached_property
    def quantiles(self) -> dict[str, Array]:
        """For each position, the middle of its span when the chances are laid end to end. The mean is a half."""
        order = np.argsort(-self.chances, axis=1, kind="stable")
        ranked = np.take_along_axis(self.chances, order, axis=1)
        by_chance = np.empty_like(ranked)
        np.put_along_axis(by_chance, order, ranked.cumsum(axis=1) - ranked / 2, axis=1)
        return {_BY_POSITION: self.chances.cumsum(axis=1) - self.chances / 2, _BY_CHANCE: by_chance}

    @cached_property
    def features(self) -> dict[str, tuple[Array, Array, Array]]:
        """Numbers from 0 to 1 that describe a position, each with its mean and its variance in each row."""
        chances, rank = self.chances, self.quantiles[_BY_CHANCE]
        last = np.where(chances > 0, rank, -1).max(axis=1, keepdims=True)
        values = {
            "the share of the likeliest position": rank == rank.min(axis=1, keepdims=True),
            "the share of the least likely position": rank == last,
            "the mean chance of the drawn position": chances,
            **{f"the mean quantile, {order},": quantiles for order, quantiles in self.quantiles.items()},
        }
        for order, quantiles in self.quantiles.items():
            parts = (quantiles * _PARTS).astype(np.int8)
            values |= {f"the share of part {n + 1} of {_PARTS}, {order},": parts == n for n in range(_PARTS)}
        return {name: (value, *self._moments(value)) for name, value in values.items()}

    def _moments(self, value: Array) -> tuple[Array, Array]:
        mean = np.einsum("ij,ij->i", self.chances, value)
        square = mean if value.dtype == bool else np.einsum("ij,ij,ij->i", self.chances, value, value)
        return mean, np.maximum(square - mean**2, 0)


@dataclass(frozen=True)
class Sample:
    """What one call drew. Every pick is in range."""

    distribution: Distribution
    picks: Array

    @cached_property
    def counts(self) -> Array:
        """The rows whose draw is among the positions that have a chance."""
        return self._picked(self.distribution.chances) > 0

    @cached_property
    def tallies(self) -> dict[str, SumOfDraws]:
        counts, distribution = self.counts, self.distribution
        draws = int(counts.sum())
        slack, chances = draws * distribution.rounding, distribution.chances[counts]
        tallies = {
            name: SumOfDraws(
                self._picked(value)[counts].sum(), mean[counts].sum(), variance[counts].sum(), draws, slack
            )
            for name, (value, mean, variance) in distribution.features.items()
        }
        drawn = np.bincount(self.picks[counts], minlength=chances.shape[1])
        by_position = SumOfDraws(drawn, chances.sum(axis=0), (chances * (1 - chances)).sum(axis=0), draws, slack)
        return {**tallies, "the share of position {position}": by_position}

    def together_with(self, other: "Sample", rows: Array, other_rows: Array) -> Iterator[tuple[str, SumOfDraws]]:
        """The sum of the products of two rows' quantiles. No row may be in two pairs."""
        for order in (_BY_POSITION, _BY_CHANCE):
            (mine, my_variance), (theirs, their_variance) = self._centred[order], other._centred[order]
            variance = (my_variance[rows] * their_variance[other_rows]).sum()
            slack = len(rows) * self.distribution.rounding
            yield order, SumOfDraws((mine[rows] * theirs[other_rows]).sum(), np.zeros(()), variance, len(rows), slack)

    @cached_property
    def _centred(self) -> dict[str, tuple[Array, Array]]:
        """Each row's quantile, from -1 to 1, and its variance."""
        centred = {}
        for order in self.distribution.quantiles:
            quantiles, _, variance = self.distribution.features[f"the mean quantile, {order},"]
            centred[order] = (2 * self._picked(quantiles) - 1) * self.counts, 4 * variance * self.counts
        return centred

    def _picked(self, values: Array) -> Array:
        return np.asarray(values[np.arange(len(values)), self.picks])


def problem_with_draws(samples: Sequence[Sample]) -> str | None:
    """Return what is wrong with the frequencies of the draws or the independence of their rows, or None.

    The samples have one shape, and must be independent of each other.
    """
    if problem := _first_problem(pair for sample in samples for pair in sample.tallies.items()):
        return f"The draws do not have the expected frequencies.\n{problem}"
    if problem := _first_problem(pair for sample in samples for pair in _between_rows(sample)):
        return f"The rows are not drawn independently.\n{problem}"
    return None


def problem_between_calls(pairs: Sequence[tuple[Sample, Sample]]) -> str | None:
    """Return how the two samples of the pairs depend on each other, or None. No sample may be in two pairs."""

    def tallies(one: Sample, other: Sample) -> Iterator[tuple[str, SumOfDraws]]:
        rows = np.arange(len(one.picks))
        for words, mine, theirs in (
            ("the same row", rows, rows),
            ("the next row", rows[:-1], rows[1:]),
            ("the row before", rows[1:], rows[:-1]),
        ):
            for order, tally in one.together_with(other, mine, theirs):
                yield f"the covariance with {words} of the other call, {order},", tally

    return _first_problem(each for pair in pairs for each in tallies(*pair))


def _between_rows(sample: Sample) -> Iterator[tuple[str, SumOfDraws]]:
    """Yield the covariances of rows that are 1, 2, 4 and so on apart.

    A generator that serves a whole warp, or that starts again in each block, repeats at a power of two.
    """
    count = len(sample.picks)
    for distance in (1 << power for power in range(max(count - 1, 0).bit_length())):
        rows = np.flatnonzero(np.arange(count - distance) // distance % 2 == 0)
        for order, tally in sample.together_with(sample, rows, rows + distance):
            yield f"the covariance of rows that are {distance:,} apart, {order},", tally


def _first_problem(tallies: Iterable[tuple[str, SumOfDraws]]) -> str | None:
    pooled: dict[str, SumOfDraws] = {}
    for name, tally in tallies:
        pooled[name] = pooled[name] + tally if name in pooled else tally
    return next(filter(None, (tally.problem(name) for name, tally in pooled.items())), None)
