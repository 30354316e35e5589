"""The binding to FastDeploy's XPU ops, which all live in one module."""

import importlib
import importlib.util
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from conformance import Implementation, Limits, LoadRequest, Unavailable, loader

from ._decode_loop import Array

Kernel: TypeAlias = Callable[..., Any]
# From a call's tensors, by name, to other values for some read-only ones. They must give the same results.
SafeValues: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Array]]

FORK_REVISION = "8c3513a4 of fmiao2372/FastDeploy"

_MODULE = "fastdeploy.model_executor.ops.xpu"
_LIBRARY = f"{_MODULE}.fastdeploy_ops"
_OUR_NAMES = {"topp": "top_p"}  # the declaration of speculate_verify says why
_LIMITS = Limits("FastDeploy computes row offsets in 32 bits", without=["giant"])


class _Form(NamedTuple):
    """A build has this form of an op if its op `witness` takes `argument`, or with `is_taken` false, lacks it."""

    label: str
    witness: str
    argument: str
    is_taken: bool


_OTHER_FORMS = {
    "get_padding_offset": _Form("cum_offsets", "get_padding_offset", "cum_offsets", is_taken=True),
    "update_inputs": _Form("no_stop_nums", "update_inputs", "stop_nums", is_taken=False),
    "draft_model_update": _Form("cu_seqlens", "draft_model_update", "cu_seqlens_q_output", is_taken=True),
    "speculate_set_stop_value_multi_seqs": _Form(
        "per_slot", "speculate_set_stop_value_multi_seqs", "token_ids_all", is_taken=True
    ),
    # This op kept its signature. `update_inputs` lost an argument within days of the change.
    "speculate_set_value_by_flags_and_idx": _Form("clears_stopped", "update_inputs", "stop_nums", is_taken=False),
}


def implementations(
    name: str, revision: str, takes_cpu_tensors: bool, safe_values: SafeValues | None = None
) -> list[Implementation]:
    """What each FastDeploy op has: its reference, our C++ op in `kernel.cc`, and the binding to that revision.

    `safe_values` replace the values that the XPU kernel would turn into addresses outside its buffers.
    """
    binding = loader(lambda request: _bind(request, revision, safe_values))
    targets = ["paddle:xpu", "paddle:cpu"] if takes_cpu_tensors else ["paddle:xpu"]
    return [
        Implementation("reference"),
        Implementation("cpp", f"kernel.cc:{name.replace('.', '_')}", targets=["paddle:cpu", "paddle:sim"]),
        Implementation("fastdeploy", binding, targets=targets, limits=_LIMITS),
    ]


def device_kernels(name: str) -> list[Implementation]:
    """Our own sources in the op's folders `cuda` and `xpu`, which run in the emulator."""
    return [Implementation(dialect, f"{dialect}/:{name}", targets=["paddle:sim"]) for dialect in ("cuda", "xpu")]


def _bind(request: LoadRequest, revision: str, safe_values: SafeValues | None) -> Kernel:
    name = request.op.partition(".")[0]
    kernel = _exported(name)
    if kernel is None:
        raise Unavailable(f"this FastDeploy has no op {name} in {_MODULE}; we pin revision {revision}")
    if name in _OTHER_FORMS:
        _require_form(request.op, name, _OTHER_FORMS[name])
    theirs = _argument_names(kernel)
    theirs = theirs and tuple(_OUR_NAMES.get(each, each) for each in theirs)
    if theirs is not None and theirs != request.arguments:
        differences = _differences(theirs, request.arguments)
        raise Unavailable(f"FastDeploy's {name} has another signature: {differences}; we pin revision {revision}")
    if safe_values and request.target.device != "cpu":
        return lambda *arguments: _call_safely(
            kernel, dict(zip(request.arguments, arguments, strict=True)), safe_values
        )
    return lambda *arguments: kernel(*arguments)


def _require_form(wanted: str, name: str, other: _Form) -> None:
    """Never guess the form: given another form's offsets, a kernel would access wild addresses."""
    witness = _exported(other.witness)
    arguments = _argument_names(witness) if witness else None
    if arguments is None:
        raise Unavailable(
            f"cannot tell which form of {name} this FastDeploy has: the arguments of its {other.witness} are unknown"
        )
    is_taken = other.argument in arguments
    installed = f"{name}.{other.label}" if is_taken == other.is_taken else name
    if installed != wanted:
        sign = f"its {other.witness} {'takes' if is_taken else 'lacks'} {other.argument}"
        raise Unavailable(f"this FastDeploy has another form of the op: {sign}, so see {installed}")


def _call_safely(kernel: Kernel, arguments: dict[str, Any], safe_values: SafeValues) -> Any:
    """A tensor that is safe as it is keeps its place, between guard zones. Any other is replaced by a copy."""
    paddle = importlib.import_module("paddle")
    safe = {
        name: values
        for name, values in safe_values(arguments).items()
        if not np.array_equal(values, arguments[name].numpy())
    }
    copies = {name: paddle.to_tensor(values, place=arguments[name].place) for name, values in safe.items()}
    returned = kernel(*(arguments | copies).values())
    paddle.device.synchronize()
    for name, copy in copies.items():
        if not np.array_equal(copy.numpy(), safe[name]):
            raise RuntimeError(f"The kernel changed {name}, which it may only read.")
    return returned


def _exported(name: str) -> Kernel | None:
    kernel: Kernel | None = getattr(_import_ops(), name, None)
    if kernel is None:
        # FastDeploy only logs a failure to load its library, and then exports nothing.
        try:
            importlib.import_module(_LIBRARY)
        except Exception as error:
            raise Unavailable(f"FastDeploy is installed, but its XPU library does not load: {error!r}") from error
    return kernel


def _import_ops() -> Any:
    spec = importlib.util.find_spec("fastdeploy")
    if spec is None:
        raise Unavailable("FastDeploy is not installed")
    # Looking is safer than importing what may be a stranger's package.
    if not any(Path(folder, "model_executor").is_dir() for folder in spec.submodule_search_locations or ()):
        raise Unavailable(
            "the installed `fastdeploy` has no model_executor: it is PyPI's unrelated package of that name, or 1.x, "
            "and not PaddlePaddle's FastDeploy 2"
        )
    try:
        return importlib.import_module(_MODULE)
    except Exception as error:
        raise Unavailable(f"FastDeploy is installed, but its XPU ops cannot be imported: {error!r}") from error


def _argument_names(kernel: Kernel) -> tuple[str, ...] | None:
    try:
        parameters = inspect.signature(kernel).parameters.values()
    except (TypeError, ValueError):
        return _documented_names(kernel.__doc__ or "")
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    return tuple(parameter.name for parameter in parameters)


def _documented_names(docstring: str) -> tuple[str, ...] | None:
    """A pybind11 function has its signature on its docstring's first line, with `arg0` for a missing name."""
    names = tuple(re.findall(r"(?:\(|, )(\w+): ", docstring.partition("\n")[0]))
    return names if names and "arg0" not in names else None


def _differences(theirs: tuple[str, ...], ours: tuple[str, ...]) -> str:
    added, dropped = [name for name in theirs if name not in ours], [name for name in ours if name not in theirs]
    parts = [f"it {verb} {', '.join(names)}" for verb, names in (("adds", added), ("lacks", dropped)) if names]
    return " and ".join(parts) or f"it takes the same arguments in the order {', '.join(theirs)}"
