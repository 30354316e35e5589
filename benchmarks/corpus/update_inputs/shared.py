"""What the correct and the faulty `update_inputs` kernels are built from."""

import numpy as np

from ..numpy_helpers import flat, overrun


def with_fault(
    stop_flags,
    not_need_stop,
    seq_lens_this_time,
    seq_lens_encoder,
    seq_lens_decoder,
    input_ids,
    stop_nums,
    next_tokens,
    is_block_step,
    fault=None,
):
    now = seq_lens_this_time.reshape(-1)
    used = now.size
    stopped, enc, dec, tokens, blocked = (
        x[:used] for x in flat(stop_flags, seq_lens_encoder, seq_lens_decoder, next_tokens, is_block_step)
    )
    now[:] = ~stopped
    if fault == "bulk_store_overruns_to_16_bytes" and used > 128:
        overrun(now, -used % 4)[used:] = 0
    dec[:] = np.where(stopped, 0, np.where(dec == 0, enc, dec + 1))
    enc[:] = 0
    input_ids[:used, 0] = tokens

    if fault == "block_flags_loaded_for_512_slots":
        blocked = blocked & (np.arange(used) < 512)
    not_need_stop[...] = (stopped & ~blocked).sum() + stop_flags.size - used < stop_nums.item()
