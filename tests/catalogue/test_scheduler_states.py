"""The inputs of the ops that need a scheduler's state are such states, and reach the rare rules."""

from functools import cache

import numpy as np

from conformance import find_op
from conformance.cases.generate import generate
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space


@cache
def calls(name):
    """The arguments before and after the reference, for the standard cases that are cheap."""
    op, found = find_op(name), []
    for case in plan_cases(Space(op), "standard"):
        if case.work < 50_000:
            before = generate(op, case, 0)
            after = {key: np.copy(value) if isinstance(value, np.ndarray) else value for key, value in before.items()}
            op.reference(**after)
            found.append((before, after))
    assert len(found) > 100
    return found


def test_step_paddle_evicts_and_recovers_past_slot_64():
    evicted, recovered, neither = [], [], 0
    for before, after in calls("step_paddle"):
        evicted.append(np.flatnonzero(after["is_block_step"] & ~before["is_block_step"]))
        recovered.append(np.flatnonzero(before["is_block_step"] & ~after["stop_flags"]))
        neither += not len(evicted[-1]) and not len(recovered[-1])
    for slots in (evicted, recovered):
        assert sum(len(each) > 0 for each in slots) >= 20
        assert sum(len(each) > 1 and each.max() >= 64 for each in slots) >= 3
    assert neither >= 20


def test_step_paddle_starts_from_a_consistent_state_and_leaves_one():
    for state in (state for call in calls("step_paddle") for state in call):
        tables, evicted, running = state["block_tables"], state["is_block_step"], ~state["stop_flags"]
        blocks = [*tables[tables != -1], *state["free_list"][: state["free_list_len"][0]]]
        assert len(set(blocks)) == len(blocks) and min(blocks, default=0) >= 0
        held = state["encoder_block_lens"] + state["used_list_len"] * ~evicted
        assert ((tables >= 0) == (np.arange(tables.shape[1]) < held[:, None]))[running | evicted].all()
        assert (state["seq_lens_decoder"] <= held * state["block_size"]).all()
        waiting, rest = np.split(state["step_block_list"], state["step_lens"])
        assert sorted(waiting) == np.flatnonzero(evicted).tolist() and (rest == -1).all()
        assert np.array_equal(np.flatnonzero(state["seq_lens_this_time"]), np.flatnonzero(running))
        assert not (evicted & running).any()


def test_speculate_verify_has_packed_rows_within_fastdeploys_limits():
    for given, _ in calls("speculate_verify"):
        fed, (N, C) = given["seq_lens_this_time"], given["verify_tokens"].shape
        rows = np.where(given["seq_lens_encoder"][: len(fed)] > 0, 1, fed)
        starts = np.arange(len(fed)) * given["max_seq_len"] - given["output_cum_offsets"]
        assert [*starts, N] == [0, *np.cumsum(rows)] and rows.max() <= given["draft_tokens"].shape[1]
        assert len(fed) * C <= 2048 and given["verify_window"] * C <= 128
        assert (np.diff(np.sort(given["verify_tokens"])) != 0).all()
        assert (np.diff(given["verify_scores"]) <= 0).all() and (given["verify_scores"].sum(axis=1) <= 1).all()
