from typing import Any, Literal

import numpy as np

from conformance import Agreed, Draw, Implementation, InOut, PerRank, Size, bfloat16, float16, float32, int32, op

from .._paddle import PADDLE_TARGETS

Number = float16 | bfloat16 | int32 | float32
REDUCTIONS: dict[str, Any] = {"sum": np.sum, "max": np.max, "min": np.min, "prod": np.prod}


def inputs(draw: Draw) -> dict[str, Any]:
    rows, columns, axes = draw.sizes("rows", "columns", "axes")
    shapes = {1: (rows * columns,), 2: (rows, columns), 3: (rows, 1, columns)}
    source = draw["x"].shaped(draw.ranks, *shapes[axes])
    reduction = draw.params["reduction"]
    if draw.params["dtype"] != "int32":
        return {"x": source.floats("ordinary" if reduction == "prod" and draw.has("extreme") else None)}
    largest = {"sum": (2**31 - 1) // draw.ranks, "prod": 2 ** (30 // draw.ranks)}.get(reduction, 2**31 - 1)
    return {"x": source.integers(-largest, largest)}


@op(
    sizes={"rows": Size(stretch=300), "columns": Size(), "axes": Size(only=(1, 2, 3))},
    work="rows * columns",
    inputs=inputs,
    production=[{"rows": 256, "columns": 512, "axes": 2}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:all_reduce", targets=["torch"]),
        # First, so that a graph on several CPU ranks gets right sums. The plain one shows the defect.
        Implementation("paddle_widened", "with_paddle.py:all_reduce_widened", targets=["paddle:cpu"]),
        Implementation("paddle", "with_paddle.py:all_reduce", targets=PADDLE_TARGETS),
    ],
)
def all_reduce(x: InOut[Number, "...", PerRank, Agreed], reduction: Literal["sum", "max", "min", "prod"]) -> None:
    """Replace each rank's tensor with the reduction over all ranks."""
    x[...] = REDUCTIONS[reduction](x, axis=0)
