"""The process-wide settings of frameworks, which one op must not leave changed for the next."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

# An older switch also sets the newer ones that replace it, so it comes before them.
_TORCH_SWITCHES = (
    "backends.fp32_precision",
    "backends.cuda.matmul.fp32_precision",
    "backends.cuda.matmul.allow_fp16_accumulation",
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "backends.cudnn.allow_tf32",
    *(f"backends.{each}.fp32_precision" for each in ("cudnn", "cudnn.conv", "cudnn.rnn")),
    "backends.cudnn.benchmark",
    "backends.cudnn.deterministic",
    "backends.cudnn.enabled",
    "backends.mkldnn.enabled",
    *(f"backends.mkldnn.{each}.fp32_precision" for each in ("matmul", "conv", "rnn")),
    "npu.matmul.allow_hf32",
    "npu.conv.allow_hf32",
)
_ATTENTION_BACKENDS = ("flash", "mem_efficient", "math", "cudnn")
_SMALLEST_SUBNORMAL = 5e-324
# The processor's whole floating-point state, as it was when each mode was seen.
_processor_states: dict[tuple[bool, int], Any] = {}


@dataclass(frozen=True)
class Setting:
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]


def read_settings() -> dict[str, Any]:
    """Return the settings of the processor, and of the frameworks that this process has imported.

    A setting that their version lacks is left out.
    """
    values = {}
    for setting in _settings():
        with suppress(Exception):
            values[setting.name] = setting.read()
    return values


def settings_for(backend: str) -> dict[str, Any]:
    """Return the settings that a worker of this backend can take.

    Another framework's values would make it import that framework.
    """
    return {name: value for name, value in read_settings().items() if name.partition(" ")[0] in ("numpy", backend)}


def write_settings(values: dict[str, Any]) -> None:
    if not values:
        return
    for setting in _settings():
        if setting.name in values:
            setting.write(values[setting.name])


def _settings() -> Iterator[Setting]:
    yield Setting("processor", _read_processor, _write_processor)
    for name, settings_of in (("numpy", _of_numpy), ("torch", _of_torch), ("paddle", _of_paddle)):
        # A framework that is not imported is None here, and one that is halfway through its import lacks functions.
        with suppress(AttributeError):
            yield from settings_of(sys.modules.get(name))


def _read_processor() -> tuple[bool, int]:
    """Whether subnormals are flushed to zero, and the rounding mode."""
    library = ctypes.pythonapi
    mode = (_SMALLEST_SUBNORMAL * 2 == 0, library.fegetround())
    if mode not in _processor_states:
        _processor_states[mode] = ctypes.create_string_buffer(64)
        library.fegetenv(_processor_states[mode])
    return mode


def _write_processor(mode: tuple[bool, int]) -> None:
    ctypes.pythonapi.fesetenv(_processor_states[mode])


def _of_numpy(numpy: Any) -> Iterator[Setting]:
    yield Setting("numpy errors", numpy.geterr, lambda handling: numpy.seterr(**handling))


def _of_torch(torch: Any) -> Iterator[Setting]:
    def write_device(device: Any) -> None:
        torch.set_default_device(None if device.type == "cpu" else device)

    yield Setting("torch dtype", torch.get_default_dtype, torch.set_default_dtype)
    yield Setting("torch device", torch.get_default_device, write_device)
    yield Setting("torch gradients", torch.is_grad_enabled, torch.set_grad_enabled)
    yield Setting("torch threads", torch.get_num_threads, torch.set_num_threads)
    yield Setting("torch determinism", torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms)
    yield Setting("torch matmul", torch.get_float32_matmul_precision, torch.set_float32_matmul_precision)
    for kind in ("cpu", "cuda"):
        read, write = partial(torch.is_autocast_enabled, kind), partial(torch.set_autocast_enabled, kind)
        yield Setting(f"torch autocast on {kind}", read, write)
    for path in _TORCH_SWITCHES:
        *owners, switch = path.split(".")
        with suppress(AttributeError):
            owner = reduce(getattr, owners, torch)
            yield Setting(f"torch {path}", partial(getattr, owner, switch), partial(setattr, owner, switch))
    cuda = torch.backends.cuda
    for name in _ATTENTION_BACKENDS:
        yield Setting(
            f"torch {name} attention", getattr(cuda, f"{name}_sdp_enabled"), getattr(cuda, f"enable_{name}_sdp")
        )
    read, write = cuda.fp16_bf16_reduction_math_sdp_allowed, cuda.allow_fp16_bf16_reduction_math_sdp
    yield Setting("torch sums of attention", read, write)
    if native := getattr(sys.modules.get("torch_npu"), "_C", None):
        # Its public form cannot go back to being unset.
        yield Setting(
            "torch npu.matmul.cube_math_type",
            lambda: (native._npu_getOption("CUBE_MATH_TYPE") or b"").decode(),
            lambda value: native._npu_setOption({"CUBE_MATH_TYPE": value}),
        )


def _of_paddle(paddle: Any) -> Iterator[Setting]:
    def write_mode(is_dynamic: bool) -> None:
        if is_dynamic:
            paddle.disable_static()
        else:
            paddle.enable_static()

    yield Setting("paddle mode", paddle.in_dynamic_mode, write_mode)
    yield Setting("paddle dtype", paddle.get_default_dtype, paddle.set_default_dtype)
    yield Setting("paddle gradients", paddle.is_grad_enabled, paddle.set_grad_enabled)
    translator = paddle.jit.dy2static.program_translator.ProgramTranslator()
    yield Setting("paddle to_static", lambda: translator.enable_to_static, paddle.jit.enable_to_static)
    core = paddle.base.core
    for name in (name for name in ("cublas", "cudnn") if hasattr(core, f"get_{name}_switch")):
        yield Setting(
            f"paddle TF32 in {name}", getattr(core, f"get_{name}_switch"), getattr(core, f"set_{name}_switch")
        )
    flags = paddle.base.core.globals()
    for name in filter(flags.is_public, flags.keys()):
        yield Setting(f"paddle {name}", partial(flags.__getitem__, name), partial(flags.__setitem__, name))
