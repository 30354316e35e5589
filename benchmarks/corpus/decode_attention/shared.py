"""What the correct and the faulty `decode_attention` kernels are built from."""

import math

import torch

from ..torch_helpers import row_tiles, tiles


def _largest(values):
    return values.abs().amax().item()


def by_heads(q, k, v, lengths, body, read_block=1):
    """Run `body(queries, keys, values, dead)` on [sequence, KV head, ...] tiles, in float64 where float32 overflows.

    Keys past a length are zeroed. So are values, from the next multiple of `read_block` on.
    """
    out = torch.empty(q.shape, dtype=q.dtype)
    if out.numel() == 0:
        return out
    batch, capacity, kv_heads, dim = k.shape
    source, target = q.unflatten(1, (kv_heads, -1)), out.unflatten(1, (kv_heads, -1))
    for sequences, heads in tiles(batch, kv_heads, cost=capacity * dim):
        ends = lengths[sequences].long()[:, None, None, None]
        read = (ends + -ends % read_block).clamp(max=capacity)
        positions = torch.arange(int(read.max()))[:, None]
        window = (sequences, slice(len(positions)), heads)
        keys = k[window].transpose(1, 2).float().masked_fill(positions >= ends, 0)
        values = v[window].transpose(1, 2).float().masked_fill(positions >= read, 0)
        dead = (positions >= ends).mT
        key_size, value_size = _largest(keys), _largest(values)
        for members in row_tiles(source.shape[2], keys.shape[0] * keys.shape[1] * max(len(positions), dim)):
            queries = source[sequences, heads, members].float()
            usual = _largest(queries) < 1e12 and key_size < 1e12 and value_size < 1e12
            dtype = torch.float32 if usual else torch.float64
            target[sequences, heads, members] = body(queries.to(dtype), keys.to(dtype), values.to(dtype), dead)
    return out


def plain(queries, keys, values, dead):
    scores = queries @ keys.mT / math.sqrt(keys.shape[3])
    return scores.masked_fill(dead, -math.inf).softmax(3) @ values
