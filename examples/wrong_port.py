"""A port of speculate_update_v3 with a real bug: like FastDeploy's CUDA kernel, it seeds the draft of stopped slots."""


def speculate_update_v3(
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
    finished = len(stop_flags) - len(seq_lens_this_time)
    for slot in range(len(seq_lens_this_time)):
        if is_block_step[slot]:
            continue
        prompt, accepted = seq_lens_encoder[slot].item(), accept_num[slot].item()
        drafted = actual_draft_token_nums[slot].item()
        if prompt == 0 and seq_lens_this_time[slot] > 1:
            longer = min(drafted + 2, draft_tokens.shape[1] - 1)
            actual_draft_token_nums[slot] = longer if accepted == drafted + 1 else max(drafted - 1, 1)
        finished += stop_flags[slot].item()
        seq_lens_decoder[slot] = 0 if stop_flags[slot] else seq_lens_decoder[slot] + (prompt or accepted)
        seq_lens_encoder[slot] = 0
        draft_tokens[slot, 0] = accept_tokens[slot, accepted - 1]  # the bug: this needs `if not stop_flags[slot]`
    not_need_stop[0] = finished < stop_nums[0]
