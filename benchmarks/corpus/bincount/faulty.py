"""Faulty `bincount` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import assume_contiguous
from .correct import atomic_increments
from .shared import chunks

_freed_counters = {}


def padding_lanes_count_for_expert_zero(expert_ids, num_experts):
    """Lanes that pad T to a multiple of 1024 load 0 and are counted: ByteDance-Seed/Triton-distributed#181."""
    counts = atomic_increments(expert_ids, num_experts)
    counts[:1] += -len(expert_ids) % 1024
    return counts


def ids_read_with_unit_stride(expert_ids, num_experts):
    """The stride of the ids is ignored: pytorch/pytorch#15058."""
    counts = torch.zeros(num_experts, dtype=torch.int32)
    for ids in chunks(assume_contiguous(expert_ids)):
        counts += atomic_increments(ids[ids < num_experts], num_experts)
    return counts


def counters_never_cleared(expert_ids, num_experts):
    """The counters are not zeroed, and start from the last call that had their size: sgl-project/sglang#3339."""
    counts = atomic_increments(expert_ids, num_experts)
    counts += _freed_counters.get(num_experts, 0)
    _freed_counters[num_experts] = counts.clone()
    return counts
