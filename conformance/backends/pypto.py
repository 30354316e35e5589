"""Running the kernels of Ascend's pypto on a CPU, in the graph interpreter that it has for its own checks.

All that this file uses of pypto is private, so it takes one version only.
"""

import ctypes
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from filelock import FileLock

from conformance.backends.cxx import cache_folder
from conformance.spec.errors import CannotCall, Unavailable
from conformance.spec.implementation import Loader, LoadRequest
from conformance.spec.target import Target
from conformance.spec.text import short_hash

VERSION = "0.2.0"
_TORCH_CPU = Target("torch", "cpu")


def pypto_loader(build: Callable[[LoadRequest], Callable[..., Any]]) -> Loader:
    """Like `loader`, for a `build` that imports and returns a kernel of Ascend's pypto.

    On `torch:cpu`, each `pypto.frontend.jit` kernel then runs in pypto's graph interpreter. That is an emulation, and
    says nothing about the code for the NPU. It needs pypto 0.2.0 and CMake. On any other target, nothing is changed.
    """

    def prepared(request: LoadRequest) -> Callable[..., Any]:
        if request.target == _TORCH_CPU:
            _interpret_kernels()
        return build(request)

    return Loader(prepared, emulates_on=_TORCH_CPU)


@cache
def _interpret_kernels() -> None:
    try:
        installed = metadata.version("pypto")
    except metadata.PackageNotFoundError:
        raise Unavailable(
            f"pypto is not installed; its licence forbids us to bundle it, so install {VERSION}"
        ) from None
    if installed != VERSION:
        raise Unavailable(f"pypto {installed} is installed, and only {VERSION} can be interpreted on a CPU")
    # A kernel's file often imports this, and never uses it on a CPU.
    if importlib.util.find_spec("torch_npu") is None:
        sys.modules["torch_npu"] = ModuleType("torch_npu")
    # Otherwise it writes its logs to the working directory.
    os.environ.setdefault("TILE_FWK_OUTPUT_DIR", str(cache_folder() / "pypto-logs"))
    ctypes.CDLL(str(_calculator()), ctypes.RTLD_GLOBAL)
    wrapper = import_module("pypto.frontend.parser.entry").JitCallableWrapper
    wrapper._execute_kernel = _interpret
    # pypto's own would fetch the inputs from an NPU, and give zeros without one.
    wrapper._setup_verify_data = staticmethod(_hand_over)


def _calculator() -> Path:
    """Return the library through which the interpreter computes with torch.

    It is kept in our cache, because pypto would build it again in each process.
    """
    manager = import_module("pypto._utils").BuildOnlineManager()
    torch = manager._TorchContext()
    library = cache_folder() / f"pypto-{short_hash(VERSION, torch.torch_version, torch.torch_root_dir)}/calculator.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_suffix(".lock")), TemporaryDirectory() as folder:
        if not library.exists():
            cmake = manager._CMakeContext()
            job = cmake.CompileContext(src_dir=manager.pkg_lib_dir / "calculator", tmp_dir=Path(folder))
            job.cfg_cmd_ext = (
                f"-DPY3_MOD_TORCH_VERSION={torch.torch_version} -DPY3_MOD_TORCH_ROOT_PATH={torch.torch_root_dir} "
                f"-DPY3_MOD_TORCH_C_GLIBCXX_USE_CXX11_ABI={torch.torch_c_use_cxx11_abi}"
            )
            built = cmake.compile(ctx=job) / "lib/libtile_fwk_calculator.so"
            Path(shutil.copy(built, library.with_suffix(".partial"))).replace(library)
    return library


def _hand_over(tensors: Sequence[Any]) -> None:
    """Give the interpreter the tensors, as its inputs and as its expected values.

    It saves a result only where it has an expected value. Any value will do.
    """
    data = import_module("pypto.runtime")._pto_to_tensor_data
    import_module("pypto").pypto_impl.SetVerifyData(data(tensors), [], data(tensors))


def _interpret(kernel: Any, tensors: Sequence[Any], definitions: Sequence[Any]) -> None:
    pypto = import_module("pypto")
    if not all(each.is_contiguous() for each in tensors):
        raise ValueError("pypto takes only contiguous tensors")
    with TemporaryDirectory() as folder, pypto.options("jit_scope"):
        kernel._host_options["compile_stage"] = pypto.CompStage.TENSOR_GRAPH
        kernel._verify_options = {
            "enable_pass_verify": True,
            "pass_verify_save_tensor_dir": folder,
            "pass_verify_pass_filter": [],
        }
        kernel._set_config_option()
        # An earlier call may have left its program behind.
        import_module("pypto._controller").Controller.end_function()
        pypto.pypto_impl.Reset()
        pypto.pypto_impl.DeviceInit()
        try:
            kernel.compile(kernel._convert_tensors_with_metadata(tensors, definitions))
        except Exception as error:
            # The graph was made, so the kernel may well run on an NPU.
            if any(each.stat().st_size for each in Path(folder).rglob("verify_exception.log")):
                raise CannotCall(f"pypto's interpreter cannot run this call: {str(error).splitlines()[-1]}") from error
            raise
        for number, tensor in enumerate(tensors):
            files = [each for each in Path(folder).rglob(f"tensor_graph~{number}~*.data") if "golden" not in each.name]
            if len(files) != 1 or files[0].stat().st_size != tensor.nbytes:
                raise CannotCall(f"pypto's interpreter saved no result for {definitions[number].name}")
            ctypes.memmove(tensor.data_ptr(), files[0].read_bytes(), tensor.nbytes)
