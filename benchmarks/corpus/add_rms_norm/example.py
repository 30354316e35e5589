"""One call of `add_rms_norm`, as a usual test would make it."""

from ..values import Values


def example():
    draw = Values()
    return {"x1": draw.normal(2, 16, 256), "x2": draw.normal(2, 16, 256), "gamma": draw.normal(256), "epsilon": 1e-6}
