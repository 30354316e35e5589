from typing import Any

from conformance import Draw, Implementation, In, InOut, Size, bfloat16, float16, float32, int64, op

F = float16 | bfloat16 | float32


def inputs(draw: Draw) -> dict[str, Any]:
    NB, P = draw.sizes("NB", "P")
    blocks = draw["blocks"].shaped(NB).distinct(0, NB - 1)
    return {"destination": blocks[:P], "source": draw["source"].choice(blocks[P:][: draw["sources"].pick([2, NB])])}


@op(
    sizes={"L": Size(1, 8), "P": Size(0), "OTHERS": Size(), "NB": "P + OTHERS"},
    inputs=inputs,
    production=[{"L": 8, "P": 16, "OTHERS": 112, "W": 4096}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:copy_blocks", targets=["torch"]),
    ],
)
def copy_blocks(caches: InOut[list[F], "L", "NB", "W"], source: In[int64, "P"], destination: In[int64, "P"]) -> None:
    """Copy rows in the cache of each layer. Destinations are distinct, and none is a source."""
    # equivalent[through-int32]: no cache has 2^31 rows
    for cache in caches:
        cache[destination] = cache[source]
