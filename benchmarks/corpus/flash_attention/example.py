"""One call of `flash_attention`, as a usual test would make it."""

from ..values import Values

# The op takes as many keys as queries, and its reference does not check that.
KEEP = ["q.shape[0] == k.shape[0]"]


def example():
    draw = Values(start=42_776, spare=42_775)
    q, k, v = (draw.normal(128, 64) for _ in range(3))
    return {"q": q, "k": k, "v": v, "sram_size": 16384, "scale": 0.125}
