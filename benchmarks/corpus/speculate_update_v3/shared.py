"""What the correct and the faulty `speculate_update_v3` kernels are built from."""

import numpy as np

from ..numpy_helpers import flat, overhang

_scheduler = np.random.default_rng(0)


def update(*, all_accepted=np.equal, **tensors):
    """Masked stores over all the slots in use at once."""
    used, allocated = len(tensors["seq_lens_this_time"]), len(tensors["stop_flags"])

    def slots(name):
        return tensors[name].reshape(-1)[:used]

    enc, dec, drafted = map(slots, ("seq_lens_encoder", "seq_lens_decoder", "actual_draft_token_nums"))
    accepted, stopped, live = slots("accept_num"), slots("stop_flags"), ~slots("is_block_step")
    drafts = tensors["draft_tokens"]

    longer, shorter = np.minimum(drafted + 2, drafts.shape[1] - 1), np.maximum(drafted - 1, 1)
    adapts = live & (enc == 0) & (slots("seq_lens_this_time") > 1)
    np.copyto(drafted, np.where(all_accepted(accepted, drafted + 1), longer, shorter), where=adapts)
    np.copyto(dec, np.where(stopped, 0, dec + np.where(enc != 0, enc, accepted)), where=live)
    enc[live] = 0
    running = np.flatnonzero(live & ~stopped)
    drafts[running, 0] = tensors["accept_tokens"][running, accepted[running] - 1]
    tensors["not_need_stop"][...] = np.count_nonzero(live & stopped) + allocated - used < tensors["stop_nums"].item()


def with_fault(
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


class Configurable:
    """The correct kernel. A subclass plants one fault by changing one setting."""

    accept_dtype = length_dtype = count_dtype = limit_dtype = np.int64
    mask_bits = None
    clear_lanes = 1
    cap_shrinking = skip_empty = keep_limit = racy = False
    calls = 0
    limit = None

    def __call__(
        self,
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
    ):
        self.calls += 1
        slots, width = draft_tokens.shape
        used = len(seq_lens_this_time)
        b = np.flatnonzero(~is_block_step.ravel()[np.arange(used) % (self.mask_bits or used)])
        enc, dec = seq_lens_encoder.flat[b], seq_lens_decoder.flat[b]
        accepted, drafted = accept_num.flat[b], actual_draft_token_nums.flat[b].astype(np.int64)
        stopped = stop_flags.flat[b]

        step = np.where(enc != 0, enc, accepted.astype(self.accept_dtype))
        total = dec.astype(self.length_dtype) + step.astype(self.length_dtype)
        seq_lens_decoder.flat[b] = np.where(stopped, 0, total).astype(np.int64)
        seq_lens_encoder.flat[b] = 0
        if used == slots and self.clear_lanes > 1:
            overhang(seq_lens_encoder, self.clear_lanes)[:] = 0

        adapts = (enc == 0) & (seq_lens_this_time.flat[b] > 1)
        if self.skip_empty:
            adapts &= accepted > 0
        shrunk = np.maximum(drafted - 1, 1)
        if self.cap_shrinking:
            shrunk = np.minimum(shrunk, width - 1)
        adapted = np.where(accepted == drafted + 1, np.minimum(drafted + 2, width - 1), shrunk)
        actual_draft_token_nums.flat[b] = np.where(adapts, adapted, drafted)
        draft_tokens[b[~stopped], 0] = accept_tokens[b[~stopped], accepted[~stopped] - 1]

        if self.racy and used > 64 and self.calls % 5 == 0:
            stopped = stopped[b < (used - 1) // 64 * 64]
        finished = (stopped.sum() + slots - used).astype(self.count_dtype)
        if self.limit is None or not self.keep_limit:
            self.limit = stop_nums.astype(self.limit_dtype).item()
        not_need_stop[...] = int(finished) < self.limit
