"""Replaying captured calls: what is found, and what is no false alarm."""

import os
import sys

import pytest

from tests.support import ROOT


def capture(cli, program, *watch, status=0):
    cli.write("program.py", program)
    options = [word for each in watch for word in ("--watch", each)]
    return cli("capture", *options, "--out", "calls", "--", sys.executable, "program.py").expect(status)


def failed_ops(run):
    return {each["op"] for each in run.having("fail")}


TINY_MODEL = """
    import sys
    import torch

    @torch.library.custom_op("mylib::swish", mutates_args=())
    def swish(x: torch.Tensor, gain: float) -> torch.Tensor:
        return torch.nn.functional.silu(x) * (gain if x.dtype == torch.bfloat16 else 1)

    class Swish(torch.nn.Module):
        def forward(self, x):
            return swish(x, GAIN)

    torch.manual_seed(0)
    block = torch.nn.Sequential(torch.nn.LayerNorm(32), torch.nn.Linear(32, 32), Swish(), torch.nn.Dropout())
    model = torch.nn.Sequential(torch.nn.Embedding(50, 32), block).to(torch.bfloat16)
    x = model(torch.randint(50, (2, 7)))
    x = torch.nn.functional.scaled_dot_product_attention(*[x[None]] * 3, is_causal=True)
    print(x.transpose(1, 2).softmax(-1).argmax().item(), torch.empty(3).shape)
"""


@pytest.mark.parametrize("gain", [1.0, 1.1, 3.0])
def test_a_model_passes_and_an_op_that_is_wrong_in_bfloat16_is_named_with_its_layer(cli, gain):
    capture(cli, TINY_MODEL.replace("GAIN", str(gain)), "torch")
    run = cli("run", "--ops", "calls", "--target", "torch:cpu").expect(int(gain != 1), "it draws random numbers")
    assert failed_ops(run) == ({"mylib.swish"} if gain != 1 else set())
    assert any("scaled_dot_product" in each["op"] for each in run.having("pass"))
    if gain == 1.1:
        run.expect(1, "1. mylib.swish, call 1 of 1, in the layer 1.2 (Swish)")
        (bundle,) = (cli.folder / ".conformance").glob("mylib*")
        cli("replay", bundle).expect(1)


KERNELS = """
    import numpy as np
    from numpy.lib.stride_tricks import as_strided

    def second(x):
        return np.cumsum(x, dtype=x.dtype) * x.dtype.type(1 + (x.dtype == np.float16) / 20)

    def first(x, *, scale=1.0):
        x *= x.dtype.type(scale + (x.dtype == np.float16) / 20)

    def only_float32(x):
        assert x.dtype == np.float32
        return np.sqrt(x)

    def reads_bytes_as_float32(x):
        y = np.zeros_like(x)
        y.reshape(-1).view(np.float32)[: x.size] = np.sqrt(np.abs(x.reshape(-1).view(np.float32)[: x.size]))
        return y

    def scratch(x, used):
        y = np.empty(x.size + 500, x.dtype)
        y[:used] = x[:used] * 2
        return y, np.empty(7, np.int32)

    def noisy(x):
        return x + np.random.default_rng().random(x.shape), x * 2

    def shift(target, source):
        target += source[::-1].copy()
        return source.sum()

    def sizes(x, parts, where=..., dtype=None):
        return {"total": (x[where] + parts[0][where]).astype(dtype), "rows": len(x)}
"""
DATA = "import numpy as np\nfrom kernels import *\nx = np.random.default_rng(0).uniform(1, 2, 64).astype(np.float32)\n"


def test_failing_ops_are_listed_in_the_order_in_which_they_first_go_wrong(cli):
    cli.write("kernels.py", KERNELS)
    capture(cli, DATA + "first(x)\nsecond(x.astype('f2'))\nfirst(x.astype('f2'), scale=2.0)", "kernels")
    run = cli("run", "--ops", "calls", "-j", "2", "--markdown", "report.md")
    run.expect(1, "1. second, call 1 of 1, at program.py:5: return\n  2. first, call 2 of 2, at program.py:6")
    assert "order in which they first go wrong" in (cli.folder / "report.md").read_text()


def test_with_no_float64_the_captured_outputs_are_the_truth_and_the_report_says_so(cli):
    cli.write("kernels.py", KERNELS)
    capture(cli, DATA + "only_float32(x)\nreads_bytes_as_float32(x)", "kernels")
    run = cli("run", "--ops", "calls").expect(0, "Compared with the captured outputs")
    assert {each["reference"] for each in run.having("pass") if each["check"] == "values"} == {"the captured outputs"}
    cli.write("kernels.py", KERNELS.replace("return np.sqrt(x)", "return np.sqrt(x) * 1.001"))
    assert failed_ops(cli("run", "--ops", "calls").expect(1)) == {"only_float32"}
    (cli.folder / "kernels.py").unlink()
    cli.write("port.py", "def right(x):\n    return x**0.5\n\ndef wrong(x):\n    return x**0.501")
    cli("run", "only_float32", "--ops", "calls", "--impl", "port.py:right").expect(0)
    cli("run", "only_float32", "--ops", "calls", "--impl", "port.py:wrong").expect(1)


def test_random_and_uninitialised_results_are_inconclusive_and_the_rest_is_compared(cli):
    cli.write("kernels.py", KERNELS)
    capture(cli, DATA + "scratch(x, 40)\nnoisy(x)", "kernels")
    cli("run", "--ops", "calls").expect(2, "noisy · captured · numpy (1 case): return[0] has elements that are")
    cli.write("port.py", KERNELS.replace("* 2", "* 2.01"))
    for op, output in (("scratch", "return[0]"), ("noisy", "return[1]")):
        run = cli("run", op, "--ops", "calls", "--impl", f"port.py:{op}").expect(1)
        assert {each["output"] for each in run.having("fail")} == {output}


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        ("shift(x, x)", ("source[::-1].copy()", "source[::-1].copy() * (1 + (target is source))")),
        ("shift(x[:40], x[20:60])", ("return source.sum()", "return source.sum() - np.shares_memory(target, source)")),
        ("shift(x[:16], x[32::2])", ("source[::-1].copy()", "as_strided(source, strides=[4])[::-1]")),
    ],
)  # fmt: skip
def test_a_replay_keeps_aliasing_and_strides(cli, call, fault):
    cli.write("kernels.py", KERNELS)
    cli.write("port.py", KERNELS.replace(*fault))
    capture(cli, DATA + call, "kernels")
    cli("run", "--ops", "calls").expect(0)
    cli("run", "--ops", "calls", "--impl", "port.py:shift").expect(1)


def test_the_programs_module_is_not_taken_for_a_library_of_the_same_name(cli):
    cli.write("lib/jinja2.py", "def double(x):\n    return x * 2")
    cli.write("lib/program.py", "import jinja2, numpy\njinja2.double(numpy.ones(3))")
    cli("capture", "--watch", "jinja2", "--out", "calls", "--", sys.executable, "lib/program.py").expect(0)
    assert cli("run", "--ops", "calls").expect(0).having("pass")


def test_calls_of_one_function_may_differ_in_their_arguments(cli):
    cli.write("kernels.py", KERNELS)
    calls = "sizes(x, [x * 2])\nsizes(x, parts=(x,), dtype=np.float32)\nsizes(x, [x + 1, x], slice(2, None), np.int32)"
    capture(cli, DATA + calls, "kernels")
    run = cli("run", "--ops", "calls", "--vary").expect(0, "varied cases ran")
    assert len({each["case"] for each in run.having("pass") if each["case"].startswith("call=")}) == 3


STAND_IN = """
    from pathlib import Path
    from conformance.backends.paddle_build import custom_op

    speculate_update_v3 = custom_op(Path(__file__).with_name("kernel.cc"), "speculate_update_v3")
"""
THEIR_TEST = f"""
    import unittest
    import numpy as np
    import paddle
    from fastdeploy.model_executor.ops.xpu import speculate_update_v3

    class TestSpeculateUpdate(unittest.TestCase):
        def test_it(self):
            saved = np.load("{ROOT}/tests/data/vectors/speculate_update_v3/00.npz")
            tensors = {{name[3:]: paddle.to_tensor(saved[name]) for name in saved if name.startswith("in.")}}
            speculate_update_v3(**tensors)
            for name in (name for name in saved if name.startswith("out.")):
                np.testing.assert_array_equal(tensors[name[4:]].numpy(), saved[name])

    if __name__ == "__main__":
        unittest.main()
"""


def test_an_unchanged_unittest_file_leads_to_a_fault_that_it_passes_itself(cli):
    source = (ROOT / "ops/speculate_update_v3/kernel.cc").read_text()
    source = source.replace("slot < in_use", "slot < (is_faulty ? std::min<int64_t>(in_use, 256) : in_use)")
    # A call that was captured wholly on the CPU has all its tensors moved.
    source, launch = source.replace("not_need_stop.is_cpu()", "true"), "  conformance::Launch("
    source = source.replace(
        launch, f'  const bool is_faulty = !draft_tokens.is_cpu() && !std::getenv("MENDED");\n{launch}'
    )
    cli.write("fastdeploy/model_executor/ops/xpu/kernel.cc", source)
    cli.write("fastdeploy/model_executor/ops/xpu/__init__.py", STAND_IN)
    capture(cli, THEIR_TEST, "fastdeploy.model_executor.ops.xpu")
    replay = ("run", "--ops", "calls", "--target", "paddle:sim", "--reference", "paddle:cpu")
    cli(*replay).expect(0)
    cli(*replay, "--vary").expect(1, "in the test TestSpeculateUpdate.test_it", "is 257")
    cli(*replay, "--vary", env={**os.environ, "MENDED": "1"}).expect(0, "varied cases ran")


def test_a_paddle_model_passes_on_the_emulated_device(cli):
    program = """
        import paddle

        model = paddle.vision.models.LeNet()
        scores = paddle.nn.BatchNorm1D(10)(model(paddle.randn([2, 1, 28, 28]))) * 2 + 1
        print(paddle.matmul(scores, scores[:1], transpose_y=True).astype("int32"))
    """
    capture(cli, program, "paddle")
    passed = {each["op"] for each in cli("run", "--ops", "calls", "--target", "paddle:sim").expect(0).having("pass")}
    assert {"paddle.conv2d", "paddle.batch_norm", "paddle.Tensor.__mul__", "paddle.matmul", "paddle.cast"} <= passed
