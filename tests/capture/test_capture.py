"""`conformance capture`: what it keeps, and what it leaves as it is."""

import json
import os
import shutil
import sys

import numpy as np
import pytest

from conformance.files.capture import SEEN_BEFORE, CaptureFolder
from tests.support import ROOT

KERNELS = """
    import numpy as np

    def scale(x, factor=2.0):
        x *= factor
        return x.sum()

    def noisy(x):
        return x + np.random.rand()

    def fails(x):
        raise ValueError("no")

    def _private(x):
        return x + 1
"""
HEAD = "import numpy as np\nfrom kernels import scale, noisy, fails, _private\nx = np.arange(6.0)\n"


def captured(cli, program, *options, status=0, watch=("kernels",), env=None):
    cli.write("kernels.py", KERNELS)
    cli.write("program.py", program)
    command = ("--", sys.executable, "program.py")
    run = cli("capture", "--watch", *watch, "--out", "calls", *options, *command, env=env).expect(status)
    return run, CaptureFolder.read(cli.folder / "calls")


def test_it_keeps_the_arguments_before_a_call_and_what_the_call_did(cli):
    _, folder = captured(cli, HEAD + "scale(x.reshape(2, 3).T, factor=float('inf'))")
    (call,) = folder.calls
    assert folder.tensors.read(call.tensors["x"].data).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert np.isinf(folder.tensors.read(call.mutated["x"])[1:]).all()
    assert (call.tensors["x"].strides, call.tensors["x"].place, call.line) == ((1, 3), "cpu", "program.py:4")
    for line in (folder.path / "calls.jsonl").read_text().split():
        assert str(cli.folder) not in line and "Infinity" not in line
    assert {path.suffix for path in folder.path.rglob("*.*")} == {".json", ".jsonl"}


def test_the_programs_output_random_stream_and_status_are_its_own(cli):
    program = """
        import random, sys
        import numpy as np
        random.seed(1), np.random.seed(1)
        import torch
        from kernels import noisy
        torch.manual_seed(1)
        print(noisy(np.ones(2)), torch.nn.functional.dropout(torch.randn(4) @ torch.randn(4, 4)), torch.rand(1))
        print(random.random(), np.random.rand(), sys.argv, [each for each in sys.path if "startup" in each], flush=True)
        sys.exit(37)
    """
    run, folder = captured(cli, program, status=37, watch=("torch", "kernels"))
    assert run.stdout == cli.python("program.py").stdout
    assert "aten.mm" in {call.op for call in folder.calls}


def test_a_call_that_cannot_be_captured_is_counted_with_the_reason(cli):
    calls = "try: fails(x)\nexcept ValueError: pass\nscale(x.astype(object))\n_private(x)\n"
    run, folder = captured(cli, HEAD + calls + "for _ in range(40): noisy(x), scale(x, 1.0)")
    assert folder.left_out == {
        ("fails", "it raised an exception"): 1,
        ("scale", "a tensor has the dtype object"): 1,
        ("noisy", "it draws random numbers"): 40,
        ("scale", SEEN_BEFORE): 37,
    }
    assert len(folder.calls) == 3 and sum(len(call.pieces) for call in folder.calls) == 2
    assert "Left out 40 calls, as it draws random numbers: noisy." in run.stderr


def test_a_glob_chooses_among_the_functions(cli):
    _, folder = captured(cli, HEAD + "scale(x), _private(x)", watch=("kernels:_p*",))
    assert [call.op for call in folder.calls] == ["_private"]


def test_it_follows_threads_and_children_and_a_watched_function_can_be_pickled(cli):
    program = """
        import multiprocessing, subprocess, sys, threading
        import numpy as np
        from kernels import scale

        if __name__ == "__main__":
            for length, method in enumerate(["fork", "spawn", "forkserver"], 1):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.map(scale, [np.ones(length)] * 2)
            subprocess.run([sys.executable, "-c", "import kernels, numpy; kernels.scale(numpy.ones(4))"])
            import torch
            thread = threading.Thread(target=lambda: torch.ones(5).exp())
            thread.start(), thread.join()
    """
    _, folder = captured(cli, program, watch=("kernels", "torch"))
    shapes = {(call.op, tensor.shape) for call in folder.calls for tensor in call.tensors.values()}
    assert shapes == {("scale", (1,)), ("scale", (2,)), ("scale", (3,)), ("scale", (4,)), ("aten.exp", (5,))}


def test_under_xdist_each_call_has_its_test(cli):
    cli.write("kernels.py", KERNELS)
    cli.write("test_it.py", HEAD + "def test_one(): scale(x)\ndef test_two(): scale(x[:2])")
    cli("capture", "--watch", "kernels", "--out", "calls", "--", sys.executable, "-m", "pytest", "-n", "2").expect(0)
    tests = {call.test for call in CaptureFolder.read(cli.folder / "calls").calls}
    assert tests == {"test_it.py::test_one", "test_it.py::test_two"}


def test_the_programs_own_sitecustomize_still_runs(cli):
    cli.write("site/sitecustomize.py", "print('theirs')")
    run, folder = captured(cli, HEAD + "scale(x)", env={**os.environ, "PYTHONPATH": "site"})
    assert run.stdout.count("theirs") == 2 and len(folder.calls) == 1


def test_it_stops_at_the_size_limit(cli):
    _, folder = captured(cli, HEAD + "for n in range(9): scale(np.ones(20_000 + n))", "--limit-mb", "1")
    assert len(folder.calls) == 3
    assert folder.left_out == {("scale", "the folder would pass its size limit of 1 MiB"): 6}
    assert sum(path.stat().st_size for path in folder.path.rglob("*.*")) <= 1 << 20


def test_a_program_that_is_killed_leaves_a_folder_that_replays(cli):
    half_a_line = """open("calls/calls.jsonl", "a").write('\\n{"type":"call","op":"sc')"""
    captured(cli, f"{HEAD}scale(x)\n{half_a_line}\nimport os\nos.kill(os.getpid(), 9)", status=137)
    assert cli("run", "--ops", "calls").expect(0).having("pass")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--watch", "kernels.py", "--out", "new", "--", "true"], "--watch takes torch, paddle"),
        (["--watch", "torch", "--out", "new"], "needs a command"),
        (["--watch", "torch", "--out", "new", "--", "no-such-program"], "no such command"),
        (["--watch", "torch", "--out", ".", "--", "true"], "already exists, and is left as it is"),
    ],
)
def test_a_bad_request_is_refused(cli, words, message):
    cli.write("precious.txt", "")
    cli("capture", *words).expect(2, message)
    assert not (cli.folder / "new").exists()


def test_a_folder_with_no_call_says_why(cli):
    assert "No call of kernel was captured" in captured(cli, HEAD + "scale(x)", watch=("kernel",))[0].stderr
    cli("run", "--ops", "calls").expect(2, "holds no call to replay")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("capture.json", lambda text: json.dumps({**json.loads(text), "format": 99}).encode(), "newer format 99"),
        ("calls.jsonl", lambda text: text.replace(b'"data":"', b'"data":"../'), "line 2 of calls.jsonl"),
        ("calls.jsonl", lambda text: text.replace(b'"float16"', b'"wide"'), "not a valid capture"),
        ("tensors/*", lambda text: text[:-1] + b"!", "does not match its checksum"),
    ],
)
def test_a_damaged_folder_is_refused(cli, file, change, message):
    shutil.copytree(ROOT / "tests/data/format-1/capture", cli.folder / "calls")
    for path in (cli.folder / "calls").glob(file):
        path.write_bytes(change(path.read_bytes()))
    cli("run", "--ops", "calls").expect(2, message)


def test_a_folder_of_format_1_replays(cli):
    run = cli("run", "--ops", ROOT / "tests/data/format-1/capture").expect(0)
    assert {each["op"] for each in run.having("pass")} == {"cumsum", "copyto", "concatenate"}


def test_a_captured_pytest_gets_no_warning(cli):
    cli.write("test_it.py", "import numpy\ndef test_it(): numpy.cumsum(numpy.ones(3))")
    pytest_run = (sys.executable, "-m", "pytest", "-W", "error", "test_it.py")
    cli("capture", "--watch", "numpy:cumsum", "--out", "calls", "--", *pytest_run).expect(0, "1 passed in")


def test_under_inference_mode_a_cast_is_kept_and_a_view_is_not(cli):
    program = """
        import torch
        with torch.inference_mode():
            x = torch.ones(3, 4)
            x.to(torch.bfloat16), x.T.contiguous(), x.reshape(-1), x.to(torch.float32)
    """
    _, folder = captured(cli, program, watch=("torch",))
    assert sorted(call.op for call in folder.calls) == ["aten.contiguous", "aten.ones", "aten.to.dtype"]
    cli("run", "--ops", "calls", "--target", "torch:cpu").expect(0)


def test_a_draw_on_a_plug_in_device_is_seen(cli):
    draw = "paddle.base.core.default_custom_device_generator(PLACE).random()"
    cli.write("draws.py", f"import paddle\ndef noisy(x):\n    {draw}\n    return x")
    program = """
        from conformance.backends.paddle_build import enable_sim
        enable_sim()
        import paddle, draws
        draws.PLACE = paddle.CustomPlace("sim", 0)
        draws.noisy(paddle.to_tensor([1.0], place=draws.PLACE))
    """
    assert captured(cli, program, watch=("draws",))[1].left_out == {("noisy", "it draws random numbers"): 1}


def test_a_private_format_of_ascend_is_a_loss(cli):
    cli.write("same.py", "def double(x): return x * 2")
    program = """
        import pytest, torch, torch_npu, conformance, same
        x = torch.ones(4).to("npu")
        same.double(x), same.double(nz := torch_npu.npu_format_cast(x, 29))
        with pytest.raises(conformance.UsageError, match="private format"):
            conformance.check(same.double, (nz,), targets=["torch:npu"], reference=same.double)
    """
    run, folder = captured(
        cli, program, watch=("same",), env={**os.environ, "PYTHONPATH": str(ROOT / "tests/data/stand_in")}
    )
    assert len(folder.calls) == 1 and "private formats" in run.stderr and folder.losses()


def test_a_torch_that_runs_compiled_code_eagerly_under_a_capture_is_named(cli):
    older = "import torch.utils._python_dispatch as modes\ndel modes.TorchDispatchMode.ignore_compile_internals"
    cli.write("site/sitecustomize.py", older)
    env = {**os.environ, "PYTHONPATH": "site"}
    assert (
        "compiled code run eagerly"
        in captured(cli, "import torch; torch.compile(abs, disable=True)", watch=("torch",), env=env)[0].stderr
    )
