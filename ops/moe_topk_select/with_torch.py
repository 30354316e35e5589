from torch import Tensor


def moe_topk_select(logits: Tensor, bias: Tensor | None, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    chances = logits.float().softmax(dim=-1)
    ids = (chances if bias is None else chances + bias).topk(k, sorted=False).indices
    weights = chances.gather(-1, ids)
    if renormalize:
        weights /= weights.sum(dim=-1, keepdim=True) + 1e-20
    return ids.int(), weights
