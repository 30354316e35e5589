"""A Triton kernel, through the interpreter."""

import importlib.util
import re

import pytest

from tests.support import DATA, ROOT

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


def test_narrow_floats_have_the_values_that_torch_gives(cli, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    done = cli.python(DATA / "triton_floats.py")
    assert done.returncode == 0, done.stderr


def test_a_fault_in_bfloat16_alone_is_caught(cli):
    wrong = "    epsilon *= 1e4 if x1.dtype == torch.bfloat16 else 1\n    height, width ="
    cli.write("k.py", EXAMPLE.replace("    height, width =", wrong))
    assert {each["case"].split(",")[0] for each in cli(*RUN).expect(1).having("fail")} == {"bfloat16"}


DOUBLING = """
    import torch, triton
    import triton.language as tl

    from conformance import In, Returned, check, float32, op

    @triton.jit
    def double_row(x, y, width):
        row, start = tl.program_id(0) * width, 0
        while start < width:
            at = start + tl.arange(0, 64)
            tl.store(y + row + at, 2 * tl.load(x + row + at, at < width), at < width)
            {next_tile}

    def double(x):
        y = torch.empty(x.shape, dtype=x.dtype)
        double_row[(len(x),)](x.contiguous(), y, x.shape[1])
        return y

    @op(cases=[{{"B": 4000, "N": 3}}, {{"B": 1, "N": 300_000}}, {{"B": 2, "N": 65}}])
    def doubled(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
        return 2 * x
"""


def run_doubling(cli, next_tile, case, *options):
    cli.write("k.py", DOUBLING.format(next_tile=next_tile))
    return cli("run", "--ops", "k.py", "--impl", "k.py:double", "--target", "torch:cpu", "--case", case, *options)


@pytest.mark.parametrize("case", ["B=4000,N=3", "B=1,N=300000"])
def test_a_case_with_too_many_steps_is_left_out_and_is_no_timeout(cli, case):
    run_doubling(cli, "start += 64", case).expect(2, "would take over 32,768 steps")


def test_an_endless_loop_on_small_tensors_still_fails(cli):
    run = run_doubling(cli, "start = 64", "B=2,N=65", "--timeout", "2", "--fail-fast").expect(1)
    assert {each["check"] for each in run.having("fail")} == {"timeout"}


def test_an_accident_in_a_program_is_raised_as_itself_with_its_line(cli):
    run_doubling(cli, "start += tile", "B=2,N=65").expect(1, "The kernel raised NameError", "start += tile")


def test_a_guess_counts_the_steps_of_the_interpreter(cli):
    checking = """
        from k import *

        options = {"targets": ["torch:cpu"], "vary": True, "level": "quick", "budget": 1e-9}
        check(double, (torch.randn(8, 16),), reference=lambda x: 2 * x, **options)
    """
    cli.write("k.py", DOUBLING.format(next_tile="start += 64"))
    assert "budget" in cli.python(cli.write("checking.py", checking)).stderr
    assert re.search(r'work="\d+ \* x_0"', (cli.folder / ".conformance/guesses/double/op.py").read_text())
