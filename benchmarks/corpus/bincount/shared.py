"""What the correct and the faulty `bincount` kernels are built from."""

from ..torch_helpers import row_tiles


def chunks(expert_ids):
    return (expert_ids[span] for span in row_tiles(expert_ids.shape[0], 1))
