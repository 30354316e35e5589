"""A replay is green only if it tested what was captured, and it never gives a device's kernel the host's memory."""

import resource
import subprocess
import sys

import pytest

from tests.capture.test_replay import capture, failed_ops
from tests.commands import COMMAND

DATA = "import numpy as np, kernels as k\nx = np.random.default_rng(0).standard_normal((4, 64), np.float32)\n"


def captured(cli, kernels, program, *watch):
    cli.write("kernels.py", "import ctypes, os\nimport numpy as np\n" + kernels)
    return capture(cli, DATA + program, "kernels", *watch)


def replay(cli, *words):
    return cli("run", "--ops", "calls", *words)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("x * 2", "x * 300", "150 times"),
        ("x * 2", "x * 2.001", "1 times"),
        ("(x > 0).sum(1)", "(x > 1).sum(1)", "expected"),
        ("x * 2, x + 1", "x * 2,", "gave no return[1]"),
        ("x * 2, x + 1", "x, x + 1", "0.5 times"),
        ("x * 2", "(x * 2).astype('f2')", "The dtype is float16"),
        ("x * 2", "np.multiply(x, 2, out=x).copy()", "2 times"),
    ],
)
def test_a_kernel_that_has_changed_since_the_capture_fails(cli, before, after, words):
    captured(cli, f"def op(x): return {before}", "k.op(x)")
    cli.write("right.py", f"def op(x): return {before}")
    replay(cli).expect(0)
    cli.write("kernels.py", f"import numpy as np\ndef op(x): return {after}")
    (bundle, *_) = (each["bundle"] for each in replay(cli).expect(1, words, "capture it again").having("fail"))
    cli("replay", bundle).expect(1)
    cli("replay", bundle, "--impl", "right.py:op").expect(0)


def test_a_kernel_that_only_rounds_otherwise_passes(cli):
    captured(cli, "def op(x): return x.sum(1)", "k.op(x)")
    cli.write("kernels.py", "def op(x): return x[:, ::-1].cumsum(1)[:, -1].copy()")
    replay(cli).expect(0)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("ctypes.memset(x.ctypes.data + x.nbytes, 0, 8)", "past the end of x"),
        ("[][0]", "IndexError"),
    ],
)
@pytest.mark.parametrize("columns", [64, 66])
def test_a_kernel_cannot_rule_out_the_inputs_that_break_it(cli, fault, words, columns):
    captured(cli, f"def op(x):\n    if x.shape[1] > {columns}: {fault}\n    return x * 2", "k.op(x)")
    replay(cli, "--vary", "--level", "quick").expect(1, words)


def test_a_kernel_may_rule_out_inputs_on_purpose(cli):
    captured(cli, "def op(x):\n    assert x.shape[1] == 64\n    return x * 2", "k.op(x)")
    replay(cli, "--vary", "--level", "quick").expect(0, "x.shape[1] = 64")


def test_a_state_that_one_call_reads_is_poisoned_in_none(cli):
    kernel = "def op(fresh, done): done[:], fresh[:] = np.where(done == 0, fresh, done + 1), fresh * 0"
    captured(cli, kernel, "state = np.array([5, 9]), np.zeros(2, int)\nfor _ in range(3): k.op(*state)")
    cli.write("port.py", "def op(fresh, done): done[:], fresh[:] = done + fresh + (fresh == 0), 0")
    replay(cli, "--impl", "port.py:op").expect(0)


def test_each_argument_is_passed_as_the_program_passed_it(cli):
    captured(cli, "def op(x, y, scale): return (x - y) * scale.astype('f4')", "k.op(x, x * 3, scale=np.float16(2))")
    ports = """
        def renamed(a, b, *, scale): return (a - b) * scale.astype("f4")
        def swapped(y, x, scale): return (x - y) * scale
        def other_keyword(x, y, factor): return (x - y) * factor
    """
    cli.write("port.py", ports)
    replay(cli, "--impl", "port.py:renamed").expect(0)
    replay(cli, "--impl", "port.py:swapped").expect(1, "-1 times")
    replay(cli, "--impl", "port.py:other_keyword").expect(2, "unknown argument 'scale'")


def test_complex_tensors_and_strings_are_captured(cli):
    captured(cli, "def op(z): return z * z, 'squared'", "k.op(x + 1j)")
    cli.write("port.py", "def op(z): return z * z.conj(), 'squared'")
    replay(cli).expect(0)
    replay(cli, "--impl", "port.py:op").expect(1, "return[0][re,im]")


def test_a_captured_tensor_that_required_a_gradient_has_it_checked(cli):
    captured(cli, "def op(x): return x * x", "import torch\nk.op(torch.tensor(x, requires_grad=True))")
    cli.write("port.py", "def op(x): return x * x.detach()")
    cli.write("right.py", "def op(x): return x**2")
    assert "x.grad" in {each["output"] for each in replay(cli).expect(0).having("skip")}
    assert "x.grad" in {each["output"] for each in replay(cli, "--impl", "right.py:op").expect(0).having("pass")}
    assert {each["output"] for each in replay(cli, "--impl", "port.py:op").expect(1).having("fail")} == {"x.grad"}


FINE = "def fine(x): return x + 1\n"


@pytest.mark.parametrize(
    ("kernel", "call", "words"),
    [
        ("def op(x):\n    y = np.empty_like(x); y[:, :56] = 1; return y", "k.op(x)", "unwritten"),
        ("def op(x): return x + int.from_bytes(os.urandom(2), 'little')", "k.op(x)", "differ from call to call"),
        ("def op(x): return x + np.random.rand()", "k.op(x)", "lacks calls of op, as it draws random numbers"),
        ("def op(x, how): return x", "k.op(x, object())", "lacks calls of op, as it takes an object"),
        ("def op(x): pass", "k.op(x)", "nothing was compared"),
    ],
)
def test_a_users_op_that_was_not_really_tested_is_inconclusive(cli, kernel, call, words):
    captured(cli, FINE + kernel, f"k.fine(x); {call}")
    replay(cli).expect(2, "INCONCLUSIVE", words)
    replay(cli, "fine").expect(0)
    cli.write("kernels.py", "import os\nimport numpy as np\n" + FINE.replace("1", "2") + kernel)
    assert failed_ops(replay(cli).expect(1)) == {"fine"}


def test_a_watch_that_matched_nothing_is_inconclusive(cli):
    assert "No call of kernelz was captured" in captured(cli, FINE, "k.fine(x)", "kernelz").stderr
    replay(cli).expect(2, "has no call for --watch kernelz")


@pytest.mark.parametrize("most_bytes", [4 << 10, 100 << 10])
def test_calls_that_a_full_disk_lost_are_reported_with_the_cause(cli, most_bytes):
    cli.write("kernels.py", FINE)
    cli.write("program.py", DATA + "for n in (*range(1, 30), 100_000): k.fine(np.ones(n))")
    done = subprocess.run(
        [*COMMAND, "capture", "--watch", "kernels", "--out", "calls", "--", sys.executable, "-B", "program.py"],
        cwd=cli.folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
    )
    assert done.returncode == 0 and "File too large" in done.stderr
    replay(cli, "fine").expect(2, "File too large")


def test_the_config_and_the_command_may_name_one_folder(cli):
    captured(cli, FINE, "k.fine(x)")
    cli.write("conformance.toml", 'ops = ["calls"]')
    replay(cli).expect(0)


ON_A_DEVICE = """
def op(x):
    if x.place.is_cpu_place():
        open("got host memory", "w")
    if not x.place.is_cpu_place() or os.environ.get("HAS_CPU_CODE"):
        x.add_(x)
"""


def test_a_kernel_that_was_captured_only_on_a_device_gets_host_memory_only_if_it_is_named(cli, monkeypatch):
    """The device is emulated."""
    sim = "from conformance.backends.paddle_build import enable_sim\nenable_sim()\nimport paddle\n"
    captured(cli, ON_A_DEVICE, sim + "paddle.set_device('sim'); k.op(paddle.to_tensor(x))")
    assert {each["target"] for each in replay(cli).expect(0).having("pass")} == {"paddle:sim:0"}
    against_the_cpu = ("--target", "paddle:sim", "--reference", "paddle:cpu")
    replay(cli, *against_the_cpu, "--vary").expect(2, "captured only on a device")
    replay(cli, "--target", "paddle:cpu").expect(2, "captured only on a device")
    cli("new", "op", "--from", "calls").expect(2, "captured only on paddle:sim:0")
    cli.write("port.py", "def op(x):\n    x.add_(x * 2)")
    replay(cli, "--impl", "port.py:op").expect(1)
    assert not (cli.folder / "got host memory").exists()
    replay(cli, "op", *against_the_cpu).expect(2, "seems to have no code for the CPU")
    monkeypatch.setenv("HAS_CPU_CODE", "1")
    replay(cli, "op", *against_the_cpu, "--vary", "--level", "quick").expect(0, "varied cases ran")


@pytest.mark.parametrize(
    ("kernel", "calls", "port"),
    [
        ("def op(x, c): c['k'] = c['k'] + x; return x * 2", "k.op(x, {'k': x * 3})", "def op(x, c): return x * 2"),
        ("def op(x, out): out[:] = x; return x * 2", "k.op(x, x.copy())", "def op(x, out): return x * 2"),
        (
            "def op(x, n): return x * 2",
            "for n in (1, 1, 1, True): k.op(x, n)",
            "def op(x, n): return x * (2 + (n is True))",
        ),
        (
            "def op(x): return np.where(x > -1, x, np.finfo(x.dtype).min)",
            "k.op(x)",
            "import numpy as np\ndef op(x): return np.where(x > -1, -x, np.finfo(x.dtype).min)",
        ),
    ],
    ids=["a dict that changes", "an output that is right already", "True and 1", "a mask"],
)
def test_a_port_fails_where_the_difference_is_easy_to_overlook(cli, kernel, calls, port):
    captured(cli, kernel, calls)
    cli.write("port.py", port)
    replay(cli).expect(0)
    replay(cli, "--impl", "port.py:op").expect(1)


def test_a_model_that_is_built_on_the_meta_device_loses_no_call(cli):
    capture(cli, "import torch\ntorch.nn.Linear(2, 2, device='meta')\ntorch.ones(3).exp()", "torch")
    replay(cli, "--target", "torch:cpu").expect(0)
