"""What the correct and the faulty `group_norm` kernels are built from."""

import torch

from ..torch_helpers import tiles


def by_groups(x, weight, bias, groups, normalize):
    """Run `normalize(float32 rows of D * L elements, tile)`, then apply the weight and the bias."""
    y = torch.empty(x.shape, dtype=x.dtype)
    if y.numel() == 0:
        return y
    source, target = x.unflatten(1, (groups, -1)), y.unflatten(1, (groups, -1))
    weight, bias = weight.unflatten(0, (groups, -1, 1)), bias.unflatten(0, (groups, -1, 1))
    for tile in tiles(len(x), groups, cost=source.shape[2] * source.shape[3]):
        values = source[tile].float()
        normed = normalize(values.flatten(2).flatten(0, 1), tile).reshape(values.shape)
        result = normed * weight[tile[1]].float() + bias[tile[1]].float()
        if not result.sum().isfinite():  # The bias may bring an overflowed product back into range.
            result = normed.double() * weight[tile[1]].double() + bias[tile[1]].double()
        target[tile] = result
    return y


def centre(rows):
    centred = rows - rows.mean(1, keepdim=True)
    return centred - centred.mean(1, keepdim=True)
