"""Faulty `rotary_embedding` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import Pointer, load, tiles
from .shared import pair_slices, rotate, run, turn_pair


def partner_at_half_head(positions, query, key, cos_sin_cache, is_neox):
    """A NeoX pair is (i, i + D / 2), which is wrong for partial rotation: pie-project/pie#603."""
    R, D = cos_sin_cache.shape[1], query.shape[2]
    pairs = (slice(0, R // 2), slice(D // 2, D // 2 + R // 2)) if is_neox else pair_slices(R, False)
    for heads in (query, key):
        rotate(positions, heads, cos_sin_cache, pairs)


def key_heads_from_query(positions, query, key, cos_sin_cache, is_neox):
    """The key's head count is taken from the query, so it overruns under GQA: hpcaitech/ColossalAI#6444."""
    pairs = pair_slices(cos_sin_cache.shape[1], is_neox)
    rotate(positions, query, cos_sin_cache, pairs)
    HQ, HK = query.shape[1], key.shape[1]
    rotate(positions, key[:, :HQ], cos_sin_cache, pairs)
    if HQ > HK:
        # The surplus heads land on later tokens, or past the tensor.
        offset = key.storage_offset() + HK * key.stride(1)
        surplus = Pointer(key, shape=(key.shape[0], HQ - HK, key.shape[2]), offset=offset)
        for rows, group in tiles(*surplus.shape[:2], cost=key.shape[2]):
            c, s = cos_sin_cache[positions[rows]].float()[:, None].chunk(2, 2)
            tile = surplus[rows, group].to(torch.float32, copy=True)
            tile[..., pairs[0]], tile[..., pairs[1]] = turn_pair(tile[..., pairs[0]], tile[..., pairs[1]], c, s)
            surplus[rows, group] = tile


def whole_head_rotated(positions, query, key, cos_sin_cache, is_neox):
    """R defaults to D, so whole heads are rotated with reads past the cache's row: vllm-project/vllm#43676."""
    T, _, D = query.shape
    columns = torch.arange(D) * cos_sin_cache.stride(1) + cos_sin_cache.storage_offset()
    for (rows,) in tiles(T, cost=D):
        angles = load(cos_sin_cache, positions[rows, None] * cos_sin_cache.stride(0) + columns)
        run(torch.arange(len(angles)), query[rows], key[rows], angles, is_neox)


def interleaved_first_head_only(positions, query, key, cos_sin_cache, is_neox):
    """The interleaved kernel is launched on a flat grid and rotates only head 0: paiml/aprender#2079."""
    if not is_neox:
        query, key = query[:, :1], key[:, :1]
    run(positions, query, key, cos_sin_cache, is_neox)
