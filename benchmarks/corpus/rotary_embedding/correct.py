"""Correct `rotary_embedding` kernels, all model-written."""

from .shared import run


def float_pairs(positions, query, key, cos_sin_cache, is_neox):
    """Round each product to float32, and then add."""
    run(positions, query, key, cos_sin_cache, is_neox)


def fused_multiply_add(positions, query, key, cos_sin_cache, is_neox):
    """Round only one product of each sum, as an FMA does."""

    def turn(a, b, c, s):
        return (a.double() * c - b * s).float(), (b.double() * c + a * s).float()

    run(positions, query, key, cos_sin_cache, is_neox, turn)
