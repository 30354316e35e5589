"""Device tensors. Each lies on a CPU storage, so it has a real address, and its views share it."""

import torch

CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def is_on_device(value):
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def on_host(tensor):
    """A CPU tensor on a device tensor's memory."""
    memory = tensor.untyped_storage().memory
    return torch.empty(0, dtype=tensor.dtype).set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def on_device(tensor):
    """A device tensor on a CPU tensor's memory."""
    return point_at(torch._C._acc.create_empty_tensor((0,), tensor.dtype), tensor)


def point_at(device_tensor, host_tensor):
    memory = host_tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), torch.device("npu", 0), memory.nbytes())
    storage.memory = memory  # which also keeps it alive
    layout = host_tensor.storage_offset(), host_tensor.shape, host_tensor.stride()
    torch.ops.aten.set_.source_Storage_storage_offset.redispatch(CPU_KERNEL, device_tensor, storage, *layout)
    return device_tensor
