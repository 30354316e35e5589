from typing import Any

import numpy as np

from conformance import Draw, Implementation, In, InOut, bool_, int32, op


def inputs(draw: Draw) -> dict[str, Any]:
    B, M = draw.sizes("B", "M")
    used, blocks = draw["used"].lengths(0, M), draw["free_list"].distinct(0, B * M - 1)
    tables, free = np.full((B, M), -1), B * M - used.sum()
    tables[np.arange(M) < used[:, None]] = blocks[free:]
    blocks[free:] = draw["stale"].shaped(used.sum()).integers(-1, B * M)
    needs = draw["needs_block"].flags() & (used < M)
    return {"needs_block": needs, "used": used, "block_tables": tables, "free_list": blocks, "free_count": free}


def rows_are_kept(actual: int32, expected: int32, block_tables: int32) -> str | None:
    is_new = (expected >= 0) & (block_tables < 0)
    wrong = np.argwhere(np.where(is_new, actual < 0, actual != expected))
    return f"block_tables{wrong[0].tolist()} is {actual[tuple(wrong[0])]}." if len(wrong) else None


def each_block_is_in_one_place(after: dict[str, int32]) -> str | None:
    tables, free = after["block_tables"], after["free_list"][: after["free_count"][0]]
    blocks = np.concatenate([tables[tables != -1], free])
    lost = np.setdiff1d(np.arange(tables.size), blocks)
    return f"{len(blocks)} blocks are held; lost: {lost[:5]}." if len(lost) or len(blocks) > tables.size else None


@op(
    inputs=inputs,
    compare={"block_tables": rows_are_kept, "free_list": each_block_is_in_one_place},
    production=[{"B": 256, "M": 128}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:recycle_blocks", targets=["torch"]),
    ],
)
def recycle_blocks(
    stopped: In[bool_, "B"], needs_block: In[bool_, "B"], used: InOut[int32, "B"], block_tables: InOut[int32, "B", "M"],
    free_list: InOut[int32, "B * M"], free_count: InOut[int32, 1],
) -> None:  # fmt: skip
    """Stopped slots give their blocks back, and each running slot that needs a block gets any free one."""
    free = np.concatenate([free_list[: free_count[0]], block_tables[stopped[:, None] & (block_tables != -1)]])
    block_tables[stopped], used[stopped] = -1, 0
    takers = np.flatnonzero(needs_block & ~stopped)
    block_tables[takers, used[takers]], free = np.split(free, [len(takers)])
    used[takers] += 1
    free_list[: len(free)], free_count[0] = free, len(free)
