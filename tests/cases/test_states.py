"""Batches that are joined from the slots of real calls."""

import numpy as np
import pytest

from conformance.cases.states.joining import Ids, joined
from conformance.cases.states.rules import rules_of

WIDTH = 9


def call_with(lengths, form):
    """Each token is ten times its slot's length, so a row shows which slot it belongs to."""
    lengths = np.asarray(lengths)
    sums = {"offsets": np.append(0, lengths.cumsum()), "ends": lengths.cumsum(), "starts": lengths.cumsum() - lengths}
    sums |= {"padding": (WIDTH - lengths).cumsum() - (WIDTH - lengths), "none": lengths * 2}
    return {
        "lengths": lengths[:, None],
        "is_idle": lengths == 0,
        "sums": sums[form],
        "tokens": np.repeat(lengths * 10, lengths),
        "owners": np.repeat(np.arange(len(lengths)), lengths),
        "idle": np.array([(lengths == 0).sum()]),
        "ends": np.array([2, 7]),
        "longest": int(lengths.max()),
        "width": WIDTH,
    }


@pytest.mark.parametrize("form", ["offsets", "ends", "starts", "padding", "none"])
def test_a_joined_batch_is_the_one_that_the_program_would_make(form):
    lengths = np.random.default_rng(0).integers(0, 8, (30, 6))
    calls = [call_with(each, form) for each in lengths]
    slots = np.array([17, 3, 4, 11, 0, 9, 16, 2])
    made, wanted = joined(rules_of(calls), calls[:3], slots), call_with(lengths.ravel()[slots], form)
    assert {name: np.asarray(x).tolist() for name, x in made.items()} == {
        name: np.asarray(x).tolist() for name, x in wanted.items()
    }


def test_the_slots_in_use_come_first():
    calls = [{"a": np.arange(4) + 10 * n, "b": np.arange(4) < n, "new": np.arange(n) + 10 * n} for n in (1, 2, 3)]
    made = joined(rules_of(calls), calls, np.arange(12))
    assert made["new"].tolist() == made["a"][:6].tolist() and made["b"].tolist() == [True] * 6 + [False] * 6


def test_ids_of_two_calls_stay_apart_and_keep_their_rows_of_a_pool():
    call = {"table": np.array([[2, 0], [3, -1]]), "lengths": np.array([2, 1]), "cache": np.arange(5) / 2}
    made = joined(rules_of([call]), [call, call], np.arange(4), [Ids(["table"], 0, 4, ["cache"])])
    ids = made["table"][made["table"] >= 0]
    assert len(set(ids)) == 6 and made["cache"][ids].tolist() == [1, 0, 1.5] * 2
