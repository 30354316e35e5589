"""What the correct and the faulty `speculate_set_stop_value_multi_seqs` kernels are built from."""

import numpy as np

from ..numpy_helpers import flat


def with_fault(
    accept_tokens, accept_num, pre_ids, step_idx, stop_flags, seq_lens, stop_seqs, stop_seqs_len, end_ids, fault=None
):
    accepted, step, stopped, lengths, ends = flat(accept_num, step_idx, stop_flags, stop_seqs_len, end_ids)
    # One candidate for each cut point of each running slot, in order.
    slots, cuts = np.nonzero(~stopped[:, None] & (np.arange(accept_tokens.shape[1]) < accepted[:, None]))
    history = (step - accepted)[slots]
    available = history + cuts + (fault == "history_column_zero_joins_the_text")

    best = np.full(len(stopped), -1)
    for s in np.flatnonzero(lengths > 0):
        fits = np.flatnonzero(available >= lengths[s])
        rows = slots[fits, None]
        offsets = cuts[fits, None] + np.arange(-lengths[s], 0)
        text = np.where(
            offsets >= 0,
            accept_tokens[rows, np.maximum(offsets, 0)],
            pre_ids[rows, history[fits, None] + 1 + np.minimum(offsets, -1)],
        )
        hits = fits[(text == stop_seqs[s, : lengths[s]]).all(1)]
        for b, cut in zip(slots[hits], cuts[hits], strict=True):
            if best[b] < 0 or (fault == "earliest_cut_beats_table_order" and cut < best[b]):
                best[b] = cut

    rows = np.flatnonzero(best >= 0)
    accept_tokens[rows, best[rows]] = ends[0]
    accepted[rows] = best[rows] + 1
    stopped[rows] = True
