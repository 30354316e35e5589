"""Faulty and correct rotary_embedding kernels, model-written without sight of the generators."""

import torch

from ._shared import Pointer, load, tiles


def _pairs(R, is_neox):
    return (slice(0, R // 2), slice(R // 2, R)) if is_neox else (slice(0, R, 2), slice(1, R, 2))


def _turn(a, b, c, s):
    return a * c - b * s, b * c + a * s


def _rotate(positions, heads, cache, pairs, turn=_turn):
    T, H, D = heads.shape
    for rows, group in tiles(T, H, cost=D):
        c, s = cache[positions[rows]].float()[:, None].chunk(2, 2)
        a, b = turn(heads[rows, group, pairs[0]].float(), heads[rows, group, pairs[1]].float(), c, s)
        heads[rows, group, pairs[0]] = a
        heads[rows, group, pairs[1]] = b


def _run(positions, query, key, cache, is_neox, turn=_turn):
    for heads in (query, key):
        _rotate(positions, heads, cache, _pairs(cache.shape[1], is_neox), turn)


def partner_at_half_head(positions, query, key, cos_sin_cache, is_neox):
    """A NeoX pair is (i, i + D / 2), which is wrong for partial rotation: pie-project/pie#603."""
    R, D = cos_sin_cache.shape[1], query.shape[2]
    pairs = (slice(0, R // 2), slice(D // 2, D // 2 + R // 2)) if is_neox else _pairs(R, False)
    for heads in (query, key):
        _rotate(positions, heads, cos_sin_cache, pairs)


def key_heads_from_query(positions, query, key, cos_sin_cache, is_neox):
    """The key's head count is taken from the query, so it overruns under GQA: hpcaitech/ColossalAI#6444."""
    pairs = _pairs(cos_sin_cache.shape[1], is_neox)
    _rotate(positions, query, cos_sin_cache, pairs)
    HQ, HK = query.shape[1], key.shape[1]
    _rotate(positions, key[:, :HQ], cos_sin_cache, pairs)
    if HQ > HK:
        # The surplus heads land on later tokens, or past the tensor.
        offset = key.storage_offset() + HK * key.stride(1)
        surplus = Pointer(key, shape=(key.shape[0], HQ - HK, key.shape[2]), offset=offset)
        for rows, group in tiles(*surplus.shape[:2], cost=key.shape[2]):
            c, s = cos_sin_cache[positions[rows]].float()[:, None].chunk(2, 2)
            tile = surplus[rows, group].to(torch.float32, copy=True)
            tile[..., pairs[0]], tile[..., pairs[1]] = _turn(tile[..., pairs[0]], tile[..., pairs[1]], c, s)
            surplus[rows, group] = tile


def whole_head_rotated(positions, query, key, cos_sin_cache, is_neox):
    """R defaults to D, so whole heads are rotated with reads past the cache's row: vllm-project/vllm#43676."""
    T, _, D = query.shape
    columns = torch.arange(D) * cos_sin_cache.stride(1) + cos_sin_cache.storage_offset()
    for (rows,) in tiles(T, cost=D):
        angles = load(cos_sin_cache, positions[rows, None] * cos_sin_cache.stride(0) + columns)
        _run(torch.arange(len(angles)), query[rows], key[rows], angles, is_neox)


def interleaved_first_head_only(positions, query, key, cos_sin_cache, is_neox):
    """The interleaved kernel is launched on a flat grid and rotates only head 0: paiml/aprender#2079."""
    if not is_neox:
        query, key = query[:, :1], key[:, :1]
    _run(positions, query, key, cos_sin_cache, is_neox)


def float_pairs(positions, query, key, cos_sin_cache, is_neox):
    """Round each product to float32, and then add."""
    _run(positions, query, key, cos_sin_cache, is_neox)


def fused_multiply_add(positions, query, key, cos_sin_cache, is_neox):
    """Round only one product of each sum, as an FMA does."""

    def turn(a, b, c, s):
        return (a.double() * c - b * s).float(), (b.double() * c + a * s).float()

    _run(positions, query, key, cos_sin_cache, is_neox, turn)


FAULTY = [partner_at_half_head, key_heads_from_query, whole_head_rotated, interleaved_first_head_only]
CORRECT = [float_pairs, fused_multiply_add]
