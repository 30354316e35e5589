"""What the correct and the faulty `get_padding_offset` kernels are built from."""

import numpy as np

TILE = 256


def with_fault(input_ids, seq_len, draft_tokens=None, seq_lens_encoder=None, cpu_token_num=None, fault=None):
    lengths = seq_len.reshape(-1)
    slots, columns = np.nonzero(np.arange(input_ids.shape[1]) < lengths[:, None])
    sums = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    if fault == "scan_carries_only_the_previous_tile":
        sums[1:] -= sums[np.maximum(np.arange(lengths.size) // TILE - 1, 0) * TILE]
    second = sums if fault == "cu_seqlens_share_one_buffer" else sums.copy()
    return input_ids[slots, columns], slots.astype(np.int32), sums, second
