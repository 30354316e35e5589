"""Faulty and correct layer_norm kernels, model-written without sight of the generators."""

import torch

from ._shared import INT32_END, LEFTOVER, Pointer, lane_sum, next_power_of_2, pad_to, row_tiles, shrink

LAUNCH_ROWS = 1 << 23  # At 512 threads a row, this many rows make 2^32 threads.


def _two_pass(rows, eps):
    centred = rows - rows.mean(1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(1, keepdim=True) + eps)


def _run(x, weight, bias, eps, normalise=_two_pass, count=None):
    T, H = x.shape
    y = torch.empty((T, H), dtype=x.dtype)
    for rows in row_tiles(T if count is None else count, H):
        y[rows] = normalise(x[rows].float(), eps) * weight.float() + bias.float()
    return y


def padding_in_variance(x, weight, bias, eps):
    """Lanes that pad the row to a power of two each add mean^2 to the variance: linkedin/Liger-Kernel#518."""

    def normalise(rows, eps):
        H = rows.shape[1]
        centred = pad_to(rows, next_power_of_2(H)) - rows.mean(1, keepdim=True)
        return centred[:, :H] * torch.rsqrt((centred * centred).sum(1, keepdim=True) / H + eps)

    return _run(x, weight, bias, eps, normalise)


def difference_of_squares(x, weight, bias, eps):
    """The variance is E[x^2] - E[x]^2 in float32, which cancels under a large mean: microsoft/onnxruntime#28463."""

    def normalise(rows, eps):
        mean = rows.mean(1, keepdim=True)
        return (rows - mean) / torch.sqrt((rows * rows).mean(1, keepdim=True) - mean * mean + eps)

    return _run(x, weight, bias, eps, normalise)


def storage_offset_ignored(x, weight, bias, eps):
    """A contiguous slice is read from the start of its buffer: pytorch/pytorch#131750."""
    return _run(Pointer(x, offset=0) if x.is_contiguous() else x, weight, bias, eps)


def unsigned_row_offset(x, weight, bias, eps):
    """The vectorised path's row offset wraps at 2^32 elements, so later rows stay zero: pytorch/pytorch#181555."""
    T, H = x.shape
    count = min(T, -(-2 * INT32_END // H)) if H and H % 4 == 0 else T
    y = _run(x, weight, bias, eps, count=count)
    y[count:] = 0
    return y


def launch_size_wraps(x, weight, bias, eps):
    """With H % 4 != 0 and 2^23 rows or more, the launch covers only some rows: pytorch/pytorch#184826."""
    T, H = x.shape
    count = T % LAUNCH_ROWS if H % 4 else T
    y = _run(x, weight, bias, eps, count=count)
    y[count:] = LEFTOVER
    return y


def corrected_two_pass(x, weight, bias, eps):
    """Reduce over 128 lanes in float32, and take the rounding error of the mean out in a second pass."""

    def normalise(rows, eps):
        H = max(1, rows.shape[1])
        rows, floor = shrink(rows, eps)
        centred = rows - lane_sum(rows, 128)[:, None] / H
        centred = centred - lane_sum(centred, 128)[:, None] / H
        return centred * torch.rsqrt(lane_sum(centred * centred, 128)[:, None] / H + floor)

    return _run(x, weight, bias, eps, normalise)


def welford_tree(x, weight, bias, eps):
    """Merge Welford states (count, mean, M2) pairwise in float32."""

    def normalise(rows, eps):
        H = rows.shape[1]
        rows, floor = shrink(rows, eps)
        mean = pad_to(rows, next_power_of_2(H))
        count, m2 = pad_to(torch.ones(1, H), mean.shape[1]), torch.zeros_like(mean)
        while mean.shape[1] > 1:
            (na, nb), (ma, mb), (qa, qb) = count.chunk(2, 1), mean.chunk(2, 1), m2.chunk(2, 1)
            count, delta = na + nb, mb - ma
            share = nb / count.clamp(min=1)
            mean, m2 = ma + delta * share, qa + qb + delta * share * delta * na
        return (rows - mean) * torch.sqrt(m2 / count + floor).reciprocal()

    return _run(x, weight, bias, eps, normalise)


def double_statistics(x, weight, bias, eps):
    """Normalise in float64, and apply the weight and the bias in float32."""
    return _run(x, weight, bias, eps, lambda rows, eps: _two_pass(rows.double(), eps).float())


FAULTY = [padding_in_variance, difference_of_squares, storage_offset_ignored, unsigned_row_offset, launch_size_wraps]
CORRECT = [corrected_two_pass, welford_tree, double_statistics]
