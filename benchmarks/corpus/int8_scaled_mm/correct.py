"""Correct `int8_scaled_mm` kernels, all model-written."""

from .shared import rows_first, tiled


def _float32_product(a, b):
    return a.float() @ b.float()


def exact_slabs(a, b, a_scales, b_scales, bias):
    return tiled(a, b, a_scales, b_scales, bias, _float32_product, rows_first)


def premultiplied_scales(a, b, a_scales, b_scales, bias):
    def epilogue(sums, left, right):
        return sums * (left * right)

    return tiled(a, b, a_scales, b_scales, bias, lambda a, b: a.double() @ b.double(), epilogue, depth=4096)


def unsigned_with_compensation(a, b, a_scales, b_scales, bias):
    def product(a, b):
        b = b.float()
        return (a.float() + 128) @ b - 128 * b.sum(0)

    return tiled(a, b, a_scales, b_scales, bias, product, lambda sums, left, right: left * (right * sums), depth=512)
