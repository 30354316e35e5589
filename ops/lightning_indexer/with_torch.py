import torch
from torch import Tensor

from .._torch import switch_tf32_off

switch_tf32_off()

POSITIONS_PER_STEP = 4096  # the products of every head with a whole long sequence would take too much memory


def lightning_indexer(
    query: Tensor,
    q_scale: Tensor,
    key: Tensor,
    k_scale: Tensor,
    weights: Tensor,
    act_seq: Tensor,
    block_table: Tensor,
    topk_res: Tensor,
    selected_count: int,
) -> None:
    batch, block_size = len(act_seq), key.shape[1]
    tokens = len(query) // batch
    # float32 holds these integers and their dot products exactly, and a power of two changes no rounding.
    queries = (query.float() / 2048).unflatten(0, (batch, tokens))
    head_weights = (q_scale * weights).float().view(batch, tokens, 1, -1)
    keys, key_scales = key.flatten(0, 2), k_scale.flatten()
    slots = (block_table[:, :, None] * block_size + torch.arange(block_size, device=key.device)).flatten(1)
    visible = act_seq[:, None, None] - torch.arange(tokens - 1, -1, -1, device=key.device)[:, None]
    picks = topk_res.fill_(-1).view(batch, tokens, selected_count)

    for sequence, length in enumerate(act_seq.tolist()):
        pieces = [
            head_weights[sequence]
            @ (queries[sequence] @ keys[step].float().T).relu_().half().float()
            * key_scales[step]
            for step in slots[sequence, :length].split(POSITIONS_PER_STEP)
        ]
        hidden = torch.arange(length, device=key.device) >= visible[sequence]
        scores = torch.cat(pieces, dim=2).squeeze(1).masked_fill_(hidden, -torch.inf)
        best = scores.topk(min(selected_count, length)).indices
        picks[sequence, :, : best.shape[1]] = torch.where(best < visible[sequence], best, -1)
