"""Correct `bincount` kernels, all model-written."""

import torch

from .shared import chunks


def atomic_increments(expert_ids, num_experts):
    counts = torch.zeros(num_experts, dtype=torch.int32)
    for ids in chunks(expert_ids):
        ids = ids[ids >= 0]
        counts.index_add_(0, ids, torch.ones_like(ids))
    return counts


def sorted_runs(expert_ids, num_experts):
    counts = torch.zeros(num_experts, dtype=torch.int32)
    for ids in chunks(expert_ids):
        experts, runs = ids.sort().values.unique_consecutive(return_counts=True)
        counts[experts[experts >= 0].long()] += runs[experts >= 0].int()
    return counts


def private_histograms_with_a_spare_bin(expert_ids, num_experts):
    counts = torch.zeros(num_experts, dtype=torch.int32)
    for ids in chunks(expert_ids):
        histogram = torch.bincount(ids.long() + 1)[1:]
        counts[: len(histogram)] += histogram.int()
    return counts
