"""Faulty `speculate_update_v3` kernels, all model-written. Each has one fault."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..numpy_helpers import with_state
from .shared import Configurable, update, with_fault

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


lengths_pass_through_float32 = partial(with_fault, fault="lengths_pass_through_float32")
shrunk_draft_length_is_capped_too = partial(with_fault, fault="shrunk_draft_length_is_capped_too")
stages_only_64_accepted_tokens = partial(with_fault, fault="stages_only_64_accepted_tokens")
stop_count_drops_partial_last_warp = partial(with_fault, fault="stop_count_drops_partial_last_warp")
stop_count_wraps_at_8_bits = partial(with_fault, fault="stop_count_wraps_at_8_bits")
clusters_race_on_stop_count = partial(with_fault, fault="clusters_race_on_stop_count")
stop_nums_kept_from_first_call = with_state(with_fault, "stop_nums_kept_from_first_call")


class AcceptCountStagedInInt8(Configurable):
    accept_dtype = np.int8


class BlockedMaskRepeatsAfter256Slots(Configurable):
    mask_bits = 256


class CapAlsoAppliedWhenShrinking(Configurable):
    cap_shrinking = True


class DecoderLengthAddedInFloat32(Configurable):
    length_dtype = np.float32


class EncoderClearOverrunsFullBatch(Configurable):
    clear_lanes = 4


class LastWarpMissesEveryFifthReduction(Configurable):
    racy = True


class StopCountWrapsAt256(Configurable):
    count_dtype = np.uint8


class StopLimitKeptFromFirstCall(Configurable):
    keep_limit = True


class StopLimitNarrowedToInt32(Configurable):
    limit_dtype = np.int32


class StoppedSlotAcceptingNothingSkipsAdaptation(Configurable):
    skip_empty = True
