"""Faulty `apply_repetition_penalty` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import Pointer
from .shared import run


def always_divides(logits, prompt_mask, output_mask, penalties):
    """Negative logits are divided too, which rewards them: huggingface/transformers#2302."""
    run(logits, prompt_mask, output_mask, penalties, torch.div)


def once_per_occurrence(logits, prompt_mask, output_mask, penalties):
    """The penalty compounds, so a token in the prompt and in the output pays twice: ohdearquant/lattice#312."""
    run(logits, prompt_mask, prompt_mask, penalties)
    run(logits, output_mask, output_mask, penalties)


def padded_vocabulary_ignored(logits, prompt_mask, output_mask, penalties):
    """Rows of logits are taken to be V apart, though they may be slices of padded ones: vllm-project/vllm#42684."""
    run(Pointer(logits, strides=(logits.shape[1], 1)), prompt_mask, output_mask, penalties)
