"""What the correct and the faulty `softcap` kernels are built from."""

from ..torch_helpers import tiles


def update(x, body):
    for tile in tiles(*x.shape):
        x[tile] = body(x[tile].float())
