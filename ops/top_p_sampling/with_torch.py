import torch
from torch import Tensor


def top_p_sampling(probs: Tensor, top_p: Tensor, seed: int) -> Tensor:
    ranked, tokens = probs.sort(dim=1, descending=True)
    sums = ranked.double().cumsum(dim=1)
    last = (sums < top_p[:, None]).sum(dim=1, keepdim=True).clamp(max=probs.shape[1] - 1)
    generator = torch.Generator(probs.device).manual_seed(seed)
    shares = torch.rand(last.shape, generator=generator, dtype=sums.dtype, device=probs.device)
    # An NPU has no float64, and its float32 can round a share up to the whole.
    places = torch.searchsorted(sums, shares * sums.gather(1, last), right=True).minimum(last)
    return tokens.gather(1, places).squeeze(1)
