"""Compile the project's CUDA sources for Paddle with the nvcc that is named. Nothing is run."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from conformance.backends.paddle_build import compile_flags

ROOT = Path(__file__).parent.parent
SOURCES = [
    *sorted(ROOT.glob("ops/**/*.cu")),
    ROOT / "conformance/fronts/cli/templates/kernel.cu.txt",
    *sorted(ROOT.glob("tests/data/emulator/cuda/*.cu")),
]

with TemporaryDirectory() as folder:
    for source in SOURCES:
        print(source.relative_to(ROOT), flush=True)
        flags = ["-std=c++17", "-arch=sm_80", "-w", "-DPADDLE_WITH_CUDA", *compile_flags()]
        subprocess.run([sys.argv[1], *flags, "-x", "cu", "-c", source, "-o", Path(folder, "kernel.o")], check=True)
