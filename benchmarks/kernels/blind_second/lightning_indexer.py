"""Faulty `lightning_indexer` kernels, model-written without sight of the generators."""

import numpy as np

from ._hardware import round_up

__all__ = [
    "CausalLimitNeverLeavesLastBlock",
    "ChunksForwardOnly1024Candidates",
    "DotSaturatesBeforeDivision",
    "HeadsPast64Ignored",
    "Int8MinimumClampedToMinus127",
    "KeyScalesKeptFromFirstCall",
    "PaddingStopsAt1024Entries",
    "PositionsWrapAt65536",
    "ScoresRankedInFloat16",
    "SubnormalWeightsFlushed",
]

CHUNK = 8192


def f16(x):
    return x.astype(np.float16).astype(np.float64)


class Kernel:
    """The correct kernel. A subclass plants one fault by changing one setting."""

    max_heads = max_candidates = None
    max_dot = max_padding = np.inf
    min_key = -128
    min_weight = 0
    position_dtype = np.int32
    score_dtype = np.float64
    mask_last_block_only = keep_scales = False
    scales = None

    def __call__(self, query, q_scale, key, k_scale, weights, act_seq, block_table, topk_res, selected_count):
        size, tokens = key.shape[1], len(query) // len(act_seq)
        if self.scales is None or not self.keep_scales:
            self.scales = k_scale.copy()
        gates = f16(q_scale.astype(np.float64) * weights)[:, : self.max_heads]
        gates[np.abs(gates) < self.min_weight] = 0
        for b, length in enumerate(act_seq.tolist()):
            page, slot = np.divmod(np.arange(length), size)
            where = block_table[b, page], slot, 0
            keys = np.maximum(key[where], self.min_key).astype(np.float64)
            for s in range(tokens):
                row, visible = b * tokens + s, length - (tokens - 1 - s)
                if self.mask_last_block_only:
                    visible = max(visible, round_up(length, size) - size)
                dots = query[row, : self.max_heads].astype(np.float64) @ keys[:visible].T
                scores = gates[row] @ f16(np.clip(dots, 0, self.max_dot) / 2048)
                best = self.rank(scores * self.scales[where][:visible])[:selected_count]
                end = min(selected_count, len(best) + self.max_padding)
                topk_res[row, 0, : len(best)] = best.astype(self.position_dtype)
                topk_res[row, 0, len(best) : end] = -1

    def rank(self, scores):
        costs = -scores.astype(self.score_dtype)
        chunks = [
            start + np.argsort(costs[start : start + CHUNK], kind="stable")[: self.max_candidates]
            for start in range(0, len(costs), CHUNK)
        ]
        if len(chunks) == 1:
            return np.argsort(costs, kind="stable")
        candidates = np.concatenate(chunks)
        return candidates[np.argsort(costs[candidates], kind="stable")]


control = Kernel


class CausalLimitNeverLeavesLastBlock(Kernel):
    mask_last_block_only = True


class ChunksForwardOnly1024Candidates(Kernel):
    max_candidates = 1024


class DotSaturatesBeforeDivision(Kernel):
    max_dot = 65504


class HeadsPast64Ignored(Kernel):
    max_heads = 64


class Int8MinimumClampedToMinus127(Kernel):
    min_key = -127


class KeyScalesKeptFromFirstCall(Kernel):
    keep_scales = True


class PaddingStopsAt1024Entries(Kernel):
    max_padding = 1024


class PositionsWrapAt65536(Kernel):
    position_dtype = np.uint16


class ScoresRankedInFloat16(Kernel):
    score_dtype = np.float16


class SubnormalWeightsFlushed(Kernel):
    min_weight = 2**-14
