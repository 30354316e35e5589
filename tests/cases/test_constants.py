"""The numbers in a kernel's source become cases of a declared op."""

import numpy as np
import pytest

from conformance import In, Ints, Out, Returned, Size, int32, int64, op
from conformance.cases.constants import Constants
from conformance.cases.generate import generate
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.session.planning.constants.sources import constants_of
from tests.support import failures, run


@op(sizes={"N": Size(), "V": Size()}, domains={"ids": Ints(0, "V - 1")})
def gather(table: In[int32, "V"], ids: In[int64, "N"], out: Out[int32, "N"]) -> None:
    out[...] = table[ids]


def correct(table, ids, out):
    out[...] = np.where(ids == 50_257, table[-1 if len(table) == 50_258 else ids], table[ids])


def wrong_at_one_size(table, ids, out):
    out[...] = table[ids] ^ (len(ids) == 344)


def wrong_at_one_value(table, ids, out):
    out[...] = table[ids] ^ (ids == 50_257)


def wrong_at_two_sizes(table, ids, out):
    out[...] = table[ids]
    if len(ids) == 43 and len(table) == 1536:
        out[-1] ^= 1


@pytest.mark.parametrize("kernel", [wrong_at_one_size, wrong_at_one_value, wrong_at_two_sizes])
def test_a_fault_at_a_constant_of_the_kernel_fails(kernel):
    assert failures(run(gather, kernel, level="standard", fail_fast=True)) == {("values", "out")}


def test_a_correct_kernel_with_such_constants_passes():
    assert not failures(run(gather, correct, level="standard"))


def test_constants_add_a_bounded_number_of_valid_cases_and_change_no_other():
    many = Constants(tested=tuple(range(300, 900, 7)))
    plain, more = plan_cases(Space(gather), "standard"), plan_cases(Space(gather), "standard", sources=[many])
    added = [case for case in more if case not in plain]
    assert len(added) == len(more) - len(plain) == 30
    assert all(generate(gather, case, 0, call)["ids"].max() < case.params["V"] for case in added for call in range(3))


def test_device_sources_are_read_with_their_headers_and_the_kernels_that_they_launch(tmp_path):
    files = {
        "op.cc": '#include "tiles.h"\nvoid Op() { launch(); } // 111\nPD_BUILD_OP(mine);',
        "tiles.h": "#define TILE (3 << 9)\n",
        "kernel.xpu": "constexpr int64_t kEnd = 50'257LL;\nvoid launch() {\n if (n > 0x158 && id == kEnd) x = 2.5f;\n}",
        "other.xpu": "void unrelated() {\n if (n == 999) return;\n}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert constants_of(f"{tmp_path}:mine") == Constants(((345, 50_257),), (344, 50_257), (3, 9, 1536))


def test_an_opencl_file_that_a_function_names_is_read(tmp_path):
    (tmp_path / "k.cl").write_text("kernel void f() { switch (n) { case 1536: return; } }")
    (tmp_path / "k.py").write_text("def f():\n    return open('k.cl')\n")
    assert constants_of(f"{tmp_path}/k.py:f").tested == (1536,)


@pytest.mark.slow
def test_a_cuda_kernel_that_is_wrong_at_one_size_or_one_value_fails(cli):
    cli("new", "my_op", "--cuda").expect(0)
    file = cli.folder / "my_op/kernel.cu"
    file.write_text(
        file.read_text().replace("== 0)", "== 0 && slots != 344 || lengths[min(slot, 0)] == 50257 && !slot)")
    )
    cases = {each["case"] for each in cli("run", "--ops", "my_op").expect(1).having("fail")}
    assert "B=344" in cases and any("holds=50257" in case for case in cases)


def test_a_huge_constant_is_no_size_even_where_no_input_has_that_size():
    @op(domains={"x": Ints(0, "V - 1")}, sizes={"V": Size()})
    def counts(x: In[int32, "N"]) -> Returned[int64, "y", "M"]:
        return np.bincount(x)

    cases = plan_cases(Space(counts), "standard", sources=[Constants(tested=(1 << 31, 151_936))])
    assert 151_936 <= max(each.params["V"] for each in cases) < 1 << 20
