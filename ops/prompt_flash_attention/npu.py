from collections.abc import Callable
from typing import Any

import torch

from conformance import LoadRequest, loader

from .._torch_npu import find_op

# With a mask, the default window is causal. Opening it both ways lets the mask alone decide.
WHOLE_SEQUENCE = 2**31 - 1
# In both modes the mask decides. The documented one computes float16 with less precision than the op's contract asks
# for, and torch_npu's source takes 10 for the same mode in high precision. Other dtypes have only one precision.
DEFAULT_MASK, PRECISE_DEFAULT_MASK = 0, 10


@loader
def prompt_flash_attention(request: LoadRequest) -> Callable[..., Any]:
    kernel = find_op("npu_prompt_flash_attention")

    def call(query: Any, key: Any, value: Any, **options: Any) -> Any:
        """The op's other arguments have the vendor's own names."""
        mode = PRECISE_DEFAULT_MASK if query.dtype == torch.float16 else DEFAULT_MASK
        window = {"sparse_mode": mode, "pre_tokens": WHOLE_SEQUENCE, "next_tokens": WHOLE_SEQUENCE}
        return kernel(query, key, value, input_layout="BSH", **window, **options)

    return call
