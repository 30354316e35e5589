"""The headers that stand in for a vendor's, and those that keep a framework's own from seeing a device."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from conformance.backends.cxx import cache_folder
from conformance.spec.text import short_hash

INCLUDE = Path(__file__).parent / "include"

_STAND_INS = {
    r"cuda(_runtime(_api)?|_fp16|_bf16|_fp8)?\.h|(driver|vector)_types\.h|curand(_kernel)?\.h|nvml\.h": "cuda_host.h",
    r"(device_launch_parameters|device_functions|math_constants)\.h": "cuda_host.h",
    r"cub/.*|cooperative_groups(/reduce|/scan)?\.h": "cub.h",
    r"xpu/kernel/.*": "xpu_device.h",
    r"xpu/(xdnn\w*|runtime\w*)\.h|xpu/(refactor|internal)/.*|xft/xdnn_plugin\.h": "xpu_host.h",
    r"glog/logging\.h": "logging.h",
    r"paddle/phi/backends/xpu/.*": "paddle_xpu.h",
    r"paddle/phi/(backends/gpu/.*|core/cuda_stream\.h)": "paddle.h",
    r"(ATen|c10)/cuda/.*": "torch_cuda.h",
}
_FRAMEWORKS = re.compile(r"(paddle|torch|ATen|c10)/.*")
_NOT_EMULATED = {
    r"(cutlass|cute)/.*": "CUTLASS is",
    r"mma\.h": "Matrix instructions are",
    r"cuda_(pipeline|awbarrier)\w*\.h|cooperative_groups/.*": "Asynchronous copies of CUDA are",
    r"(cublas|cudnn|cusparse|cufft|nccl|thrust/|cuda/).*": "NVIDIA's libraries are",
}
# A user's code must take its branches for a device. A framework's headers must match the library, which has none.
_ONLY_FOR_USERS = ("__CUDACC__", "__NVCC__", "__CUDA_ARCH__", "CUDA_VERSION", "PADDLE_WITH_CUDA", "PADDLE_WITH_XPU")
_ONLY_FOR_FRAMEWORKS = ("EMU_IN_FRAMEWORK", "PADDLE_WITH_CUSTOM_DEVICE")


def is_supplied(header: str) -> bool:
    return bool(_stand_in(header) or _FRAMEWORKS.fullmatch(header))


def why_not_emulated(header: str) -> str | None:
    return next((f"{what} not emulated" for name, what in _NOT_EMULATED.items() if re.fullmatch(name, header)), None)


def supplied_folder(headers: Collection[str]) -> Path:
    """Return a folder with a file for each of these headers that we supply."""
    texts = {name: _text_of(name) for name in sorted(headers) if is_supplied(name) and ".." not in name}
    folder = cache_folder() / f"headers-{short_hash(texts)}"
    for name, text in texts.items():
        if not (file := folder / name).is_file():
            file.parent.mkdir(parents=True, exist_ok=True)
            # Another worker may be reading it.
            (partial := file.with_suffix(f".{os.getpid()}")).write_text(text)
            partial.replace(file)
    return folder


def _stand_in(header: str) -> str | None:
    return next((ours for name, ours in _STAND_INS.items() if re.fullmatch(name, header)), None)


def _text_of(header: str) -> str:
    ours = _stand_in(header)
    if not _FRAMEWORKS.fullmatch(header):
        return f'#include "emulator/{ours}"\n'
    macros = (*_ONLY_FOR_USERS, *_ONLY_FOR_FRAMEWORKS)
    lines = [
        "#ifdef EMU_IN_FRAMEWORK",
        f"#include_next <{header}>",
        "#else",
        *(f'#pragma push_macro("{name}")\n#undef {name}' for name in macros),
        *(f"#define {name}" for name in _ONLY_FOR_FRAMEWORKS),
        f'#include "emulator/{"paddle" if header.startswith("paddle/") else "torch"}.h"',
        f'#include "emulator/{ours}"' if ours else f"#include_next <{header}>",
        *(f'#pragma pop_macro("{name}")' for name in macros),
        "#endif",
    ]
    return "\n".join(lines) + "\n"
