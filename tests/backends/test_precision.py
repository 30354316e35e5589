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


def test_cudnn_is_named_where_its_older_switch_cannot_be_read_and_under_paddle(monkeypatch):
    parts = {name: SimpleNamespace(fp32_precision=each) for name, each in (("conv", "tf32"), ("rnn", "ieee"))}
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(backends=SimpleNamespace(cudnn=SimpleNamespace(**parts))))
    assert "TF32 in cuDNN" in switches_on(Target("torch", "cuda", 0))
    parts["conv"].fp32_precision = "ieee"
    assert "TF32 in cuDNN" not in switches_on(Target("torch", "cuda", 0))
    core = SimpleNamespace(get_cublas_switch=lambda: False, get_cudnn_switch=lambda: True)
    monkeypatch.setitem(sys.modules, "paddle", SimpleNamespace(base=SimpleNamespace(core=core)))
    assert switches_on(Target("paddle", "gpu", 0)) == ("TF32 in Paddle's cuDNN",)


def test_our_paddle_matmul_sets_the_xpus_variable_only_for_float32(cli):
    kernel = """
        import os
        from conformance import find_op
        from conformance.workers.loading.sources import import_source

        ours = import_source(next(x.source for x in find_op("batch_matmul").implementations if x.name == "paddle"))

        def matmul(x1, x2):
            result = ours(x1, x2)
            assert ("XPU_PADDLE_FC_FLOAT" in os.environ) == str(x1.dtype).endswith("float32")
            return result
    """
    cli.write("noting.py", kernel)
    cli("run", "batch_matmul", "--impl", "noting.py:matmul", "--target", "paddle:cpu", "--level", "quick").expect(0)
