"""Correct `top_p_sampling` kernels, all model-written."""

import numpy as np
import torch

from .shared import draw, nucleus, uniform_draws


def inverse_cdf(probs, top_p, seed):
    """Inverts the nucleus's CDF with one Mersenne Twister draw a row; ties go to low ids."""
    return draw(*nucleus(probs, top_p), uniform_draws(probs.shape[0], seed))


def exponential_race(probs, top_p, seed):
    """Races one Philox exponential a token; ties go to high ids, and an exact sum takes another."""
    p = probs.double().numpy()
    tokens = np.argsort(p, axis=1, kind="stable")[:, ::-1]
    mass = np.take_along_axis(p, tokens, axis=1)
    inside = (mass.cumsum(axis=1) - mass <= top_p.numpy()[:, None]) & (mass > 0)
    waits = np.random.Generator(np.random.Philox(seed)).standard_exponential(p.shape)
    arrival = np.divide(waits, mass, out=np.full(p.shape, np.inf), where=inside)
    return torch.from_numpy(tokens[np.arange(p.shape[0]), arrival.argmin(axis=1)].astype(np.int64))
