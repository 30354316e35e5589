"""One call of `get_padding_offset`, as a usual test would make it."""

from ..values import Values


def example():
    draw = Values(start=67_877, spare=42_775)
    lengths = draw.integers(1, 128, 8)
    given = {"input_ids": draw.tokens(8, 128), "seq_len": lengths, "draft_tokens": None, "seq_lens_encoder": None}
    return {**given, "cpu_token_num": int(lengths.sum())}
