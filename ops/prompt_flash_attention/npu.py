from collections.abc import Callable
from typing import Any

from conformance import LoadRequest, loader

from .._torch_npu import find_op

# With a mask, the default window is causal. Opening it both ways lets the mask alone decide.
WHOLE_SEQUENCE = 2**31 - 1


@loader
def prompt_flash_attention(request: LoadRequest) -> Callable[..., Any]:
    kernel = find_op("npu_prompt_flash_attention")

    def call(query: Any, key: Any, value: Any, **options: Any) -> Any:
        """The op's other arguments have the vendor's own names."""
        window = {"sparse_mode": 0, "pre_tokens": WHOLE_SEQUENCE, "next_tokens": WHOLE_SEQUENCE}
        return kernel(query, key, value, input_layout="BSH", **window, **options)

    return call
