import os

import numpy as np

from conformance import In, InOut, Scalar, Size, Unused, bool_, float32, int32, int64, op

from .._decode_loop import ONE_STEP_SETTINGS, Array, in_one_step_mode
from .._fastdeploy import FORK_REVISION, implementations
from .inputs import inputs

TOP_K, TARGET = "SPECULATE_VERIFY_USE_TOPK", "SPECULATE_VERIFY_USE_TARGET_SAMPLING"
# Each of these modes hides the rules of those after it, so each is off in most cases.
SELDOM = [False, True, False, False, False, False]
SELDOM_SET = [None, "1", "0", "2", None, None, None, None]
PLAIN = {"benchmark_mode": False, "accept_all_drafts": False, TARGET: None, TOP_K: None}


def is_set(variable: str) -> bool:
    return int(os.environ.get(variable, "0")) != 0


def drawable(tokens: Array, scores: Array, count: int, top_p: float) -> Array:
    """Return the candidates that top-p sampling may draw: the first, and those with less than `top_p` before them."""
    short = np.count_nonzero(np.cumsum(scores, dtype=np.float64) < top_p)
    # equivalent[1]: fewer options still give a right draw
    # equivalent[1 - short]: the same  # equivalent[0 + short]: the same
    return tokens[: max(min(count, 1 + short), 1)]


def any_draw_passes(
    actual: Array, expected: Array, after: dict[str, Array], enable_topp: bool, verify_tokens: Array,
    verify_scores: Array, actual_candidate_len: Array, top_p: Array, output_cum_offsets: Array, max_seq_len: int,
) -> str | None:  # fmt: skip
    """Only the last token of a slot is drawn. It may be any candidate that the reference could have drawn instead."""
    for slot, column in np.argwhere(actual != expected).tolist():
        found, wanted = actual[slot, column], expected[slot, column]
        if enable_topp and slot < len(output_cum_offsets) and column == after["accept_num"][slot] - 1:
            row = slot * max_seq_len - output_cum_offsets[slot] + column
            if row < len(verify_tokens):
                options = drawable(verify_tokens[row], verify_scores[row], actual_candidate_len[row], top_p[slot])
                if found in options and wanted in options:
                    continue
        return f"accept_tokens[{slot}, {column}] is {found}, and no draw explains that. The reference has {wanted}."
    return None


@op(
    # The contract holds R to 1,024, R * C to 2,048, and verify_window * C to 128.
    sizes={
        "B": Size(1, stretch=400),
        "R": Size(1, "B"),
        "T": Size(1, typical=(4, 6, 8), stretch=300),
        "C": Size(1, stretch=5),
        "E": Size(1, stretch=1300),
        "L": Size("T"),
        "N": "sum(seq_lens_this_time * (seq_lens_encoder[:R] == 0)) + sum(seq_lens_encoder[:R] > 0)",
    },
    choices={"benchmark_mode": SELDOM, "accept_all_drafts": SELDOM},
    environment={TARGET: SELDOM_SET, TOP_K: SELDOM_SET, **ONE_STEP_SETTINGS},
    tags=["columns"],
    inputs=inputs,
    compare={"accept_tokens": any_draw_passes},
    cases=[
        {"B": B, "R": R, "T": 6, "C": C, "L": 9, "enable_topp": enable_topp, "values": "ordinary", **PLAIN}
        for B, R, C in ((1030, 1024, 2), (300, 290, 5), (17, 16, 128))
        for enable_topp in (False, True)
    ],
    production=[{"B": 256, "R": 123, "T": 6, "C": 5, "E": 2, "L": 8192, **PLAIN}],
    work="B * T * (C + E + 16)",
    implementations=implementations("speculate_verify", FORK_REVISION, takes_cpu_tensors=True),
)
def speculate_verify(
    sampled_token_ids: In[int64, "N"],
    accept_tokens: InOut[int64, "B", "T"],
    accept_num: InOut[int32, "B"],
    step_idx: InOut[int64, "B"],
    stop_flags: InOut[bool_, "B"],
    seq_lens_encoder: In[int32, "B"],
    seq_lens_decoder: In[int32, "B", Unused],
    draft_tokens: In[int64, "B", "T"],
    seq_lens_this_time: In[int32, "R"],
    verify_tokens: In[int64, "N", "C"],
    verify_scores: In[float32, "N", "C"],
    max_dec_len: In[int64, "B"],
    end_tokens: In[int64, "E"],
    is_block_step: In[bool_, "B"],
    output_cum_offsets: In[int32, "R"],
    actual_candidate_len: In[int32, "N"],
    actual_draft_token_nums: In[int32, "B", Unused],
    # FastDeploy has `topp`. With one name of our own, its op is called by position, which it needs: it registers
    # `stop_flags` and the next two under each other's names.
    top_p: In[float32, "B"],
    max_seq_len: Scalar[int, "L"],
    verify_window: int,
    enable_topp: bool,
    benchmark_mode: bool,
    accept_all_drafts: bool,
) -> None:
    """Accept the draft tokens that the base model agrees with, and add one token of the base model's own."""
    by_target, by_best = is_set(TARGET), is_set(TOP_K)

    def agrees(row: int, token: int) -> bool:
        if by_target:
            return bool(token == sampled_token_ids[row])
        return token in verify_tokens[row, : 1 if by_best else actual_candidate_len[row]]

    def own_token(slot: int, row: int) -> int:
        if by_target:
            return int(sampled_token_ids[row])
        options = drawable(verify_tokens[row], verify_scores[row], actual_candidate_len[row], top_p[slot])
        # equivalent[if False]: the first option is a right draw too  # equivalent[0 if enable_topp else 0]: the same
        return int(options[-1 if enable_topp else 0])

    def ends_with(slot: int, column: int, token: int) -> bool:
        exhausted = step_idx[slot] >= max_dec_len[slot]
        accept_tokens[slot, column] = end_tokens[0] if exhausted else token
        stop_flags[slot] = exhausted or token in end_tokens
        return bool(stop_flags[slot])

    for slot in np.flatnonzero(~(stop_flags | is_block_step)[: len(seq_lens_this_time)]).tolist():
        start = slot * max_seq_len - int(output_cum_offsets[slot])
        has_drafts = not (benchmark_mode or seq_lens_encoder[slot])
        drafts, column = draft_tokens[slot, 1 : seq_lens_this_time[slot]].tolist() if has_drafts else [], 0
        while column < len(drafts) and (accept_all_drafts or agrees(start + column, drafts[column])):
            step_idx[slot] += 1
            if ends_with(slot, column, drafts[column]):
                break
            column += 1
        else:
            window = drafts[column : column + verify_window + 1]
            is_whole = not (by_target or by_best) and len(window) > verify_window
            if is_whole and is_rescued(window, verify_tokens[start + column :]):
                step_idx[slot] += len(window)
                # Wherever in the window the request ends, only one step and one token are taken back.
                ended = any(ends_with(slot, at, token) for at, token in enumerate(window, column))
                step_idx[slot] -= ended
                column += len(window) - ended
            if not stop_flags[slot]:
                step_idx[slot] += 1
                stop_flags[slot] = ends_with(slot, column, own_token(slot, start + column)) or in_one_step_mode()
        accept_num[slot] = column + 1


def is_rescued(window: list[int], candidates: Array) -> bool:
    """Return whether a rejected token is the second candidate, and each token after it is the first."""
    return window[0] in candidates[0, 1:2] and window[1:] == candidates[1 : len(window), 0].tolist()
