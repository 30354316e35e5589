"""A Triton kernel, through the interpreter."""

import importlib.util

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")
EXAMPLE = (ROOT / "examples/triton_rms_norm.py").read_text()
RUN = ("run", "add_rms_norm", "--impl", "k.py:add_rms_norm", "--target", "torch:cpu", "--level", "quick")


def test_a_store_with_no_mask_is_caught(cli):
    cli.write("k.py", EXAMPLE.replace("(rows < height) & (columns < width)", "(rows < height) & (columns <= width)"))
    cli(*RUN, "--fail-fast").expect(1)


def test_compiling_does_not_count_against_the_timeout(cli):
    compiling = """
        import time
        import triton

        def add_rms_norm(*arguments, kernel=add_rms_norm, compiled=[]):
            if not compiled:
                compiled.append(triton.knobs.runtime.jit_cache_hook(key="", is_manual_warmup=False))
                time.sleep(3)
                triton.knobs.runtime.jit_post_compile_hook(key="", is_manual_warmup=False)
            return kernel(*arguments)
    """
    cli.write("k.py", EXAMPLE + "\n".join(line[8:] for line in compiling.splitlines()))
    assert cli(*RUN, "--case", "float16,B=1,S=1,E=1", "--timeout", "2").expect(0).having("pass")


def test_a_launch_with_float8_is_not_trusted_to_the_interpreter(cli):
    casting = """
        import torch, triton
        import triton.language as tl

        @triton.jit
        def copy(x, out):
            tl.store(out, tl.load(x))

        def add_rms_norm(x1, x2, gamma, epsilon):
            copy[(1,)](torch.ones(1), torch.empty(1, dtype=torch.float8_e5m2))
    """
    cli.write("k.py", casting)
    cli(*RUN).expect(2, "wrong float8 values")
