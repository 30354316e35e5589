"""Faulty `speculate_update_v3` kernels, model-written without sight of the generators."""

import numpy as np

from ._faults import flat, plant

_scheduler = np.random.default_rng(0)


def control(
    seq_lens_encoder,
    seq_lens_decoder,
    not_need_stop,
    draft_tokens,
    actual_draft_token_nums,
    accept_tokens,
    accept_num,
    stop_flags,
    seq_lens_this_time,
    is_block_step,
    stop_nums,
    fault=None,
    state=None,
):
    now = seq_lens_this_time.reshape(-1)
    used, width = now.size, draft_tokens.shape[1]
    enc, dec, k, a, stopped, blocked = (
        x[:used]
        for x in flat(
            seq_lens_encoder, seq_lens_decoder, actual_draft_token_nums, accept_num, stop_flags, is_block_step
        )
    )
    live = ~blocked

    total = dec + np.where(enc != 0, enc, a)
    if fault == "lengths_pass_through_float32":
        total = total.astype(np.float32).astype(np.int64)
    dec[live] = np.where(stopped, 0, total)[live]

    drafts = k.astype(np.int64)
    grow = a == drafts + 1
    adapted = np.where(grow, np.minimum(drafts + 2, width - 1), np.maximum(drafts - 1, 1))
    if fault == "shrunk_draft_length_is_capped_too":
        adapted = np.minimum(adapted, width - 1)
    adapts = live & (enc == 0) & (now > 1)
    k[adapts] = adapted[adapts]
    enc[live] = 0

    rows = np.flatnonzero(live & ~stopped)
    last = a[rows] - 1
    if fault == "stages_only_64_accepted_tokens":
        last = np.minimum(last, 63)
    draft_tokens[rows, 0] = accept_tokens[rows, last]

    done = live & stopped
    if fault == "stop_count_drops_partial_last_warp" and used > 32:
        done = done[: used // 32 * 32]
    count = int(done.sum())
    if fault == "stop_count_wraps_at_8_bits":
        count %= 256
    if fault == "clusters_race_on_stop_count" and used > 64 and _scheduler.random() < 0.1:
        count -= int(done[:64].sum())
    limit = stop_nums.item()
    if fault == "stop_nums_kept_from_first_call":
        limit = state.setdefault("limit", limit)
    not_need_stop[...] = count + stop_flags.size - used < limit


KERNELS = plant(
    control,
    "lengths_pass_through_float32",
    "shrunk_draft_length_is_capped_too",
    "stages_only_64_accepted_tokens",
    "stop_count_drops_partial_last_warp",
    "stop_count_wraps_at_8_bits",
    "clusters_race_on_stop_count",
    stateful=["stop_nums_kept_from_first_call"],
)
globals().update(KERNELS)
__all__ = list(KERNELS)
