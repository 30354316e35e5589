"""One call of `batch_matmul`, as a usual test would make it."""

from ..values import Values


def example():
    draw = Values(start=16_989)
    return {"x1": draw.normal(2, 32, 128), "x2": draw.normal(2, 128, 64)}
