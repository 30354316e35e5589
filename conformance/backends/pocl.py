"""Making the PoCL wheel compile on processors that are newer than it.

The wheel (PoCL 3.0, the last) holds an LLVM that calls an unknown processor `generic`, and then refuses to compile for
that name. No setting overrides it, so this replaces the name in the driver's record of the device, in our own process.
"""

import ctypes
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from conformance.spec.errors import Unavailable

SWITCH = "CONFORMANCE_PATCH_POCL"
_UNKNOWN = b"generic\0"
_RECORD_BYTES = 2048
# PoCL picks its library of built-ins by the same features, and the two must agree.
_NAMES_BY_FEATURE = {"avx512f": b"skylake-avx512", "avx2": b"haswell", "sse2": b"x86-64"}


def needs_patch(device: Any) -> bool:
    return _field_of_name(device) is not None


def name_unknown_processor(device: Any) -> str:
    """Patch the driver with a processor's name that it can compile for. Return what was done, for the results."""
    if os.environ.get(SWITCH) == "0":
        remedy = "install a newer driver, such as Debian's pocl-opencl-icd"
        raise Unavailable(f"PoCL 3.0 cannot compile for this processor, and {SWITCH}=0 forbids patching it; {remedy}")
    features, field = set(Path("/proc/cpuinfo").read_text().split()), _field_of_name(device)
    name = next((name for feature, name in _NAMES_BY_FEATURE.items() if feature in features), None)
    if name is None or field is None:
        raise Unavailable("PoCL 3.0 cannot compile for this processor")
    duplicate = ctypes.CDLL(None).strdup
    duplicate.restype = ctypes.c_void_p
    ctypes.c_void_p.from_address(field).value = duplicate(name)
    return f"PoCL was patched in memory, to compile for {name.decode()}"


def _field_of_name(device: Any) -> int | None:
    """Return the address of the driver's pointer to the name that it cannot compile for, or None if it has none."""
    is_the_wheel = "Portable Computing Language" in device.platform.name and device.driver_version.startswith("3.0")
    if not is_the_wheel or not Path("/proc/self/mem").exists():
        return None
    # Reading through this file turns a word that is no pointer into an error, and not a crash.
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:
        for field in range(device.int_ptr, device.int_ptr + _RECORD_BYTES, 8):
            with suppress(OSError, OverflowError):
                pointer = int.from_bytes(os.pread(memory.fileno(), 8, field), "little")
                if os.pread(memory.fileno(), len(_UNKNOWN), pointer) == _UNKNOWN:
                    return field
    return None
