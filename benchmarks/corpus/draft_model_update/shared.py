"""What the correct and the faulty `draft_model_update` kernels are built from."""

import os

from ..numpy_helpers import flat


def with_fault(
    inter_next_tokens,
    draft_tokens,
    pre_ids,
    seq_lens_this_time,
    seq_lens_encoder,
    seq_lens_decoder,
    step_idx,
    output_cum_offsets,
    stop_flags,
    not_need_stop,
    max_dec_len,
    end_ids,
    base_model_draft_tokens,
    max_seq_len,
    substep,
    fault=None,
):
    tokens, now, enc, dec, step = flat(
        inter_next_tokens, seq_lens_this_time, seq_lens_encoder, seq_lens_decoder, step_idx
    )
    offsets, stopped, limit, ends = flat(output_cum_offsets, stop_flags, max_dec_len, end_ids)
    handed = base_model_draft_tokens[:, substep + 1]
    one_step = os.environ.get("PREFILL_NODE_ONE_STEP_STOP", "").startswith("1")
    for b in range(now.size):
        if stopped[b]:
            draft_tokens[b, 0] = handed[b] = -1
            now[b] = enc[b] = 0
            continue
        decoding = enc[b] == 0 and dec[b] > 0
        count, column = (int(now[b]), step[b] + 1) if decoding else (1, 1)
        start = b * max_seq_len - int(offsets[b])
        new = tokens[start : start + count]
        pre_ids[b, column : column + count] = new
        step[b] += count
        dec[b] += count if decoding else enc[b]
        enc[b] = 0
        draft_tokens[b, 0] = handed[b] = new[-1]

        ended, exhausted = new[-1] in ends or one_step, step[b] >= limit[b]
        if exhausted and (not ended or fault == "length_limit_checked_before_end_token"):
            draft_tokens[b, min(now[b], draft_tokens.shape[1]) - 1] = handed[b] = ends[0]
        stopped[b] = ended or exhausted
        now[b] = not stopped[b]
    # With 64 cores, each core's last slot is among the final 64.
    votes = now[-64:] if fault == "each_core_reports_only_its_last_slot" else now
    not_need_stop[...] = votes.any()
