"""Each slot gets one tape, its history followed by its accepted tokens, and stop sequences are planted along it."""

from typing import Any

import numpy as np

from conformance import Draw, Source

from .._decode_loop import Array, distinct_tokens, lengths, lookalikes, mix, some, within

_PLANTED_SHARES = (0.5, 0.6, 0.9)


def inputs(draw: Draw) -> dict[str, Any]:
    B, T, H, S, M = draw.sizes("B", "T", "H", "S", "M")
    slots, sizes = draw["step_idx"], draw["stop_seqs_len"]
    letters = _letters(draw["letters"])
    table = _text(draw["stop_seqs"], letters)
    spans, stated_spans = _spans(sizes, M, longest_text=H + T - 2)

    accepted, plants = _accepted_and_plants(slots, T, S)
    # The last plant often starts on column 1 of the history, or on column 0, where it must not count.
    tight = spans[plants[-1][0]] - plants[-1][1] + slots.choice([-2, -1, -1, 0, 0, 1])
    earlier = mix(slots, 0.35, tight.clip(0, H - 1), within(slots, 0, H - 1))
    tape = _text(slots.shaped(B, H + T), letters)
    for share, (rows, cuts) in zip(_PLANTED_SHARES, plants, strict=True):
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
        "stop_seqs_len": stated_spans,
        "end_ids": end_ids,
    }


def inputs_per_slot(draw: Draw) -> dict[str, Any]:
    B, T, H, S, M = draw.sizes("B", "T", "H", "S", "M")
    slots, every = draw["step_idx"], np.arange(B)
    letters = _letters(draw["letters"])
    tables = _text(draw["stop_seqs"], letters)
    spans, stated_spans = _spans(draw["stop_seqs_len"], M, longest_text=H + T - 1)

    accepted, plants = _accepted_and_plants(slots, T, S)
    # The last plant often starts just after the prompt, or on its last token, where it must not count.
    tight = spans[every, plants[-1][0]] - plants[-1][1] + slots.choice([-1, -1, 0, 0, 1])
    earlier = mix(slots, 0.35, tight.clip(0, H), within(slots, 0, H))
    prompt = within(draw["prompt_lens"], 0, H - earlier)
    filled = prompt + earlier
    tape = _text(slots.shaped(B, H + T), letters)
    for share, (rows, cuts) in zip(_PLANTED_SHARES, plants, strict=True):
        _plant(slots, tape, tables[every, rows], spans[every, rows] * slots.flags(share), filled + cuts)

    stopped = some(draw["stop_flags"])
    unbound = stopped & slots.flags(0.3)
    tokens = np.take_along_axis(tape, filled[:, None] + np.arange(T), axis=1)
    ends, least = draw["end_ids"], draw["min_tokens"]
    stale = mix(slots.shaped(B, 1), 0.25, -1, draw["token_ids_all"].choice(tables.ravel()))
    return {
        "accept_tokens": tokens,
        "accept_num": np.where(unbound, draw["accept_num"].integers(), accepted),
        "token_ids_all": np.where(np.arange(H) < filled[:, None], tape[:, :H], stale),
        "prompt_lens": prompt,
        "step_idx": np.where(unbound, slots.integers(-(2**62), 2**62), earlier),
        "stop_flags": stopped,
        "seq_lens": lengths(draw["seq_lens"]),
        "stop_seqs": tables,
        "stop_seqs_len": stated_spans,
        "end_ids": mix(ends, 0.1, ends.choice(tokens), distinct_tokens(ends)),
        "min_tokens": mix(least, 0.5, 0, mix(least, 0.75, least.near(earlier + accepted), least.integers())),
    }


def _letters(source: Source) -> Array:
    """With two or three letters, sequences overlap, repeat and share their ends by chance. With none, they never do."""
    return distinct_tokens(source.shaped(source.pick((0, 0, 0, 2, 3)), dtype=np.int64))


def _spans(sizes: Source, width: int, longest_text: int) -> tuple[Array, Array]:
    """The sequences' lengths as they are planted, and as the op is told them: a few disabled, and a few longer."""
    longest = min(width, max(longest_text, 1))
    spans = mix(sizes, 0.35, sizes.uniform(1, min(width, 3)), mix(sizes, 0.25, longest, within(sizes, 1, longest)))
    disabled = mix(sizes, 0.5, 0, mix(sizes, 0.6, -spans, sizes.integers(high=-1)))
    return spans, mix(sizes, 0.15, disabled, mix(sizes, 0.05, width, spans))


def _accepted_and_plants(slots: Source, width: int, rows: int) -> tuple[Array, list[tuple[Array, Array]]]:
    """A plant is a row of the table, and the cut at which that sequence ends."""
    accepted = mix(slots, 0.7, within(slots, min(2, width), width), within(slots, 0, width))
    plants = [(within(slots, 0, rows - 1), _cuts(slots, accepted, width)) for _ in _PLANTED_SHARES]
    # A sequence that appears twice must hit at its first appearance.
    plants[0] = (mix(slots, 0.3, plants[-1][0], plants[0][0]), plants[0][1])
    return accepted, plants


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
