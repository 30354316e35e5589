"""What the correct and the faulty `apply_repetition_penalty` kernels are built from."""

import torch

from ..torch_helpers import tiles


def penalised(values, penalty):
    return torch.where(values > 0, values / penalty, values * penalty)


def run(logits, prompt_mask, output_mask, penalties, penalise=penalised):
    for tile in tiles(*logits.shape):
        old = logits[tile]
        new = penalise(old.float(), penalties[tile[0], None].float()).to(old.dtype)
        logits[tile] = torch.where(prompt_mask[tile] | output_mask[tile], new, old)
