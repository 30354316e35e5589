"""torch's built-in ops on the device, by way of their CPU kernels."""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from . import stream
from .memory import CPU_KERNEL, is_on_device, on_device, on_host, point_at

aten = torch.ops.aten
_VIEWS = (aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default)
_TAKE_HOST_INDICES = (aten.index, aten.index_put_, aten._index_put_impl_)


def _for_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return on_host(value) if is_on_device(value) else value


def launch(kernel, *args, **kwargs):
    """Run a CPU kernel on device tensors, unless the queue drops it or a graph records it."""
    given = tree_leaves((args, kwargs))
    args, kwargs = tree_map(_for_cpu, (args, kwargs))
    pairs = [pair for pair in zip(given, tree_leaves((args, kwargs)), strict=True) if is_on_device(pair[0])]
    takes_effect = stream.accepts_work() and not stream.is_capturing()
    contents = [] if takes_effect else [(host.untyped_storage(), host.untyped_storage().clone()) for _, host in pairs]
    result = kernel(*args, **kwargs)
    for storage, before in contents:
        if storage.nbytes() == before.nbytes():
            storage.copy_(before)
    if stream.is_capturing():
        stream.record(partial(_run_again, kernel, args, kwargs, result))

    def for_device(host):
        tensor = next((tensor for tensor, alias in pairs if alias is host), None)
        if tensor is None:
            return on_device(host if takes_effect else host.zero_())
        # The kernel may have resized an `out` argument.
        return tensor if tensor.shape == host.shape else point_at(tensor, host)

    return tree_map_only(torch.Tensor, for_device, result)


def _run_again(kernel, args, kwargs, recorded):
    for old, new in zip(tree_leaves(recorded), tree_leaves(kernel(*args, **kwargs)), strict=True):
        if isinstance(old, torch.Tensor):
            old.copy_(new)


def _fallback(op, *args, **kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    if op.overloadpacket not in _TAKE_HOST_INDICES and any(each.dim() and each.is_cpu for each in tensors):
        raise RuntimeError(f"{op} was given tensors on both npu:0 and cpu")
    return launch(op, *args, **kwargs)


def _allocate(op, *args, **kwargs):
    return on_device(op(*args, **{**kwargs, "device": "cpu"}))


def _copy(source, destination, non_blocking=False):
    if is_on_device(source) and is_on_device(destination):
        return launch(torch.Tensor.copy_, destination, source)
    # A copy to or from the host waits for the queue, and does not go through it.
    stream.synchronize()
    if is_on_device(source) and "float8" in str(source.dtype) and not source.is_contiguous():
        raise RuntimeError("the stand-in has no kernel that makes a float8 tensor dense")
    _for_cpu(destination).copy_(_for_cpu(source))
    return destination


def _resize(tensor, shape, memory_format=None):
    return point_at(tensor, on_host(tensor).resize_(shape))


_library = torch.library.Library("aten", "IMPL")
for _op in _VIEWS:
    _library.impl(_op, partial(_op.redispatch, CPU_KERNEL), "PrivateUse1")
for _op in (aten.empty.memory_format, aten.empty_strided.default):
    _library.impl(_op, partial(_allocate, _op), "PrivateUse1")
_library.impl("_copy_from", _copy, "PrivateUse1")
_library.impl("resize_", _resize, "PrivateUse1")
_everything_else = torch.library.Library("_", "IMPL")
_everything_else.fallback(_fallback, "PrivateUse1")
