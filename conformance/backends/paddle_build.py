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

from conformance.backends.cxx import build_library
from conformance.spec.errors import Unavailable, UsageError, unknown_name

_SIM = Path(__file__).parent / "sim"
_ops_by_library: dict[Path, list[str]] = {}


@cache
def _paddle_folder() -> Path:
    """Found without importing Paddle, which looks for plug-ins as it is imported."""
    spec = importlib.util.find_spec("paddle")
    if spec is None or spec.origin is None:
        raise Unavailable("paddle is not installed; use your vendor's build or the extra [paddle]")
    return Path(spec.origin).parent


def _build(source: Path, flags: list[str]) -> Path:
    paddle = _paddle_folder()
    includes = [f"-I{paddle / 'include'}", f"-I{paddle / 'include/third_party'}", f"-I{_SIM}"]
    # The library links against Paddle's own, so another build of Paddle needs another library.
    build = hashlib.sha256((paddle / "version/__init__.py").read_bytes()).hexdigest()[:16]
    return build_library(source, [*includes, *flags, f"-DCONFORMANCE_PADDLE_BUILD={build}"])


@cache
def enable_sim() -> None:
    folder = _build(_SIM / "runtime.cc", ["-pthread"]).parent
    os.environ["CUSTOM_DEVICE_ROOT"] = str(folder)
    # The caching allocator would carve new tensors out of freed blocks, away from their guard pages.
    os.environ["FLAGS_free_idle_chunk"] = "1"  # noqa: SIM112
    if "paddle" in sys.modules and "sim" not in (sys.modules["paddle"].device.get_all_custom_device_type() or ()):
        raise Unavailable("Paddle was imported before the sim plug-in; open paddle:sim first, or in a worker")


def custom_op(source: Path, name: str) -> Callable[..., Any]:
    """The op of that name in a file that registers it with `PD_BUILD_OP`."""
    paddle = _paddle_folder()
    libraries = [f"-L{paddle / 'base'}", "-l:libpaddle.so", f"-Wl,-rpath,{paddle / 'base'}"]
    library = _build(source, ["-DPADDLE_NO_PYTHON", "-DPADDLE_WITH_CUSTOM_DEVICE", *libraries])
    extensions = import_module("paddle.utils.cpp_extension.extension_utils")
    if not all(hasattr(extensions, each) for each in ("load_op_meta_info_and_register_op", "_custom_api_content")):
        return _by_paddles_own_build(source, name)
    if library not in _ops_by_library:
        taken = any(name in names for names in _ops_by_library.values())
        if taken:
            raise UsageError(f"two C++ files register an op named {name}, and one process can hold only one")
        _ops_by_library[library] = extensions.load_op_meta_info_and_register_op(str(library))
    if name not in _ops_by_library[library]:
        raise UsageError(f"{source}: {unknown_name('op', name, _ops_by_library[library])}")
    # Paddle's own wrapper, as `cpp_extension.load` would write it, without the seconds that `load` takes.
    namespace: dict[str, Any] = {"__name__": f"custom_op_{name}"}
    exec(extensions._custom_api_content(name), namespace)
    kernel: Callable[..., Any] = namespace[name]
    return kernel


def _by_paddles_own_build(source: Path, name: str) -> Callable[..., Any]:
    """The slow and public way, for a Paddle that lacks the private functions above."""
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
