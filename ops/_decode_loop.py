"""What the decode-loop ops share: their one-step switch, and the ways in which they draw lengths and tokens."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from conformance import Draw, Source

Array: TypeAlias = NDArray[Any]

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1

_ONE_STEP = "PREFILL_NODE_ONE_STEP_STOP"
# Only the first character counts. The mode hides most of an op's rules, so it is on in a quarter of the cases.
ONE_STEP_SETTINGS = {_ONE_STEP: [None, "1", "0", "10", "01", "true", "", "1", None, None, None, None]}


def in_one_step_mode() -> bool:
    return os.environ.get(_ONE_STEP, "").startswith("1")


def some(source: Source) -> Array:
    """Flags of which most are usually clear, so that the rules for the slots with a clear flag are tested too."""
    return np.asarray(source.flags(source.pick((0, 0.1, 0.1, 0.2, 0.2, 0.2, 0.3, 0.3, 0.3, 0.5, 0.5, 0.9))))


def mix(source: Source, share: float, these: Any, others: Any) -> Array:
    return np.asarray(np.where(source.flags(share), these, others))


def within(source: Source, low: int | Array, high: int | Array) -> Array:
    """Counts or positions that reach the far end of a long range as often as the near one."""
    spread = source.integers(np.broadcast_to(low, source.shape), high).astype(np.int64)
    return mix(source, 0.75, spread, source.integers(0, int(np.max(high))).astype(np.int64).clip(low, high))


def lengths(source: Source, high: int | Array = INT32_MAX) -> Array:
    """Lengths of every magnitude, of which anything from none to all are zero."""
    return np.asarray(np.minimum(source.integers(1, INT32_MAX).astype(np.int64), high) * source.flags())


def length_inputs(*names: str) -> Callable[[Draw], dict[str, Array]]:
    """The `inputs` of an op whose only precondition is that these arguments are not negative."""
    return lambda draw: {name: lengths(draw[name]) for name in names}


def lookalikes(source: Source, values: int | Array) -> Array:
    """Values one bit away, which pass for the same in a narrower integer or in a float."""
    return np.asarray(values ^ source.choice([1, 1, 2**16, 2**31, 2**32, 2**32, 2**32, 2**47, -(2**63)]))


def distinct_tokens(source: Source) -> Array:
    """Tokens that seldom repeat, so that no entry of a table can stand in for another."""
    tokens = source.integers() if source.pick((True, True, False)) else source.uniform(0, 150_000)
    is_first = np.zeros(tokens.size, bool)
    is_first[np.unique(tokens, return_index=True)[1]] = True
    kept: Array = is_first.reshape(tokens.shape) | source.flags(0.1)
    return np.asarray(np.where(kept, tokens, source.uniform(-(2**62), 2**62)))


def sampled_tokens(source: Source, end_ids: Array, share: float) -> Array:
    """About `share` are end tokens, from anywhere in `end_ids`, and many of the rest look like one."""
    ends = end_ids[within(source, 0, len(end_ids) - 1)]
    return mix(source, share, ends, mix(source, 0.4, lookalikes(source, ends), source.integers()))


def history_inputs(draw: Draw, prompt: Array, step: Array) -> tuple[Array, dict[str, Array]]:
    """For the ops that record history: the slots that no precondition binds, and the arguments that decide it.

    `prompt` and `step` must be valid in every slot. Many idle slots keep them, so that a stray write lands and shows.
    """
    B, R = draw.sizes("B", "R")
    steps, encoder = draw["step_idx"], draw["seq_lens_encoder"]
    stopped = some(draw["stop_flags"])
    negative = mix(steps, 0.3, step - 2**32, mix(steps, 0.5, -1, steps.integers(high=-1)))
    step = mix(steps, 0.15, negative, step)
    unbound = (stopped | (step < 0) | (np.arange(B) >= R)) & steps.flags(0.3)
    prompt = np.where(unbound, lengths(encoder), prompt * ~encoder.flags(encoder.pick((0.1, 0.5, 0.5, 0.9))))
    decoded = lengths(draw["seq_lens_decoder"], INT32_MAX - prompt)
    unbound |= (prompt == 0) & (decoded == 0) & steps.flags(0.3)
    return unbound, {
        "seq_lens_this_time": lengths(draw["seq_lens_this_time"], INT32_MAX - decoded[:R]),
        "seq_lens_encoder": prompt,
        "seq_lens_decoder": decoded,
        "step_idx": np.where(unbound & (step >= 0), steps.integers(), step),
        "stop_flags": stopped,
    }
