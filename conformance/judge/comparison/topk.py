"""Judging a selection of the highest scores, with the order and the tie-breaking left free."""

import numpy as np

from conformance.judge.comparison.verdict import Verdict
from conformance.spec.dtypes import FLOAT64, Array
from conformance.spec.text import counted

_FLOAT32_ROUNDING = 2.0**-24
# In roundings: how far a score may move when it is taken as it is, and when it is a sum.
_PLAIN_SLACK, _SUM_SLACK = 2, 32


def slack_of(scores: Array, term_magnitudes: Array | None) -> Array:
    if term_magnitudes is None:
        return np.asarray(np.nan_to_num(np.abs(scores), posinf=0.0) * (_PLAIN_SLACK * _FLOAT32_ROUNDING))
    return np.asarray(np.abs(term_magnitudes).astype(FLOAT64) * (_SUM_SLACK * _FLOAT32_ROUNDING))


def compare_top_k(
    name: str, actual: Array, scores: Array, slack: Array, padding: int, unspecified: Array | None = None
) -> Verdict:
    """Judge whether each row of `actual` holds the positions of the highest scores.

    `scores` and `slack` have a row for each row of `actual`, and NaN scores where a position may not be chosen. In a
    row that is wholly unspecified, the positions need only be in range.
    """
    picks = actual.reshape(len(scores), -1).astype(np.int64)
    shares = np.zeros(picks.shape)
    is_open = np.zeros(len(picks), bool)
    if unspecified is not None:
        is_open[:] = unspecified.reshape(picks.shape).all(axis=1)
    problems = []
    for row in range(len(picks)):
        if is_open[row]:
            found = _judge_range(picks[row], scores.shape[1], padding, shares[row])
        else:
            found = _judge_row(picks[row], scores[row], slack[row], padding, shares[row])
        if found:
            column, problem = found
            index = ", ".join(map(str, np.unravel_index(row * picks.shape[1] + column, actual.shape)))
            problems.append(f"{name}[{index}] is {picks[row, column]}, {problem}.")
    worst = float(shares.max(initial=0.0))
    if not problems:
        return Verdict(worst)
    problem = f"The selection is wrong in {len(problems):,} of {counted(len(picks), 'row')}.\nFirst: {problems[0]}"
    return Verdict(worst, problem, shares.reshape(actual.shape))


def _judge_range(picks: Array, positions: int, padding: int, shares: Array) -> tuple[int, str] | None:
    """Like `_judge_row`, where picks need only be in range. Padding belongs only where the positions have run out."""
    wrong = ((picks < 0) | (picks >= positions)) & ((picks != padding) | (np.arange(len(picks)) < positions))
    shares[wrong] = np.inf
    return (int(wrong.argmax()), f"which is out of range for {counted(positions, 'position')}") if wrong.any() else None


def _judge_row(picks: Array, scores: Array, slack: Array, padding: int, shares: Array) -> tuple[int, str] | None:
    """Fill in `shares`, and return the first wrong column with what is wrong there."""
    allowed = ~np.isnan(scores)
    count = min(len(picks), int(allowed.sum()))
    chosen = picks[:count]
    valid = (chosen >= 0) & (chosen < len(scores))
    valid[valid] = allowed[chosen[valid]]
    repeated = np.ones(count, bool)
    repeated[np.unique(chosen, return_index=True)[1]] = False
    for start, wrong, problem in (
        (0, ~valid, f"which is not one of the {counted(int(allowed.sum()), 'position')} to choose from"),
        (0, repeated, "which the row already holds"),
        (count, picks[count:] != padding, f"where the padding {padding} should follow {counted(count, 'position')}"),
    ):
        if wrong.any():
            shares[start + np.flatnonzero(wrong)] = np.inf
            return start + int(wrong.argmax()), problem
    allowed[chosen] = False
    if not count or not allowed.any():
        return None
    left_out = np.flatnonzero(allowed)
    with np.errstate(all="ignore"):
        rival = left_out[np.argmax(scores[left_out] - slack[left_out])]
        lead = scores[rival] - scores[chosen]
        shares[:count] = np.where(lead > 0, lead / (slack[rival] + slack[chosen]), 0.0)
    worst = int(shares.argmax())
    if shares[worst] <= 1:
        return None
    return (
        worst,
        f"which scores {scores[chosen[worst]]:.8g}; position {rival} scores {scores[rival]:.8g} and is left out",
    )
