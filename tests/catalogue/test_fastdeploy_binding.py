"""The binding, against small packages that have FastDeploy's import path."""

import os

import pytest

from tests.support import CLEAR, ROOT

OUR_OP = f"""
    from pathlib import Path
    from conformance.backends.paddle_build import custom_op

    speculate_update_v3 = custom_op(Path("{ROOT}/ops/speculate_update_v3/kernel.cc"), "speculate_update_v3")
"""


def run_with(cli, module, text, op="speculate_update_v3"):
    cli.write(f"site/fastdeploy/{module}", text)
    options = ("--impl", "fastdeploy", "--target", "paddle:cpu", "--level", "quick")
    return cli("run", op, *options, env={**os.environ, "PYTHONPATH": str(cli.folder / "site")})


def test_the_binding_runs_the_exported_op(cli):
    assert run_with(cli, "model_executor/ops/xpu/__init__.py", OUR_OP).expect(0).having("pass")


@pytest.mark.parametrize(
    ("module", "text", "words"),
    [
        ("__init__.py", "raise SystemExit('must not be imported')", "PyPI's unrelated package"),
        ("model_executor/__init__.py", "", "its XPU ops cannot be imported"),
        ("model_executor/ops/xpu.py", "", "has no op speculate_update_v3"),
        (
            "model_executor/ops/xpu.py",
            "def speculate_update_v3(seq_lens_encoder, mask): ...",
            "adds mask and it lacks seq_lens_decoder",
        ),
        ("model_executor/ops/xpu.py", "def speculate_update_v3(): ...", "we pin revision 76eb06fe27ef"),
    ],
)
def test_a_skip_says_what_is_missing(cli, module, text, words):
    run_with(cli, module, text).expect(2, words)


def test_an_op_that_takes_no_cpu_tensors_is_never_given_them(cli):
    module = f"def {CLEAR}(accept_num, seq_lens_decoder): open('called', 'w')"
    run_with(cli, "model_executor/ops/xpu.py", module, CLEAR).expect(2, "no selected implementation runs on paddle:cpu")
    assert not (cli.folder / "called").exists()
