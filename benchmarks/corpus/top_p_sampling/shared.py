"""What the correct and the faulty `top_p_sampling` kernels are built from."""

import torch


def uniform_draws(count, seed):
    return torch.rand(count, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def ranked(probs):
    return probs.double().sort(dim=1, descending=True, stable=True)


def nucleus(probs, top_p):
    """Returns the falling probabilities, zeroed outside the nucleus, and their tokens."""
    mass, tokens = ranked(probs)
    return mass * (mass.cumsum(1) - mass < top_p[:, None]), tokens


def draw(mass, tokens, uniform):
    running = mass.cumsum(1)
    rank = (running < uniform[:, None] * running[:, -1:]).sum(1, keepdim=True)
    return tokens.gather(1, rank)[:, 0]
