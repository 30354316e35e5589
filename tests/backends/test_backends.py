"""Our backends against the contract, and what is particular to each."""

import os
import subprocess
import sys

import pytest

from conformance.backends.contract import broken_promises
from conformance.backends.numpy_backend import NumpyBackend
from conformance.spec.target import Target
from tests.commands import COMMAND
from tests.support import CLEAR


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=True, **options)


@pytest.mark.parametrize("target", ["numpy", "paddle:cpu", "paddle:sim:1", "torch:cpu", "opencl:0"])
def test_our_backends_keep_the_contract(target):
    assert python(f"import conformance; conformance.check_backend({target!r})").returncode == 0


@pytest.mark.parametrize(
    ("method", "broken", "words"),
    [
        ("allocate", lambda self, contents, host: contents, "its own copy"),
        ("view", lambda *given: NumpyBackend.view(*given).copy(), "must show what is written"),
        ("view", lambda *given: NumpyBackend.view(*given[:-1], None), "strided view"),
        ("read", lambda self, tensor: tensor, "must return a copy"),
    ],
)
def test_the_contract_catches_a_broken_backend(method, broken, words):
    backend = type("Broken", (NumpyBackend,), {method: broken})(Target("numpy"))
    assert any(words in problem for problem in broken_promises(backend))


def test_host_tensors_stay_on_the_host_and_the_rest_go_to_the_device(cli):
    cli.write(
        "kernel.py",
        """
        def kernel(**tensors):
            raise SystemError(" ".join(f"{name}@{tensor.place}" for name, tensor in list(tensors.items())[1:4]))
        """,
    )
    options = ("--impl", "kernel.py:kernel", "--target", "paddle:sim:1", "--case", "B=1,R=1,T=1")
    places = "seq_lens_decoder@Place(sim:1) not_need_stop@Place(cpu) draft_tokens@Place(sim:1)"
    cli("run", "speculate_update_v3", *options).expect(1, places)


def test_a_paddle_kernel_may_assign_in_place_with_built_in_ops(cli):
    cli.write("kernel.py", "import paddle\ndef kernel(a, b):\n    paddle.assign(a * (b != 0).astype('int32'), a)")
    cli("run", CLEAR, "--level", "quick", "--impl", "kernel.py:kernel", "--target", "paddle:cpu").expect(0)


def test_in_process_can_hold_the_cpu_and_the_emulated_device(cli):
    cli("run", CLEAR, "--level", "quick", "--in-process", "--target", "paddle:cpu", "--target", "paddle:sim:0").expect(
        0
    )


def test_the_emulated_stream_is_asynchronous(cli):
    source = cli.write(
        "slow.cc",
        """
        #include <unistd.h>
        #include "conformance_sim.h"
        #include "paddle/extension.h"
        void Slow(paddle::Tensor& x) {
          int32_t* data = x.data<int32_t>();
          conformance::Launch(x, [=] { while (access("go", F_OK) != 0) usleep(1000); *data = 7; });
        }
        PD_BUILD_OP(slow).Inputs({"x"}).Outputs({"y"}).SetInplaceMap({{"x", "y"}}).SetKernelFn(PD_KERNEL(Slow));
        """,
    )
    code = f"""
import ctypes, pathlib, numpy
from conformance.backends.paddle_backend import PaddleBackend, Target
backend = PaddleBackend(Target("paddle", "sim", 0))
x = backend.allocate(numpy.zeros(4, "int32"), False)
backend.build(pathlib.Path({str(source)!r}), "slow")(x)
assert ctypes.c_int32.from_address(x.data_ptr()).value == 0
pathlib.Path("go").touch()
backend.synchronize()
assert ctypes.c_int32.from_address(x.data_ptr()).value == 7
"""
    assert python(code, cwd=cli.folder, timeout=300).returncode == 0


def test_concurrent_starts_build_the_emulated_device_once(cli):
    compiler = cli.write("compiler", f'#!/bin/sh\necho built >> {cli.folder}/builds\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    environment = {**os.environ, "CONFORMANCE_CACHE": str(cli.folder / "cache"), "CXX": str(compiler)}
    command = [*COMMAND, "run", CLEAR, "--case", "B=1", "--target", "paddle:sim:0", "--impl", "kernel.py:kernel"]
    cli.write("kernel.py", "def kernel(a, b): pass")
    runs = [subprocess.Popen([*command, "--skip-check", "values"], cwd=cli.folder, env=environment) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert (cli.folder / "builds").read_text() == "built\n"
