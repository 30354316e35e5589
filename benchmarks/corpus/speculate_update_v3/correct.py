"""Correct `speculate_update_v3` kernels, all model-written."""

from functools import partial

import numpy as np

from ..capture import Captured
from .shared import Configurable, update, with_fault

masked_stores = update


def groups_of_64_in_reverse(not_need_stop, stop_nums, **tensors):
    """Each group updates its own slots, and a pass of its own counts down the slots that have not finished."""
    used = len(tensors["seq_lens_this_time"])
    for start in reversed(range(0, used, 64)):
        group = {name: tensor[start : start + 64] for name, tensor in tensors.items()}
        update(not_need_stop=np.empty(1, bool), stop_nums=stop_nums, **group)
    unfinished = tensors["is_block_step"].ravel()[:used] | ~tensors["stop_flags"].ravel()[:used]
    not_need_stop[...] = stop_nums > len(tensors["stop_flags"]) - unfinished.sum()


class captured_and_refreshed(Captured):
    kernel = update
    written = ("seq_lens_encoder", "seq_lens_decoder", "not_need_stop", "draft_tokens", "actual_draft_token_nums")


boolean_indexing = partial(with_fault, fault=None)
gathered_live_slots = Configurable
