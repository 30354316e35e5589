"""Each slot gets one tape, its history followed by its accepted tokens, and stop sequences are planted along it."""

from typing import Any

import numpy as np

from conformance import Draw

from .._decode_loop import Array, Source, distinct_tokens, lengths, lookalikes, mix, some, within


def inputs(draw: Draw) -> dict[str, Any]:
    B, T, H, S, M = draw.sizes("B", "T", "H", "S", "M")
    slots, sizes = draw["step_idx"], draw["stop_seqs_len"]
    # With two or three letters, sequences overlap, repeat and share their ends by chance. With none, they never do.
    letters = distinct_tokens(draw["letters"].shaped(draw["letters"].pick((0, 0, 0, 2, 3)), dtype=np.int64))
    table = _text(draw["stop_seqs"], letters)
    longest = min(M, max(H + T - 2, 1))
    spans = mix(sizes, 0.35, sizes.uniform(1, min(M, 3)), mix(sizes, 0.25, longest, within(sizes, 1, longest)))
    disabled = mix(sizes, 0.5, 0, mix(sizes, 0.6, -spans, sizes.integers(high=-1)))

    accepted = mix(slots, 0.7, within(slots, min(2, T), T), within(slots, 0, T))
    plants = [(within(slots, 0, S - 1), _cuts(slots, accepted, T)) for _ in range(3)]
    # A sequence that appears twice must hit at its first appearance.
    plants[0] = (mix(slots, 0.3, plants[-1][0], plants[0][0]), plants[0][1])
    # The last plant often starts on column 1 of the history, or on column 0, where it must not count.
    tight = spans[plants[-1][0]] - plants[-1][1] + slots.choice([-2, -1, -1, 0, 0, 1])
    earlier = mix(slots, 0.35, tight.clip(0, H - 1), within(slots, 0, H - 1))
    tape = _text(slots.shaped(B, H + T), letters)
    for share, (rows, cuts) in zip((0.5, 0.6, 0.9), plants, strict=True):
        _plant(slots, tape, table[rows], spans[rows] * slots.flags(share), earlier + 1 + cuts)

    stopped = some(draw["stop_flags"])
    unbound = stopped & slots.flags(0.3)
    end_ids = distinct_tokens(draw["end_ids"])
    tokens = np.take_along_axis(tape, earlier[:, None] + 1 + np.arange(T), axis=1)
    # An end token among the accepted ones stops nothing here.
    end_ids = mix(draw["end_ids"], 0.1, draw["end_ids"].choice(tokens), end_ids)
    stale = mix(slots.shaped(B, 1), 0.25, -1, draw["pre_ids"].choice(table))
    return {
        "accept_tokens": tokens,
        "accept_num": np.where(unbound, draw["accept_num"].integers(), accepted),
        "pre_ids": np.where(np.arange(H) <= earlier[:, None], tape[:, :H], stale),
        "step_idx": np.where(unbound, slots.integers(-(2**62), 2**62), earlier + accepted),
        "stop_flags": stopped,
        "seq_lens": lengths(draw["seq_lens"]),
        "stop_seqs": table,
        "stop_seqs_len": mix(sizes, 0.15, disabled, mix(sizes, 0.05, M, spans)),
        "end_ids": end_ids,
    }


def _text(source: Source, letters: Array) -> Array:
    return np.asarray(source.choice(letters)) if len(letters) else distinct_tokens(source)


def _cuts(slots: Source, accepted: Array, width: int) -> Array:
    """Mostly a cut that counts. The rest end too early, on the last accepted token, or past it."""
    misses = (accepted + slots.choice([0, 0, 0, 1])).clip(max=width)
    return mix(slots, 0.8, within(slots, 0, np.maximum(accepted - 1, 0)), mix(slots, 0.75, misses, -1))


def _plant(slots: Source, tape: Array, sequences: Array, spans: Array, ends: Array) -> None:
    """Write each slot's sequence to stop just before its end, now and then with one token slightly wrong."""
    offsets = np.arange(sequences.shape[1])
    flawed = mix(slots, 0.25, within(slots, 0, np.maximum(spans - 1, 0)), -1)
    sequences = np.where(offsets == flawed[:, None], lookalikes(slots.shaped(*sequences.shape), sequences), sequences)
    columns = (ends - spans)[:, None] + offsets
    written = (offsets < spans[:, None]) & (columns >= 0)
    tape[np.nonzero(written)[0], columns[written]] = sequences[written]
