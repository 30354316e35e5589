"""What Paddle needs on a vendor's machine, as far as a CPU can show it."""

import os
from types import SimpleNamespace

import numpy as np

from conformance.backends.paddle_backend import PaddleBackend, collective_variables
from tests.support import CLEAR, DATA


def test_an_xpu_is_named_by_its_generation():
    backend = object.__new__(PaddleBackend)
    core = SimpleNamespace(get_xpu_device_version=lambda index: SimpleNamespace(name="XPU3"))
    paddle = SimpleNamespace(__version__="3.2.1", base=SimpleNamespace(core=core))
    vars(backend).update(_paddle=paddle, _kind="xpu", _index=0, _name="xpu:0", _count=8)
    assert backend.describe().name == "Kunlunxin XPU3"


def test_only_a_plug_in_device_names_its_collectives():
    assert collective_variables("npu", 1, 1, 2)["PADDLE_XCCL_BACKEND"] == "npu"
    variables = collective_variables("xpu", 1, 1, 2)
    assert "PADDLE_XCCL_BACKEND" not in variables and variables["BKCL_SOCKET_IFNAME"].startswith("lo")


def test_ranks_meet_whatever_master_the_job_has_named(cli):
    inherited = {"PADDLE_MASTER": "127.0.0.1:1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "none"}
    words = ("all_reduce", "--target", "paddle:cpu", "--ranks", "2", "--level", "quick", "--case", "float32*")
    assert cli("run", *words, env={**os.environ, **inherited}).expect(0).having("pass")


def test_without_stride_kernels_a_strided_case_is_skipped(cli):
    words = ("flash_attention", "--target", "paddle:cpu", "--level", "quick")
    cli("run", *words, env={**os.environ, "FLAGS_use_stride_kernel": "0"}).expect(0, "FLAGS_use_stride_kernel=0")


def test_bfloat16_that_paddle_saved_as_uint16_is_explained(cli):
    np.savez(cli.folder / "call.npz", x1=np.ones((1, 2, 2), np.uint16), x2=np.ones((1, 2, 2), np.uint16))
    cli("run", "batch_matmul", "--target", "numpy", "--inputs", "call.npz").expect(2, "view(ml_dtypes.bfloat16)")


def test_a_paddle_without_its_private_wrapper_builds_the_public_way(cli):
    kernel = f"""
        from pathlib import Path
        from conformance import loader
        from conformance.backends import paddle_build

        @loader
        def clear(request):
            return paddle_build._by_paddles_own_build(Path("{DATA}/reads_past.cc"), "correct")
    """
    cli.write("k.py", kernel)
    words = ("--impl", "k.py:clear", "--target", "paddle:cpu", "--level", "quick")
    assert cli("run", CLEAR, *words).expect(0).having("pass")
