"""The ops of a torch extension, from its CUDA sources."""

import ctypes
import importlib.util
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from conformance.backends import blocks
from conformance.backends.emulator.build import Builder, BuildSettings, runtime_extension
from conformance.backends.emulator.kernel import EmulatedKernel
from conformance.backends.emulator.project import Project, Registration
from conformance.spec.errors import Unavailable
from conformance.spec.target import Target

_MODULE_MACRO, _MODULE = "TORCH_EXTENSION_NAME", "conformance_extension"
_LIBRARIES = ("c10", "torch_cpu", "torch_python")
_RENAMES = {"is_cuda": "is_cpu", "kCUDA": "kCPU", "DeviceType::CUDA": "CPU", "DispatchKey::CUDA": "CPU"}
_RENAMES |= {'"cuda"': '"cpu"', '"cuda:0"': '"cpu"', ".cuda": "cpu"}


def torch_kernel(torch: Any, source: Path, name: str, flags: Sequence[str], target: Target) -> EmulatedKernel:
    if not target.is_host:
        raise Unavailable(f"a device source is emulated, on torch:cpu. For {target}, build it and name its module")
    project, framework = Project(source), _framework(torch)
    registrations = project.registrations_with("torch", name)
    library = Builder(project, framework, flags).library([*project.given, *(each.file for each in registrations)])
    allocator = ctypes.CDLL(str(runtime_extension("torch_allocator.cc", framework)))
    function = _loaded(torch, library, registrations[0])
    blocks.watch(library)
    return EmulatedKernel(function, library, watch_allocations=allocator.emu_watch_allocations)


def _framework(torch: Any) -> BuildSettings:
    folder = Path(torch.__file__).parent
    includes = (folder / "include", folder / "include/torch/csrc/api/include", sysconfig.get_path("include"))
    defines = (f"{_MODULE_MACRO}={_MODULE}", f"_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}")
    return BuildSettings(
        folder,
        compile_flags=["-std=c++20", *(f"-I{each}" for each in includes), *(f"-D{each}" for each in defines)],
        link_flags=[f"-L{folder / 'lib'}", f"-Wl,-rpath,{folder / 'lib'}", *(f"-l{each}" for each in _LIBRARIES)],
        libraries=[folder / f"lib/lib{each}.so" for each in _LIBRARIES],
        renames=_RENAMES,
    )


def _loaded(torch: Any, library: Path, registration: Registration) -> Callable[..., Any]:
    name = _MODULE if registration.module == _MODULE_MACRO else registration.module
    if registration.is_python_module:
        spec = importlib.util.spec_from_file_location(name, library)
        assert spec is not None and spec.loader is not None
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    else:
        torch.ops.load_library(library)
        module = getattr(torch.ops, name)
    function: Callable[..., Any] = getattr(module, registration.name)
    return function
