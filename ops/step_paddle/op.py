import numpy as np

from conformance import In, InOut, Scalar, Size, Unused, bool_, int32, int64, op

from .._decode_loop import Array
from .._fastdeploy import FORK_REVISION, implementations
from .inputs import MOST_RESERVED, POOLS, inputs


def first_of(name: str, is_wrong: Array, actual: Array, expected: Array) -> str | None:
    for index in np.argwhere(is_wrong)[:1].tolist():
        return f"{name}{index} is {actual[tuple(index)]}, and the reference has {expected[tuple(index)]}."
    return None


def new_entries_hold_any_block(
    actual: Array, expected: Array, block_tables: Array, encoder_block_lens: Array, after: dict[str, Array]
) -> str | None:
    # A request may be evicted and recovered in one call. Its entries are then new too.
    refilled = (after["seq_lens_encoder"] > 0)[:, None] & (np.arange(actual.shape[1]) >= encoder_block_lens[:, None])
    is_new = (expected >= 0) & ((block_tables < 0) | refilled)
    return first_of("block_tables", np.where(is_new, actual < 0, actual != expected), actual, expected)


def each_block_is_in_one_place(
    block_tables: Array, free_list: Array, free_list_len: Array, after: dict[str, Array]
) -> str | None:
    def blocks(tables: Array, free: Array, count: Array) -> Array:
        return np.sort(np.concatenate([tables[tables != -1], free[: count[0]]]))

    before = blocks(block_tables, free_list, free_list_len)
    now = blocks(after["block_tables"], after["free_list"], after["free_list_len"])
    if np.array_equal(before, now):
        return None
    return (
        f"The tables and the free list hold {len(now)} of {len(before)} blocks; lost: {np.setdiff1d(before, now)[:5]}."
    )


def may_be_reset(actual: Array, expected: Array) -> str | None:
    return first_of("need_block_len", (actual != expected) & (actual != 0), actual, expected)


def may_be_kept(actual: Array, expected: Array, first_token_ids: Array) -> str | None:
    return first_of("first_token_ids", (actual != expected) & (actual != first_token_ids), actual, expected)


@op(
    sizes={
        "B": Size(1, stretch=640),  # the contract holds R, and not B, to 640
        "R": Size(1, "B"),
        "S": Size(1, typical=(1, 2, 3, 4), stretch=130),
        "L": Size(2, typical=(12, 17, 24), stretch=9007),
        "H": Size("L", typical=(12, 12, 25), stretch=9007),
        "M": f"ceil_div(L, S) + {MOST_RESERVED}",
    },
    choices={"pool": POOLS},
    tags=["columns"],
    inputs=inputs,
    compare={
        "block_tables": new_entries_hold_any_block,
        "free_list": each_block_is_in_one_place,
        "need_block_len": may_be_reset,
        "first_token_ids": may_be_kept,
    },
    cases=[
        {"B": B, "R": R, "S": S, "L": L, "H": L, "pool": pool}
        for B, R, S, L in ((70, 67, 4, 11), (650, 640, 2, 9), (12, 12, 2, 700), (40, 40, 64, 400))
        for pool in ("short", "recovering")
    ],
    production=[{"B": 256, "R": 123, "S": 64, "L": 8192, "H": 8192, "pool": pool} for pool in ("short", "recovering")],
    implementations=implementations("step_paddle", FORK_REVISION, takes_cpu_tensors=False),
)
def step_paddle(
    stop_flags: InOut[bool_, "B"],
    seq_lens_this_time: InOut[int32, "R"],
    ori_seq_lens_encoder: In[int32, "B"],
    seq_lens_encoder: InOut[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    block_tables: InOut[int32, "B", "M"],
    encoder_block_lens: InOut[int32, "B"],
    is_block_step: InOut[bool_, "B"],
    step_block_list: InOut[int32, "B"],
    step_lens: InOut[int32, 1],
    recover_block_list: InOut[int32, "B"],
    # These two are scratch space. A kernel may write to them, but must leave them as they were: 0, and all -1.
    recover_lens: In[int32, 1, Unused],
    need_block_list: In[int32, "B", Unused],
    need_block_len: InOut[int32, 1],
    used_list_len: InOut[int32, "B"],
    free_list: InOut[int32, "..."],
    free_list_len: InOut[int32, 1],
    input_ids: InOut[int64, "B", "L"],
    pre_ids: In[int64, "B", "H"],
    step_idx: In[int64, "B"],
    next_tokens: In[int64, "B"],
    first_token_ids: InOut[int64, "B"],
    block_size: Scalar[int, "S"],
    encoder_decoder_block_num: Scalar[int, Unused],
) -> None:
    """Free the blocks of finished requests, give out new ones, evict requests if blocks run out, and recover them."""
    R = len(seq_lens_this_time)
    free, waiting = free_list[: free_list_len[0]].tolist(), step_block_list[: step_lens[0]].tolist()

    def decoder_blocks(slot: int) -> Array:
        return block_tables[slot, encoder_block_lens[slot] :][: used_list_len[slot]]

    def release(slot: int) -> None:
        free.extend(decoder_blocks(slot).tolist())
        decoder_blocks(slot)[:] = -1

    for slot in np.flatnonzero((stop_flags & ~is_block_step)[:R]).tolist():
        # equivalent[pass]: the device kernels write this, and the CPU code does not
        # equivalent[first_token_ids-unwritten]: the same
        first_token_ids[slot] = -1
        if used_list_len[slot]:
            release(slot)
            encoder_block_lens[slot] = used_list_len[slot] = 0

    columns = seq_lens_decoder // block_size
    needy = [slot for slot in np.flatnonzero(~stop_flags[:R]).tolist() if block_tables[slot, columns[slot]] == -1]
    # An evicted request still counts as needy.
    while len(free) < len(needy):
        slot = int(np.argmax((used_list_len * ~is_block_step)[:R]))
        release(slot)
        waiting.append(slot)
        stop_flags[slot] = is_block_step[slot] = True
        seq_lens_this_time[slot] = seq_lens_decoder[slot] = 0
    for slot in needy:
        if not stop_flags[slot]:
            block_tables[slot, columns[slot]] = free.pop()
            used_list_len[slot] += 1
    # The CPU code forgets to reset this count unless a request waits. The device kernels always reset it.
    # equivalent[pass]: 0 passes too  # equivalent[if True]: the same
    # equivalent[need_block_len-unwritten]: the same  # equivalent[need_block_len-zeros]: the same
    need_block_len[0] = 0 if waiting else len(needy)

    for place, slot in enumerate(waiting[::-1]):
        # One block more than it had, so that it is not evicted again at once.
        wanted = used_list_len[slot] + (used_list_len[slot] < pre_ids.shape[1] // block_size)
        if wanted > len(free):
            break
        recover_block_list[place], used_list_len[slot] = waiting.pop(), wanted
        decoder_blocks(slot)[:] = [free.pop() for _ in range(wanted)]
        stop_flags[slot] = is_block_step[slot] = False
        prompt, generated = ori_seq_lens_encoder[slot], [*pre_ids[slot, 1 : step_idx[slot]], next_tokens[slot]]
        seq_lens_this_time[slot] = seq_lens_encoder[slot] = length = prompt + len(generated)
        input_ids[slot, 0], input_ids[slot, prompt:length] = first_token_ids[slot], generated

    free_list[: len(free)], free_list_len[0] = free, len(free)
    step_block_list[:], step_lens[0] = waiting + [-1] * (len(step_block_list) - len(waiting)), len(waiting)
