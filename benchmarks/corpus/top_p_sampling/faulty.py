"""Faulty `top_p_sampling` kernels, all model-written. Each has one fault."""

import numpy as np
import torch

from .shared import draw, nucleus, ranked, uniform_draws


def overshoot_falls_back_to_best(probs, top_p, seed):
    """Draws from a range 4% too wide and takes the likeliest token when the scan finds nothing."""
    uniform = uniform_draws(probs.shape[0], seed) * 1.04
    return draw(*nucleus(probs, top_p), uniform.masked_fill(uniform >= 1, 0))


def crossing_token_dropped(probs, top_p, seed):
    """Leaves out the token that carries the sum past top_p, unless it is the first."""
    mass, tokens = ranked(probs)
    inside = mass.cumsum(1) <= top_p[:, None]
    inside[:, 0] = True
    return draw(mass * inside, tokens, uniform_draws(probs.shape[0], seed))


def stream_per_lane(probs, top_p, seed):
    """Picks the random stream by lane, so rows 32 apart share their draw."""
    lane = torch.arange(probs.shape[0]) % 32
    return draw(*nucleus(probs, top_p), uniform_draws(32, seed)[lane])


def seed_added_to_row(probs, top_p, seed):
    """Hashes seed + row, so the next seed repeats the same draws one row earlier."""
    state = (np.arange(probs.shape[0], dtype=np.uint64) + np.uint64(seed + 1)) * np.uint64(0x9E3779B97F4A7C15)
    # The SplitMix64 mixer.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    uniform = (state >> np.uint64(11)).astype(np.float64) / 2**53
    return draw(*nucleus(probs, top_p), torch.from_numpy(uniform))
