"""Faulty and correct apply_repetition_penalty kernels, model-written without sight of the generators."""

import torch

from ._shared import Pointer, tiles


def _penalise(values, penalty):
    return torch.where(values > 0, values / penalty, values * penalty)


def _run(logits, prompt_mask, output_mask, penalties, penalise=_penalise):
    for tile in tiles(*logits.shape):
        old = logits[tile]
        new = penalise(old.float(), penalties[tile[0], None].float()).to(old.dtype)
        logits[tile] = torch.where(prompt_mask[tile] | output_mask[tile], new, old)


def always_divides(logits, prompt_mask, output_mask, penalties):
    """Negative logits are divided too, which rewards them: huggingface/transformers#2302."""
    _run(logits, prompt_mask, output_mask, penalties, torch.div)


def once_per_occurrence(logits, prompt_mask, output_mask, penalties):
    """The penalty compounds, so a token in the prompt and in the output pays twice: ohdearquant/lattice#312."""
    _run(logits, prompt_mask, prompt_mask, penalties)
    _run(logits, output_mask, output_mask, penalties)


def padded_vocabulary_ignored(logits, prompt_mask, output_mask, penalties):
    """Rows of logits are taken to be V apart, though they may be slices of padded ones: vllm-project/vllm#42684."""
    _run(Pointer(logits, strides=(logits.shape[1], 1)), prompt_mask, output_mask, penalties)


def divide_or_multiply(logits, prompt_mask, output_mask, penalties):
    """Compute both branches in float32, and select."""
    _run(logits, prompt_mask, output_mask, penalties)


def reciprocal_factor(logits, prompt_mask, output_mask, penalties):
    """Multiply by the penalty or by its float32 reciprocal."""
    _run(logits, prompt_mask, output_mask, penalties, lambda v, p: v * torch.where(v > 0, p.reciprocal(), p))


def sparse_update(logits, prompt_mask, output_mask, penalties):
    """Gather the seen logits, and store only those."""
    for tile in tiles(*logits.shape):
        rows, cols = torch.nonzero(prompt_mask[tile] | output_mask[tile], as_tuple=True)
        logits[tile][rows, cols] = _penalise(logits[tile][rows, cols], penalties[tile[0]][rows])


FAULTY = [always_divides, once_per_occurrence, padded_vocabulary_ignored]
CORRECT = [divide_or_multiply, reciprocal_factor, sparse_update]
