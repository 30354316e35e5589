"""A row's tolerance grows with its largest value, so most rows hold nothing huge and mask no end token."""

from typing import Any

import numpy as np

from conformance import Draw, Source

from .._decode_loop import INT64_MAX, Array, mix, some, within


def inputs(draw: Draw) -> dict[str, Any]:
    (V,) = draw.sizes("V")
    # Every list favours these, so that a token is often seen, masked and banned at once.
    favourites = np.append(draw["favourites"].shaped(4, dtype=np.int64).uniform(0, V - 1), [0, V - 1])
    ends, bans = draw["eos_token_id"], draw["bad_tokens"]
    end_ids = np.where(_few(ends, V / 4), _tokens(ends, V, favourites), ends.pick(favourites.tolist()))
    banned = np.where(
        _few(bans, V / 8) & bans.pick((True,) * 7 + (False,)), _tokens(bans, V, favourites), _strays(bans, V)
    )
    now, least = draw["cur_len"], draw["min_len"]
    negative = mix(now, 0.5, -1, now.integers(-INT64_MAX, -1))
    length = mix(now, 0.15, negative, now.integers(0, INT64_MAX - 1))
    min_length = mix(least, 0.6, least.near(length), least.integers())
    masked = (length >= 0) & (length < min_length)
    faint = draw["temperatures"].flags(0.03)
    return {
        "pre_ids": _history(draw, favourites),
        "logits": _logits(draw["logits"], faint, masked[:, None] & np.isin(np.arange(V), end_ids), banned),
        "penalty_scores": _factors(draw["penalty_scores"]),
        "frequency_scores": _offsets(draw["frequency_scores"]) * ~faint,
        "presence_scores": _offsets(draw["presence_scores"]) * ~faint,
        "temperatures": _factors(draw["temperatures"]),
        "bad_tokens": banned,
        "cur_len": length,
        "min_len": min_length,
        "eos_token_id": end_ids,
    }


def _tokens(source: Source, vocabulary: int, favourites: Array) -> Array:
    return mix(source, 0.4, source.choice(favourites), source.uniform(0, vocabulary - 1))


def _strays(source: Source, vocabulary: int) -> Array:
    """Ids outside the vocabulary, most of which a wrap, a clamp or a narrowing would bring inside."""
    shifted = source.uniform(0, vocabulary - 1) + source.choice([-vocabulary, vocabulary, 2**32, -(2**32), -(2**63)])
    return mix(source, 0.5, source.choice([-1, -1, -1, -2, vocabulary, vocabulary, INT64_MAX]), shifted)


def _few(source: Source, count: float) -> Array:
    """About `count` places in each row, and often its ends. A long list then leaves most of the vocabulary out."""
    width = source.shape[-1]
    places: Array = source.flags(min(count / width, 0.7))
    places[..., [0, -1]] = source.shaped(*source.shape[:-1], 2).flags(0.6)
    return places


def _history(draw: Draw, favourites: Array) -> Array:
    B, H, V = draw.sizes("B", "H", "V")
    source, row = draw["pre_ids"], draw["pre_ids"].shaped(B, 1)
    tokens, strays = _tokens(source, V, favourites), _strays(source, V)
    dense = mix(source, 0.85, tokens, strays)
    sparse = np.where(_few(source, V / 2), tokens, strays)
    prefix = np.where(np.arange(H) < within(row, 0, H), tokens, -1)
    repeated = np.where(_few(source, 1) & row.flags(0.5), tokens, _tokens(row, V, favourites))
    return np.asarray(np.choose(row.uniform(0, 3), [dense, sparse, prefix, repeated]))


def _logits(source: Source, faint: Array, masked: Array, banned: Array) -> Array:
    row = source.shaped(len(faint), 1)
    logits = source.floats()
    edges = source.choice([0.0, -0.0, 0.0, np.inf, -np.inf, -np.inf])
    logits = np.where(row.flags(0.25) & source.flags(0.15), edges, logits)
    # Past float16, and past both constants that the op writes.
    logits = np.where(row.flags(0.05), logits * row.choice([2.0**17, 2.0**40]), logits)
    subnormals = source.shaped(*source.shape, dtype=np.int32).uniform(1, 2**23 - 1).view(np.float32)
    logits = np.where(faint[:, None], np.copysign(subnormals, logits), logits)
    replaced = masked | np.isin(np.arange(source.shape[1]), banned)
    return np.where(replaced, mix(source, 0.2, source.choice([np.nan, np.inf, -np.inf]), logits), logits)


def _factors(source: Source) -> Array:
    """Positive, on both sides of the neutral 1."""
    usual = mix(source, 0.9, source.uniform(0.25, 2.5), source.choice([2.0**-24, 0.01, 0.999, 1.001, 100.0]))
    return np.where(some(source), np.float32(1), usual)


def _offsets(source: Source) -> Array:
    return np.where(some(source), np.float32(0), source.uniform(-2, 2) * source.choice([1, 1, 1, 1, 2.0**-7, 4]))
