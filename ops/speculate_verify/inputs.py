"""The base model's candidates are drawn first. The drafts then agree with them for a while."""

from typing import Any

import numpy as np

from conformance import Draw

from .._decode_loop import Array, distinct_tokens, lookalikes, mix, some, within

# Scores are multiples of its inverse, so that their sums are exact in float32.
_SCALE = 4096


def inputs(draw: Draw) -> dict[str, Any]:
    R, T, C, L = draw.sizes("R", "T", "C", "L")
    slots = draw["step_idx"]
    stopped, blocked = some(draw["stop_flags"]), slots.flags(slots.pick((0, 0.1, 0.3)))
    stopped |= blocked & slots.flags(0.5)
    idle = stopped & slots.flags(0.7)
    idle[slots.pick(range(R))] = False  # a step with no token is never run
    prompt = within(slots, 1, L) * (slots.flags(slots.pick((0, 0.15, 0.4))) & ~idle)
    fed = np.where(prompt > 0, prompt, mix(slots, 0.5, T, within(slots, 1, T))) * ~idle
    rows = np.where(prompt > 0, 1, fed)[:R]
    starts, owners = np.cumsum(rows) - rows, np.repeat(np.arange(R), rows)

    end_tokens = distinct_tokens(draw["end_tokens"])
    scores, top_p = _scores_and_limits(draw, owners)
    candidates = _candidates(draw, scores, top_p[owners], end_tokens)
    drafts = draw["draft_tokens"].integers()
    columns = np.arange(len(owners)) - starts[owners] + 1
    has_draft = columns < T
    drafts[owners[has_draft], columns[has_draft]] = _guesses(draw, candidates)[has_draft]

    step = slots.integers(0, 2**40)
    return {
        **candidates,
        "accept_num": draw["accept_num"].integers(0, T),
        "step_idx": step,
        "stop_flags": stopped,
        "seq_lens_encoder": prompt,
        "seq_lens_decoder": within(slots, 1, L) * ((prompt == 0) & ~idle),
        "draft_tokens": drafts,
        "seq_lens_this_time": fed[:R],
        "max_dec_len": step + mix(slots, 0.3, within(slots, 1, T + 1), slots.integers(T + 1, 2**40)),
        "end_tokens": end_tokens,
        "is_block_step": blocked,
        "output_cum_offsets": np.arange(R) * L - starts,
        "actual_draft_token_nums": np.maximum(np.minimum(fed, T) - 1, 0),
        "top_p": top_p,
        "verify_window": min(draw["verify_window"].pick((1, 1, 2, 2, 3, T)), 128 // C),
    }


def _scores_and_limits(draw: Draw, owners: Array) -> tuple[Array, Array]:
    """Falling scores for each output position, and each slot's `top_p`. In some slots it equals a sum of scores."""
    B, C = draw.sizes("B", "C")
    slots = draw["limits"].shaped(B, dtype=np.int64)
    table = draw["scores"].shaped(B + len(owners), C, dtype=np.int64)
    of_slots, of_rows = np.split(np.sort(table.uniform(1, _SCALE // C), axis=1)[:, ::-1], [B])
    is_tied, sums = slots.flags(0.3), of_slots.cumsum(axis=1)[np.arange(B), within(slots, 0, C - 1)]
    top_p = np.where(is_tied, sums, mix(slots, 0.5, 0, slots.uniform(0, _SCALE)))
    return np.where(is_tied[owners, None], of_slots[owners], of_rows) / _SCALE, top_p / _SCALE


def _candidates(draw: Draw, scores: Array, top_p: Array, end_tokens: Array) -> dict[str, Array]:
    """For each output position: distinct tokens, and how many of them count."""
    N, C = scores.shape
    each, table = draw["positions"].shaped(N), draw["candidates"].shaped(N, C)
    tokens = table.distinct(0, table.pick((150_000, 2**62)), by_row=True)
    ends = end_tokens[within(each, 0, len(end_tokens) - 1)]
    special = mix(each, 0.6, ends, lookalikes(each, ends))
    rows = np.flatnonzero(each.flags(each.pick((0, 0.1, 0.2, 0.4))) & (tokens != special[:, None]).all(axis=1))
    tokens[rows, mix(each, 0.6, 0, within(each, 0, C - 1))[rows]] = special[rows]

    # The op before this one counts the candidates that reach `top_p`, and leaves 0 if all of them fall short.
    short = (scores.cumsum(axis=1) < top_p[:, None]).sum(axis=1)
    counts = mix(each, 0.7, np.where(short < C, short + 1, C * each.flags(0.7)), each.integers(1, C + 1))
    if draw.params["enable_topp"]:  # the draw must not decide whether a request ends
        counts = np.where(np.isin(tokens, end_tokens).any(axis=1), np.minimum(counts, 1), counts)
    other = mix(each, 0.5, tokens[np.arange(N), within(each, 0, C - 1)], mix(each, 0.3, ends, each.integers(0)))
    return {
        "sampled_token_ids": mix(each, 0.7, tokens[:, 0], other),
        "verify_tokens": tokens,
        "verify_scores": scores,
        "actual_candidate_len": counts,
    }


def _guesses(draw: Draw, candidates: dict[str, Array]) -> Array:
    """What the draft model proposed at each output position."""
    tokens, sampled = candidates["verify_tokens"], candidates["sampled_token_ids"]
    N, C = tokens.shape
    each = draw["guesses"].shaped(N)
    rank = mix(each, 0.6, min(1, C - 1), within(each, 0, C - 1))
    near_miss = mix(each, 0.7, tokens[np.arange(N), rank], mix(each, 0.5, sampled, lookalikes(each, tokens[:, 0])))
    return mix(each, each.pick((0.4, 0.6, 0.6, 0.8, 0.98)), tokens[:, 0], near_miss)
