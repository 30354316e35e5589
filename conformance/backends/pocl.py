"""Making the PoCL wheel compile on processors that are newer than it.

The wheel (PoCL 3.0, the last) holds an LLVM that calls an unknown processor `generic`, and then refuses to compile for
that name. No setting overrides it, so this replaces the name in the driver's record of the device, in our own process.
"""

import ctypes
import os
from pathlib import Path
from typing import Any

_UNKNOWN = b"generic\0"
_RECORD_BYTES = 2048
# PoCL picks its library of built-ins by the same features, and the two must agree.
_NAMES_BY_FEATURE = {"avx512f": b"skylake-avx512", "avx2": b"haswell", "sse2": b"x86-64"}


def name_unknown_processor(device: Any) -> None:
    if not device.driver_version.startswith("3.0") or not Path("/proc/self/mem").exists():
        return
    features = set(Path("/proc/cpuinfo").read_text().split())
    name = next((name for feature, name in _NAMES_BY_FEATURE.items() if feature in features), None)
    # Reading through this file turns a word that is no pointer into an error, and not a crash.
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:
        for field in range(device.int_ptr, device.int_ptr + _RECORD_BYTES, 8):
            try:
                pointer = int.from_bytes(os.pread(memory.fileno(), 8, field), "little")
                is_the_name = os.pread(memory.fileno(), len(_UNKNOWN), pointer) == _UNKNOWN
            except (OSError, OverflowError):
                continue
            if is_the_name and name:
                duplicate = ctypes.CDLL(None).strdup
                duplicate.restype = ctypes.c_void_p
                ctypes.c_void_p.from_address(field).value = duplicate(name)
                return
