"""The arithmetic and the two interfaces that the model-written attention kernels are built from.

A *method* takes `q [..., rows, D]`, `k [..., length, D]`, `v [..., length, DV]`, a scale, a mask of the visible
positions and a tile length. It returns `o`, `m` and `l`, the last two with a trailing axis of 1.
"""

from functools import partial

import numpy as np

LOWEST = np.finfo(np.float32).min
LOG2_E = np.float32(np.log2(np.e))


def rounded(array, dtype):
    return array.astype(dtype).astype(array.dtype)


def in_order(a, b):
    """A matrix product whose sums run strictly from the first term to the last."""
    if a.shape[-1] > b.shape[-1]:
        return np.stack([np.cumsum(a * b[..., None, :, n], axis=-1)[..., -1] for n in range(b.shape[-1])], axis=-1)
    return sum(a[..., n, None] * b[..., None, n, :] for n in range(a.shape[-1]))


def scores(q, k, scale, visible, *, matmul=np.matmul, wide=np.float32, masked=-np.inf):
    return np.where(visible, matmul(q.astype(wide), k.astype(wide).swapaxes(-1, -2)) * wide(scale), wide(masked))


def tiles(k, v, visible, tile):
    spans = [slice(start, start + tile) for start in range(0, k.shape[-2], tile)]
    return [(k[..., span, :], v[..., span, :], visible[..., span]) for span in spans]


def two_pass(q, k, v, scale, visible, tile=None, *, matmul=np.matmul, wide=np.float32, masked=-np.inf):
    """The whole row at once. A row with nothing visible gives zeros."""
    s = scores(q, k, scale, visible, matmul=matmul, wide=wide, masked=masked)
    m = s.max(axis=-1, keepdims=True, initial=LOWEST)
    p = np.exp(s - m)
    l = matmul(p, np.ones((p.shape[-1], 1), wide))
    return matmul(p, v.astype(wide)) / np.maximum(l, 1), m, l


def normalised_first(q, k, v, scale, visible, tile=None):
    """Softmax as a step of its own, which hands on probabilities in the input dtype."""
    s = scores(q, k, scale, visible)
    m = s.max(axis=-1, keepdims=True)
    p = np.exp(s - m)
    l = p.sum(axis=-1, keepdims=True)
    return rounded(p / l, v.dtype) @ v.astype(np.float32), m, l


def online(q, k, v, scale, visible, tile, *, step=1, exp=np.exp, round_p=False, round_sum=False, start=LOWEST):
    """A running softmax. `step` is -1 to take the last tile first."""
    total, m, l = np.float32(0), np.float32(start), np.float32(0)
    for keys, values, seen in tiles(k, v, visible, tile)[::step]:
        s = scores(q, keys, scale, seen)
        previous, m = m, np.maximum(m, s.max(axis=-1, keepdims=True))
        p, decay = exp(s - m), exp(previous - m)
        l = l * decay + p.sum(axis=-1, keepdims=True)
        total = total * decay + (rounded(p, v.dtype) if round_p else p) @ values.astype(np.float32)
        total = rounded(total, v.dtype) if round_sum else total
    return total / l, m, l


def base_two(q, k, v, scale, visible, tile):
    """A running softmax on exp2, with log2(e) folded into the scale."""
    o, m, l = online(q, k, v, scale * LOG2_E, visible, tile, exp=np.exp2)
    return o, m / LOG2_E, l


def prescaled(q, k, v, scale, visible, tile):
    """The scale goes into the query, which is rounded back to its dtype."""
    return online((q.astype(np.float32) * np.float32(scale)).astype(q.dtype), k, v, 1, visible, tile)


def split(q, k, v, scale, visible, tile, *, log_sum_exp=False, round_parts=False):
    """Split-K: each tile gives a finished result, and a second pass merges them."""
    parts = [two_pass(q, keys, values, scale, seen) for keys, values, seen in tiles(k, v, visible, tile)]
    outputs, maxima, sums = map(np.stack, zip(*parts, strict=True))
    m = maxima.max(axis=0)
    if log_sum_exp:
        with np.errstate(divide="ignore"):
            logs = maxima + np.log(sums)
        peak = logs.max(axis=0)
        shares, unit = np.exp(logs - peak), np.exp(peak - m)
    else:
        shares, unit = sums * np.exp(maxima - m), 1
    total = shares.sum(axis=0)
    outputs = rounded(outputs, v.dtype) if round_parts else outputs
    return (outputs * (shares / total)).sum(axis=0), m, total * unit


sequential = partial(two_pass, matmul=in_order)
double = partial(two_pass, wide=np.float64)


def flash(q, k, v, sram_size, scale=1.0, *, method=online, tile=None):
    """`flash_attention`. The tile length follows from `sram_size` unless it is given."""
    o, m, l = method(q, k, v, scale, np.ones(len(k), bool), tile or sram_size // (4 * q.shape[1]))
    return o.astype(q.dtype), m[:, 0].astype(np.float32), l[:, 0].astype(np.float32)


def gather(cache, block_table, lengths, width):
    """`[T, KH, width, D]`, with zeros past each sequence's length."""
    positions = np.arange(width)
    wanted = positions < lengths[:, None]
    columns, slots = np.divmod(positions * wanted, cache.shape[1])
    rows = cache[np.take_along_axis(block_table, columns, axis=1), slots]
    rows[~wanted] = 0
    return rows.swapaxes(1, 2)


def paged(
    query,
    key_cache,
    value_cache,
    block_table,
    context_lens,
    out,
    num_kv_heads,
    num_heads,
    scale_value,
    *,
    method=online,
    tile=128,
    loaded=None,
):
    """`paged_attention`. `loaded` is how many positions of each sequence are fetched, if not just its own."""
    loaded = context_lens if loaded is None else loaded
    width = max(loaded.max(), 1)
    k, v = (gather(cache, block_table, loaded, width) for cache in (key_cache, value_cache))
    q = query.reshape(len(query), num_kv_heads, num_heads // num_kv_heads, -1)
    visible = np.arange(width) < context_lens[:, None, None, None]
    out[...] = method(q, k, v, scale_value, visible, tile)[0].reshape(out.shape)
