import torch
from torch import Tensor


def recycle_blocks(
    stopped: Tensor, needs_block: Tensor, used: Tensor, block_tables: Tensor, free_list: Tensor, free_count: Tensor
) -> None:
    """The free list is a stack, so a block that was just given back is the first to be taken."""
    columns = torch.arange(block_tables.shape[1], device=used.device)
    released = block_tables.masked_select(stopped[:, None] & (columns < used[:, None]))
    top = int(free_count) + len(released)
    free_list[int(free_count) : top] = released
    block_tables.masked_fill_(stopped[:, None], -1)
    used.masked_fill_(stopped, 0)
    takes = needs_block & ~stopped
    left = top - int(takes.sum())
    block_tables.masked_scatter_(takes[:, None] & (columns == used[:, None]), free_list[left:top].flip(0))
    used += takes
    free_count.fill_(left)
