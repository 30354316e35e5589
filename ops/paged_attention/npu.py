from collections.abc import Callable
from contextlib import suppress
from typing import Any

from conformance import LoadRequest, Unavailable, loader

from .._torch_npu import find_op


@loader
def paged_attention(request: LoadRequest) -> Callable[..., None]:
    kernel = find_op("_npu_paged_attention")
    try:
        # The op exists even without its library. A call looks for the library before it rejects the arguments.
        with suppress(RuntimeError, TypeError):
            kernel()
    except OSError as error:
        cause = error.__cause__ or error
        raise Unavailable(f"_npu_paged_attention needs libatb.so, from Ascend's NNAL package: {cause}") from error

    def call(
        query: Any,
        key_cache: Any,
        value_cache: Any,
        block_table: Any,
        context_lens: Any,
        out: Any,
        num_kv_heads: int,
        num_heads: int,
        scale_value: float,
    ) -> None:
        # The vendor wants every entry to name a block, even those past a sequence's end. Ours may hold anything.
        table = block_table.clamp(0, len(key_cache) - 1)
        kernel(query, key_cache, value_cache, num_kv_heads, num_heads, scale_value, table, context_lens, out)

    return call
