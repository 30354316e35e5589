from pathlib import Path
from typing import Any

import numpy as np

from .._opencl import build_kernel, require_dense

GROUP = 64


def speculate_update_v3(*tensors: Any) -> None:
    require_dense(*tensors)
    draft_tokens, stop_flags, seq_lens_this_time = tensors[3], tensors[7], tensors[8]
    queue = draft_tokens.queue
    kernel = build_kernel(queue.context, Path(__file__).with_name("kernel.cl"), "speculate_update_v3", f"GROUP={GROUP}")
    sizes = (stop_flags.size, seq_lens_this_time.size, draft_tokens.shape[1])
    kernel(queue, (GROUP,), (GROUP,), *(tensor.data for tensor in tensors), *map(np.int64, sizes))
