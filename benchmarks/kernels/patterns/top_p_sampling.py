"""Correct and faulty kernels for `top_p_sampling`.

Model-written from the contract alone, without sight of the generators.
"""

import numpy as np
import torch


def _uniform(count, seed):
    return torch.rand(count, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def _ranked(probs):
    return probs.double().sort(dim=1, descending=True, stable=True)


def _nucleus(probs, top_p):
    """Returns the falling probabilities, zeroed outside the nucleus, and their tokens."""
    mass, tokens = _ranked(probs)
    return mass * (mass.cumsum(1) - mass < top_p[:, None]), tokens


def _draw(mass, tokens, uniform):
    running = mass.cumsum(1)
    rank = (running < uniform[:, None] * running[:, -1:]).sum(1, keepdim=True)
    return tokens.gather(1, rank)[:, 0]


def inverse_cdf(probs, top_p, seed):
    """Inverts the nucleus's CDF with one Mersenne Twister draw a row; ties go to low ids."""
    return _draw(*_nucleus(probs, top_p), _uniform(probs.shape[0], seed))


def exponential_race(probs, top_p, seed):
    """Races one Philox exponential a token; ties go to high ids, and an exact sum takes another."""
    p = probs.double().numpy()
    tokens = np.argsort(p, axis=1, kind="stable")[:, ::-1]
    mass = np.take_along_axis(p, tokens, axis=1)
    inside = (mass.cumsum(axis=1) - mass <= top_p.numpy()[:, None]) & (mass > 0)
    waits = np.random.Generator(np.random.Philox(seed)).standard_exponential(p.shape)
    arrival = np.divide(waits, mass, out=np.full(p.shape, np.inf), where=inside)
    return torch.from_numpy(tokens[np.arange(p.shape[0]), arrival.argmin(axis=1)].astype(np.int64))


def overshoot_falls_back_to_best(probs, top_p, seed):
    """Draws from a range 4% too wide and takes the likeliest token when the scan finds nothing."""
    uniform = _uniform(probs.shape[0], seed) * 1.04
    return _draw(*_nucleus(probs, top_p), uniform.masked_fill(uniform >= 1, 0))


def crossing_token_dropped(probs, top_p, seed):
    """Leaves out the token that carries the sum past top_p, unless it is the first."""
    mass, tokens = _ranked(probs)
    inside = mass.cumsum(1) <= top_p[:, None]
    inside[:, 0] = True
    return _draw(mass * inside, tokens, _uniform(probs.shape[0], seed))


def stream_per_lane(probs, top_p, seed):
    """Picks the random stream by lane, so rows 32 apart share their draw."""
    lane = torch.arange(probs.shape[0]) % 32
    return _draw(*_nucleus(probs, top_p), _uniform(32, seed)[lane])


def seed_added_to_row(probs, top_p, seed):
    """Hashes seed + row, so the next seed repeats the same draws one row earlier."""
    state = (np.arange(probs.shape[0], dtype=np.uint64) + np.uint64(seed + 1)) * np.uint64(0x9E3779B97F4A7C15)
    # The SplitMix64 mixer.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    uniform = (state >> np.uint64(11)).astype(np.float64) / 2**53
    return _draw(*_nucleus(probs, top_p), torch.from_numpy(uniform))


CORRECT = [inverse_cdf, exponential_race]
FAULTY = [overshoot_falls_back_to_best, crossing_token_dropped, stream_per_lane, seed_added_to_row]
