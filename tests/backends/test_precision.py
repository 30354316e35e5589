"""Reduced precision is recorded, and named in a failure."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from conformance import In, Returned, Size, find_op, float32, op
from conformance.backends.precision import advice, switches_on
from conformance.spec.target import Target
from tests.support import messages, run

EMULATED_TF32 = """
    import torch

    def matmul(x1, x2):
        if x1.dtype == torch.float32 and torch.get_float32_matmul_precision() != "highest":
            x1, x2 = (((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) for x in (x1, x2))
        return (x1.double() @ x2.double()).to(x1.dtype)
"""
FLOAT32 = ("--level", "quick", "--case", "float32*", "--target", "torch:cpu")


def test_a_failure_of_tf32s_size_names_the_switch_and_the_results_record_it(cli):
    cli.write("right.py", EMULATED_TF32)
    cli.write("fast.py", EMULATED_TF32 + '\n    torch.set_float32_matmul_precision("high")')
    done = cli("run", "batch_matmul", "--impl", "fast.py:matmul", "--impl", "right.py:matmul", *FLOAT32)
    done.expect(1, "of the size that TF32 gives. TF32 in torch's matmul is on", "set_float32_matmul_precision")
    recorded = {
        (each["impl"], *each.get("reduced_precision", ())) for each in done.results if each["check"] == "values"
    }
    assert recorded == {("fast.py:matmul", "TF32 in torch's matmul"), ("right.py:matmul",)}


@pytest.mark.parametrize(
    "kernel",
    [lambda x1, x2: x1 @ x2 * 1.001, lambda x1, x2: x1 @ x2 + 0.3, lambda x1, x2: x1[..., 1:] @ x2[:, 1:]],
)
def test_other_faults_are_not_put_down_to_tf32(kernel):
    text = messages(run(find_op("batch_matmul"), kernel, case="float32*=17*[0-9]"))
    assert text and "TF32" not in text


def test_one_wrong_element_is_not_put_down_to_tf32():
    @op
    def total(x: In[float32, "N"]) -> Returned[float32, "y", 1]:
        return x.sum(keepdims=True)

    text = messages(run(total, lambda x: x.sum(keepdims=True) * 1.001))
    assert text and "TF32" not in text


def test_our_own_implementations_switch_it_off_whatever_the_image_says(cli):
    environment = {**os.environ, "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    done = cli("run", "batch_matmul", "--impl", "torch", *FLOAT32, env=environment).expect(0)
    assert done.document["environment"]["devices"]["torch:cpu"]["settings"] == ["TF32 in torch's matmul"]
    assert not any("reduced_precision" in each for each in done.results)


def test_an_xpu_uses_tf32_until_our_paddle_implementations_switch_it_off(monkeypatch):
    from ops._paddle import switch_tf32_off

    core = SimpleNamespace(get_cublas_switch=lambda: core.tf32, set_cublas_switch=lambda on: setattr(core, "tf32", on))
    core.tf32 = True
    monkeypatch.setitem(sys.modules, "paddle", SimpleNamespace(base=SimpleNamespace(core=core)))
    monkeypatch.setattr(os, "environ", {})
    xpu, gpu = Target("paddle", "xpu", 0), Target("paddle", "gpu", 0)
    assert "XPU_PADDLE_FC_FLOAT=1" in advice(xpu, switches_on(xpu)) and switches_on(xpu) and switches_on(gpu)
    switch_tf32_off()
    assert not switches_on(xpu) and not switches_on(gpu)


def test_tf32_is_not_blamed_on_a_cpu_whose_switches_are_off():
    def coarse(x):
        return ((np.tanh(x).view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32)

    @op(sizes={"N": Size(64, 64)})
    def tanh(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
        return np.tanh(x)

    results = run(tanh, coarse)
    assert messages(results) and "TF32" not in messages(results) and "tf32" not in {each.kind for each in results}
