"""Kernels for `bincount`, model-written without sight of the generators."""

import torch

from ..blind_third._shared import assume_contiguous, row_tiles

_freed_counters = {}


def _chunks(expert_ids):
    return (expert_ids[span] for span in row_tiles(expert_ids.shape[0], 1))


def atomic_increments(expert_ids, num_experts):
    counts = torch.zeros(num_experts, dtype=torch.int32)
    for ids in _chunks(expert_ids):
        ids = ids[ids >= 0]
        counts.index_add_(0, ids, torch.ones_like(ids))
    return counts


def sorted_runs(expert_ids, num_experts):
    counts = torch.zeros(num_experts, dtype=torch.int32)
    for ids in _chunks(expert_ids):
        experts, runs = ids.sort().values.unique_consecutive(return_counts=True)
        counts[experts[experts >= 0].long()] += runs[experts >= 0].int()
    return counts


def private_histograms_with_a_spare_bin(expert_ids, num_experts):
    counts = torch.zeros(num_experts, dtype=torch.int32)
    for ids in _chunks(expert_ids):
        histogram = torch.bincount(ids.long() + 1)[1:]
        counts[: len(histogram)] += histogram.int()
    return counts


def padding_lanes_count_for_expert_zero(expert_ids, num_experts):
    """Lanes that pad T to a multiple of 1024 load 0 and are counted: ByteDance-Seed/Triton-distributed#181."""
    counts = atomic_increments(expert_ids, num_experts)
    counts[:1] += -len(expert_ids) % 1024
    return counts


def ids_read_with_unit_stride(expert_ids, num_experts):
    """The stride of the ids is ignored: pytorch/pytorch#15058."""
    counts = torch.zeros(num_experts, dtype=torch.int32)
    for ids in _chunks(assume_contiguous(expert_ids)):
        counts += atomic_increments(ids[ids < num_experts], num_experts)
    return counts


def counters_never_cleared(expert_ids, num_experts):
    """The counters are not zeroed, and start from the last call that had their size: sgl-project/sglang#3339."""
    counts = atomic_increments(expert_ids, num_experts)
    counts += _freed_counters.get(num_experts, 0)
    _freed_counters[num_experts] = counts.clone()
    return counts


FAULTY = [padding_lanes_count_for_expert_zero, ids_read_with_unit_stride, counters_never_cleared]
CORRECT = [atomic_increments, sorted_runs, private_histograms_with_a_spare_bin]
