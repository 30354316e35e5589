"""One call of `prompt_flash_attention`, as a usual test would make it."""

from ..values import Values


def example():
    draw = Values(start=343_213, spare=343_212)
    return {
        "query": draw.normal(2, 32, 512),
        "key": draw.normal(2, 64, 256),
        "value": draw.normal(2, 64, 256),
        "atten_mask": draw.flags(2, 32, 64),
        "quant_scale2": None,
        "quant_offset2": None,
        "num_heads": 8,
        "num_key_value_heads": 4,
        "scale_value": 0.125,
    }
