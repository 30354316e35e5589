"""Faulty `speculate_update_v3` kernels, model-written without sight of the generators."""

import numpy as np

from ._hardware import overhang

__all__ = [
    "AcceptCountStagedInInt8",
    "BlockedMaskRepeatsAfter256Slots",
    "CapAlsoAppliedWhenShrinking",
    "DecoderLengthAddedInFloat32",
    "EncoderClearOverrunsFullBatch",
    "LastWarpMissesEveryFifthReduction",
    "StopCountWrapsAt256",
    "StopLimitKeptFromFirstCall",
    "StopLimitNarrowedToInt32",
    "StoppedSlotAcceptingNothingSkipsAdaptation",
]


class Kernel:
    """The correct kernel. A subclass plants one fault by changing one setting."""

    accept_dtype = length_dtype = count_dtype = limit_dtype = np.int64
    mask_bits = 512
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
        b = np.flatnonzero(~is_block_step.ravel()[np.arange(used) % self.mask_bits])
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


control = Kernel


class AcceptCountStagedInInt8(Kernel):
    accept_dtype = np.int8


class BlockedMaskRepeatsAfter256Slots(Kernel):
    mask_bits = 256


class CapAlsoAppliedWhenShrinking(Kernel):
    cap_shrinking = True


class DecoderLengthAddedInFloat32(Kernel):
    length_dtype = np.float32


class EncoderClearOverrunsFullBatch(Kernel):
    clear_lanes = 4


class LastWarpMissesEveryFifthReduction(Kernel):
    racy = True


class StopCountWrapsAt256(Kernel):
    count_dtype = np.uint8


class StopLimitKeptFromFirstCall(Kernel):
    keep_limit = True


class StopLimitNarrowedToInt32(Kernel):
    limit_dtype = np.int32


class StoppedSlotAcceptingNothingSkipsAdaptation(Kernel):
    skip_empty = True
