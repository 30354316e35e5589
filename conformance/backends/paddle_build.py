"""Building the `sim` plug-in and Paddle C++ custom ops."""

import hashlib
import importlib.util
import os
import shlex
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from conformance.backends import blocks
from conformance.backends.cxx import build_library
from conformance.spec.errors import Unavailable, UsageError, unknown_name

#: In a worker with this variable, a source is built for speed, and not for coverage.
FOR_TIMING = "CONFORMANCE_FOR_TIMING"
_SIM = Path(__file__).parent / "sim"
_ops_by_library: dict[Path, list[str]] = {}


@cache
def paddle_folder() -> Path:
    """Find Paddle's folder without importing Paddle, which looks for plug-ins as it is imported."""
    spec = importlib.util.find_spec("paddle")
    if spec is None or spec.origin is None:
        raise Unavailable("paddle is not installed; use your vendor's build or the extra [paddle]")
    return Path(spec.origin).parent


def compile_flags() -> list[str]:
    paddle = paddle_folder()
    # A library links against Paddle's own, so another build of Paddle needs another library.
    build = hashlib.sha256((paddle / "version/__init__.py").read_bytes()).hexdigest()[:16]
    includes = [f"-I{paddle / 'include'}", f"-I{paddle / 'include/third_party'}", f"-I{_SIM}"]
    return [*includes, "-DPADDLE_NO_PYTHON", f"-DCONFORMANCE_PADDLE_BUILD={build}"]


def link_flags() -> list[str]:
    folder = paddle_folder() / "base"
    return [f"-L{folder}", "-l:libpaddle.so", f"-Wl,-rpath,{folder}"]


@cache
def sim_library() -> Path:
    return build_library(_SIM / "runtime.cc", [*compile_flags(), "-pthread"])


@cache
def enable_sim() -> None:
    os.environ["CUSTOM_DEVICE_ROOT"] = str(sim_library().parent)
    # The caching allocator would carve new tensors out of freed blocks, away from their guard pages.
    os.environ["FLAGS_free_idle_chunk"] = "1"  # noqa: SIM112
    if "paddle" in sys.modules and "sim" not in (sys.modules["paddle"].device.get_all_custom_device_type() or ()):
        raise Unavailable("Paddle was imported before the sim plug-in; open paddle:sim first, or in a worker")


def custom_op(source: Path, name: str) -> Callable[..., Any]:
    """Build a file that registers ops with `PD_BUILD_OP`, and return the op of that name."""
    if not _can_load_libraries():
        return _by_paddles_own_build(source, name)
    # Unlike -O1, this keeps each branch on its own lines.
    tuning = ["-O2"] if FOR_TIMING in os.environ else ["-Og", *blocks.COMPILE_FLAGS]
    flags = [*tuning, str(blocks.hook_object()), *compile_flags(), "-DPADDLE_WITH_CUSTOM_DEVICE"]
    library = build_library(source, [*flags, *link_flags()])
    try:
        return op_in(library, name)
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None


def _extensions() -> Any:
    return import_module("paddle.utils.cpp_extension.extension_utils")


def _can_load_libraries() -> bool:
    return all(hasattr(_extensions(), each) for each in ("load_op_meta_info_and_register_op", "_custom_api_content"))


def op_in(library: Path, name: str) -> Callable[..., Any]:
    if not _can_load_libraries():
        raise Unavailable("this Paddle lacks the private functions that load a library; we know versions 3.2 and 3.3")
    extensions = _extensions()
    if library not in _ops_by_library:
        taken = any(name in names for names in _ops_by_library.values())
        if taken:
            raise UsageError(f"two C++ files register an op named {name}, and one process can hold only one")
        _ops_by_library[library] = extensions.load_op_meta_info_and_register_op(str(library))
        blocks.watch(library)
    if name not in _ops_by_library[library]:
        raise unknown_name("op", name, _ops_by_library[library])
    # Paddle's own wrapper, as `cpp_extension.load` would write it, without the seconds that `load` takes.
    namespace: dict[str, Any] = {"__name__": f"custom_op_{name}"}
    exec(extensions._custom_api_content(name), namespace)
    kernel: Callable[..., Any] = namespace[name]
    return kernel


def _by_paddles_own_build(source: Path, name: str) -> Callable[..., Any]:
    """Build the op with `cpp_extension.load`. That is slow, but needs none of the private functions above."""
    key = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    module = import_module("paddle.utils.cpp_extension").load(
        name=f"custom_op_{key}",
        sources=[str(source)],
        extra_cxx_cflags=[f"-I{_SIM}", "-DPADDLE_WITH_CUSTOM_DEVICE", *shlex.split(os.environ.get("CXXFLAGS", ""))],
        # Its own cache does not notice a changed header.
        build_directory=tempfile.mkdtemp(prefix="conformance-build-"),
    )
    if not hasattr(module, name):
        raise UsageError(f"{source}: {unknown_name('op', name, [each for each in dir(module) if each[0] != '_'])}")
    kernel: Callable[..., Any] = getattr(module, name)
    return kernel
