"""A STAND-IN for Ascend's torch_npu, for tests. It holds none of the vendor's code, and computes on the CPU.

With the folder above on `PYTHONPATH`, torch has one device named `npu`. `STAND_IN_CHIP` starts its name.
"""

import os
from types import ModuleType, SimpleNamespace

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from . import graphs, stream

__version__ = "0+stand.in"

npu = ModuleType("torch.npu")
npu.is_available = npu.is_initialized = lambda: True
npu.device_count = lambda: 1
npu.current_device = lambda: 0
npu.set_device = npu.manual_seed_all = lambda _: None
npu._is_in_bad_fork = lambda: False
npu.get_rng_state = lambda device=None: torch.get_rng_state()
npu.set_rng_state = lambda state, device=None: None
npu.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
npu.get_device_name = lambda index=None: f"{os.environ.get('STAND_IN_CHIP', 'Ascend910B4')} (a stand-in on the CPU)"
npu.synchronize = stream.synchronize
npu.is_current_stream_capturing = stream.is_capturing
npu.matmul, npu.conv = SimpleNamespace(allow_hf32=False), SimpleNamespace(allow_hf32=True)
npu.NPUGraph = graphs.NPUGraph
_setup_privateuseone_for_python_backend("npu", npu)

from . import aten, ops  # noqa: E402, F401


def npu_format_cast(tensor, number):
    tensor = tensor.clone()
    tensor.stand_in_format = number
    return tensor


def get_npu_format(tensor):
    return getattr(tensor, "stand_in_format", 2)


npu_add_rms_norm = torch.ops.npu.npu_add_rms_norm
npu_prompt_flash_attention = torch.ops.npu.npu_prompt_flash_attention
_npu_paged_attention = torch.ops.atb._npu_paged_attention
