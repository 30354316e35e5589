from torch import Tensor


def copy_blocks(caches: list[Tensor], source: Tensor, destination: Tensor) -> None:
    for layer in caches:
        layer.index_copy_(0, destination, layer.index_select(0, source))
