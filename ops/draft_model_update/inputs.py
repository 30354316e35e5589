"""Every slot is first drawn as a valid running one, so that stopped and padding slots look live too."""

from typing import Any

import numpy as np

from conformance import Draw

from .._decode_loop import INT32_MAX, INT64_MAX, Array, distinct_tokens, lengths, mix, sampled_tokens, some, within

TOKEN_LAYOUTS = ("flat", "column", "rows", "spare")


def inputs_with_starts(draw: Draw) -> dict[str, Any]:
    B, L = draw.sizes("B", "L")
    given = inputs(draw)
    starts = np.arange(B) * L - given.pop("output_cum_offsets")
    return {**given, "cu_seqlens_q_output": np.append(starts, given["inter_next_tokens"].size)}


def inputs(draw: Draw) -> dict[str, Any]:
    B, R, D, H, T, L = draw.sizes("B", "R", "D", "H", "T", "L")
    slots, source = draw["step_idx"], draw["inter_next_tokens"]
    shape = {"flat": (R * L,), "column": (R * L, 1), "rows": (R, L), "spare": (B * L + 3,)}[draw.params["tokens"]]
    end_ids = distinct_tokens(draw["end_ids"])
    tokens = sampled_tokens(source.shaped(*shape), end_ids, source.pick((0.1, 0.25, 0.25, 0.5)))

    decoding = slots.flags(slots.pick((0, 0.3, 0.6, 0.6, 0.6, 0.6, 0.8, 1)))
    most = max(min(H - 1, tokens.size), 1)
    count = np.where(decoding, mix(slots, 0.7, within(slots, 1, min(most, D)), within(slots, 1, most)), 1)
    fed = np.where(decoding, count, mix(slots, 0.75, within(slots, 1, D), slots.integers(1, INT32_MAX - 1)))
    step = within(slots, 0, np.maximum(H - 1 - count, 0))
    step = np.where(~decoding & slots.flags(0.4), slots.integers(0, INT64_MAX - 2**32), step)
    # A slot with neither length is prefilling too.
    prompt = slots.integers(1, INT32_MAX - 1) * (~decoding & slots.flags(0.75))
    decoded = np.minimum(slots.integers(1, INT32_MAX), INT32_MAX - np.maximum(prompt, fed))
    decoded *= decoding | ((prompt > 0) & slots.flags(0.5))
    packed = np.minimum(np.cumsum(count) - count, tokens.size - count)
    start = packed if slots.pick((True, False)) else within(slots, 0, tokens.size - count)

    ended = np.isin(tokens.ravel()[start + count - 1], end_ids)
    stopped, limit = _outcomes(draw, step + count, ended, may_exhaust=fed <= D)
    stopped |= H == 1  # no token fits such a history
    unbound = (stopped | (np.arange(B) >= R)) & slots.flags(0.3)
    offsets = draw["output_cum_offsets"].shaped(B, dtype=np.int32)
    return {
        "inter_next_tokens": tokens,
        "seq_lens_this_time": np.where(unbound, lengths(slots, INT32_MAX - decoded), fed)[:R],
        "seq_lens_encoder": prompt,
        "seq_lens_decoder": decoded,
        "step_idx": np.where(unbound, slots.integers(-(2**62), 2**62), step),
        "output_cum_offsets": np.where(unbound, offsets.integers(-(2**30), 2**30), np.arange(B) * L - start),
        "stop_flags": stopped,
        "max_dec_len": limit,
        "end_ids": end_ids,
        "substep": within(draw["substep"].shaped(1), 0, T - 2)[0],
    }


def _outcomes(draw: Draw, next_step: Array, ended: Array, may_exhaust: Array) -> tuple[Array, Array]:
    """Stop flags and length limits. In two calls of five, at most one slot in use is left to continue."""
    B, R = draw.sizes("B", "R")
    limits, stopped = draw["max_dec_len"], some(draw["stop_flags"])
    limit = mix(limits, 0.6, next_step + limits.choice([-1, 0, 0, 1, 1, 2]), limits.integers())
    if (survivors := limits.pick((None, None, None, None, None, None, 0, 0, 1, 1))) is not None:
        candidates = np.flatnonzero(~ended[:R])
        doomed = np.arange(B) < R  # padding still looks as if it continued
        if survivors and len(candidates):
            survivor = candidates[limits.pick((0, -1, -1, limits.pick(range(len(candidates)))))]
            doomed[survivor], stopped[survivor], limit[survivor] = False, False, next_step[survivor] + 1
        limit = np.where(doomed & ~ended & ~stopped, np.minimum(limit, next_step), limit)
        stopped |= doomed & ~ended & ~may_exhaust
    return stopped, np.where(may_exhaust | ended | stopped, limit, np.maximum(limit, next_step + 1))
