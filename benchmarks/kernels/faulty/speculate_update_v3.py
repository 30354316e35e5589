"""Faulty `speculate_update_v3` kernels, all model-written. Each has one fault."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..speculate import update

__all__ = [
    "blocked_slots_count_as_stopped",
    "clears_accept_num",
    "draft_grows_on_any_larger_count",
    "first_64_slots",
    "flag_is_never_lowered",
    "stale_pointers",
    "stop_count_through_uint8",
    "stop_threshold_inclusive",
    "tokens_through_int32",
    "vector_store_past_the_end",
]

draft_grows_on_any_larger_count = partial(update, all_accepted=np.greater_equal)


def first_64_slots(is_block_step, **rest):
    """One thread for each slot, and no loop for the slots beyond the threads."""
    skipped = is_block_step.copy()
    skipped[64:] = True
    update(is_block_step=skipped, **rest)


def stop_threshold_inclusive(stop_nums, **rest):
    update(stop_nums=stop_nums + 1, **rest)


def tokens_through_int32(accept_tokens, **rest):
    update(accept_tokens=accept_tokens.astype(np.int32), **rest)


def _finished(tensors, counted):
    return counted[: len(tensors["seq_lens_this_time"])].sum() + len(counted) - len(tensors["seq_lens_this_time"])


def blocked_slots_count_as_stopped(**tensors):
    """A blocked slot counts if its stop flag is set."""
    update(**tensors)
    tensors["not_need_stop"][...] = _finished(tensors, tensors["stop_flags"].ravel()) < tensors["stop_nums"]


def stop_count_through_uint8(**tensors):
    update(**tensors)
    finished = _finished(tensors, tensors["stop_flags"].ravel() & ~tensors["is_block_step"].ravel())
    tensors["not_need_stop"][...] = finished % 256 < tensors["stop_nums"]


def flag_is_never_lowered(not_need_stop, **rest):
    flag = np.empty_like(not_need_stop)
    update(not_need_stop=flag, **rest)
    not_need_stop |= flag


def clears_accept_num(**tensors):
    """Resets a read-only input in the stopped slots."""
    update(**tensors)
    tensors["accept_num"][tensors["stop_flags"].ravel()] = 0


def vector_store_past_the_end(**tensors):
    """Clears the encoder lengths four at a time, and the last store of a full table is not masked."""
    update(**tensors)
    enc = tensors["seq_lens_encoder"].reshape(-1)
    if len(tensors["seq_lens_this_time"]) == len(enc):
        as_strided(enc, (len(enc) + -len(enc) % 4,), (enc.itemsize,))[len(enc) :] = 0


class stale_pointers:
    """Keeps the address of `accept_tokens` from the first call."""

    first = None

    def __call__(self, accept_tokens, **rest):
        self.first = accept_tokens if self.first is None else self.first
        update(accept_tokens=self.first, **rest)
