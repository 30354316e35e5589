"""Compiling C++ into a shared library, once, in the user's cache."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from conformance.model.errors import Unavailable, UsageError

_FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-w"]
_LOCAL_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
_MOST_ERROR_LINES = 15


def cache_folder() -> Path:
    return Path(os.environ.get("CONFORMANCE_CACHE") or user_cache_path("op-conformance"))


def build_library(source: Path, flags: Sequence[str], header_folders: Sequence[Path], salt: bytes) -> Path:
    """The library sits alone in its folder, which is named after everything that went into it."""
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    flags = [*_FLAGS, *flags, *shlex.split(os.environ.get("CXXFLAGS", ""))]
    key = hashlib.sha256(repr((compiler, flags, platform.machine())).encode() + salt)
    for file in _with_local_headers(source, header_folders):
        key.update(file.read_bytes())
    folder = cache_folder() / f"{source.stem}-{key.hexdigest()[:16]}"
    library = folder / "library.so"
    if library.exists():
        return library
    if shutil.which(compiler[0]) is None:
        raise Unavailable(f"{source.name} needs a C++ compiler, and {compiler[0]} is not on the PATH")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not library.exists():
            partial = Path(f"{folder}.{os.getpid()}.partial")
            command = [*compiler, str(source.resolve()), *flags, "-o", str(partial)]
            built = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if built.returncode:
                errors = "\n".join(built.stderr.splitlines()[:_MOST_ERROR_LINES])
                raise UsageError(f"{source} does not compile:\n{errors}")
            partial.replace(library)
    return library


def _with_local_headers(source: Path, header_folders: Sequence[Path]) -> list[Path]:
    files = [source.resolve()]
    for file in files:
        for name in _LOCAL_INCLUDE.findall(file.read_bytes()):
            candidates = [(folder / os.fsdecode(name)).resolve() for folder in (file.parent, *header_folders)]
            files += [header for header in candidates if header.is_file() and header not in files][:1]
    return files
