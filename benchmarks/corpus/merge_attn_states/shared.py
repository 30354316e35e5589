"""What the correct and the faulty `merge_attn_states` kernels are built from."""

import torch

from ..torch_helpers import tiles


def softmax(p, s):
    top = torch.maximum(p, s)
    p, s = torch.exp(p - top), torch.exp(s - top)
    return p / (p + s), s / (p + s), top + torch.log(p + s)


def run(prefix, prefix_lse, suffix, suffix_lse, weigh=softmax, finish=None):
    T, H, D = prefix.shape
    output, lse = torch.empty((T, H, D), dtype=prefix.dtype), torch.empty((H, T), dtype=torch.float32)
    for rows, heads in tiles(T, H, cost=D):
        wp, ws, lse[heads, rows] = weigh(prefix_lse[heads, rows], suffix_lse[heads, rows])
        for (cols,) in tiles(D):
            tile = (rows, heads, cols)
            merged = wp.T[..., None] * prefix[tile].float() + ws.T[..., None] * suffix[tile].float()
            output[tile] = merged if finish is None else finish(merged, tile)
    return output, lse
