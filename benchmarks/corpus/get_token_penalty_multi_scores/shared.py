"""What the correct and the faulty `get_token_penalty_multi_scores` kernels are built from."""

import numpy as np

from ..numpy_helpers import flat


def with_fault(
    pre_ids,
    logits,
    penalty_scores,
    frequency_scores,
    presence_scores,
    temperatures,
    bad_tokens,
    cur_len,
    min_len,
    eos_token_id,
    fault=None,
):
    bad, length, least, eos = flat(bad_tokens, cur_len, min_len, eos_token_id)
    p, f, q, t = (
        x.reshape(-1, 1).astype(np.float32) for x in (penalty_scores, frequency_scores, presence_scores, temperatures)
    )
    vocabulary = logits.shape[1]
    if fault == "history_narrowed_before_range_check":
        pre_ids = pre_ids.astype(np.int32)
    rows, columns = np.nonzero((pre_ids >= 0) & (pre_ids < vocabulary) & (length[:, None] >= 0))
    counts = np.bincount(rows * vocabulary + pre_ids[rows, columns], minlength=logits.size)
    if fault == "counts_accumulated_in_float16":
        counts = np.minimum(counts, 2048)  # Adding one no longer changes the sum.
    c = counts.reshape(logits.shape).astype(np.float32)

    masked = np.zeros(logits.shape, bool)
    masked[:, eos] = ((length >= 0) & (length < least))[:, None]
    banned = np.isin(np.arange(vocabulary), bad)
    if fault == "minimum_length_overrides_the_ban":
        banned = banned & ~masked
    x = np.where(masked, np.float32(-10000), logits.astype(np.float32))
    with np.errstate(all="ignore"):
        x = np.where(c == 0, x, np.where(x < 0, x * p, x / p) - c * f - q) / t
        logits[...] = np.where(banned, np.float32(-1e10), x)
