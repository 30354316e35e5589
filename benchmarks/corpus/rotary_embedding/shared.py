"""What the correct and the faulty `rotary_embedding` kernels are built from."""

from ..torch_helpers import tiles


def pair_slices(R, is_neox):
    return (slice(0, R // 2), slice(R // 2, R)) if is_neox else (slice(0, R, 2), slice(1, R, 2))


def turn_pair(a, b, c, s):
    return a * c - b * s, b * c + a * s


def rotate(positions, heads, cache, pairs, turn=turn_pair):
    T, H, D = heads.shape
    for rows, group in tiles(T, H, cost=D):
        c, s = cache[positions[rows]].float()[:, None].chunk(2, 2)
        a, b = turn(heads[rows, group, pairs[0]].float(), heads[rows, group, pairs[1]].float(), c, s)
        heads[rows, group, pairs[0]] = a
        heads[rows, group, pairs[1]] = b


def run(positions, query, key, cache, is_neox, turn=turn_pair):
    for heads in (query, key):
        rotate(positions, heads, cache, pair_slices(cache.shape[1], is_neox), turn)
