"""Which basic blocks of a kernel's library have run, by the compiler's own instrumentation."""

import ctypes
from functools import cache
from pathlib import Path

import numpy as np

from conformance.backends.cxx import LIST_INPUTS, built_once, compiler, run_compiler
from conformance.spec.call import Reach
from conformance.spec.dtypes import Array

#: The function that each block calls.
HOOK = "__sanitizer_cov_trace_pc"
# Some versions of binutils name the wrong file in DWARF 5.
COMPILE_FLAGS = ["-fsanitize-coverage=trace-pc", "-gdwarf-4", "-g1"]

# By library: a byte for each offset in it. The first says that any other is set.
_tables: dict[Path, Array] = {}


@cache
def hook_object() -> Path:
    source = Path(__file__).with_suffix(".cc")
    command = [*compiler("-c", str(source), "-fPIC"), "-O2", "-fno-sanitize=all"]
    return built_once(
        source, command, "object.o", lambda output: run_compiler(source, [*command, *LIST_INPUTS, "-o", str(output)])
    )


def watch(library: Path) -> None:
    """Start to record which of the library's blocks run. It must be loaded, and have the hook."""
    if library not in _tables:
        size, mark_blocks = library.stat().st_size, ctypes.CDLL(str(library)).conformance_mark_blocks
        mark_blocks.restype = ctypes.POINTER(ctypes.c_bool)
        _tables[library] = np.ctypeslib.as_array(mark_blocks(ctypes.c_size_t(size)), (size,))


def taken() -> Reach:
    """Return the blocks that have run since the last time, each as the offset that its hook returns to."""
    reach = {}
    for library, table in _tables.items():
        if table[0]:
            offsets = np.flatnonzero(table)
            table[offsets] = False
            reach[str(library)] = frozenset((offset, 0) for offset in offsets[1:].tolist())
    return reach
