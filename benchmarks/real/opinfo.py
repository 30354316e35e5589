"""A program to capture: the first samples of each op in torch's own test database."""

import itertools
import os
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import _disable_current_modes

SAMPLES = 3

warnings.simplefilter("ignore")
device = sys.argv[1] if sys.argv[1:] else "cpu"
for info, dtype in itertools.product(op_db, (torch.float32, torch.float16, torch.bfloat16)):
    if not info.supports_dtype(dtype, device) or info.name.startswith("jiterator"):
        continue
    # A capture takes the name of the test from here.
    os.environ["PYTEST_CURRENT_TEST"] = f"op_db::{info.full_name}[{str(dtype).removeprefix('torch.')}] (call)"
    with _disable_current_modes():
        torch.manual_seed(0)
        samples = [each for each in itertools.islice(info.sample_inputs(device, dtype), 12) if each.input is not None]
    for sample in samples[:: max(1, len(samples) // SAMPLES)][:SAMPLES]:
        try:
            info(sample.input, *sample.args, **sample.kwargs)
        except (RuntimeError, NotImplementedError) as error:
            print(f"{info.full_name} in {dtype} raises {type(error).__name__}")
