"""CUDA and XPU kernels on the CPU. Each way to sum a row is one value of the op's choice `way`."""

import re
from functools import cache
from typing import Literal

import numpy as np
import pytest

import conformance
from conformance import In, Out, Size, float32, op
from tests.support import DATA, run

pytestmark = pytest.mark.slow
FOLDER = DATA / "emulator"
SOURCES = {"cuda": FOLDER / "cuda/row_sums.cu", "xpu": FOLDER / "xpu/kernels/row_sums.xpu"}
IMPLS = {"cuda": f"{SOURCES['cuda']}:row_sums", "xpu": f"{FOLDER}/xpu:row_sums"}
# The check, the kind, and the name of the argument or the variable.
FAULTS = {
    "cuda": {
        "reads_past_a_tensor": ("bounds", "outside", "x"),
        "reads_far_from_a_tensor": ("bounds", "outside", None),
        "writes_past_a_new_tensor": ("bounds", "outside", "allocated memory"),
        "writes_past_a_shared_array": ("bounds", "outside", "few"),
        "writes_past_dynamic_memory": ("bounds", "outside", "dynamic shared memory"),
        "returns_a_half_past_a_local_array": ("bounds", "outside", "few"),
        "loads_a_misaligned_vector": ("bounds", "misaligned", "tile"),
        "uses_unwritten_shared_memory": ("bounds", "unwritten", "start"),
        "uses_an_unwritten_variable": ("bounds", "unwritten", "start"),
        "uses_an_unwritten_tensor": ("bounds", "unwritten", "allocated memory"),
        "uses_an_absent_lane": ("bounds", "unwritten", "another lane's value"),
        "reads_past_a_constant_table": ("bounds", "outside", "factors"),
        "writes_past_a_vector": ("bounds", "outside", "four"),
        "divides_by_zero": ("crash", "signal", None),
        "races_on_a_device_variable": ("races", "race", "launches"),
        "lacks_a_barrier": ("races", "race", "sums"),
        "lacks_a_warp_barrier": ("races", "race", "sums"),
        "adds_without_an_atomic": ("races", "race", "count"),
        "reuses_cubs_storage": ("races", "race", "storage"),
        "races_between_blocks": ("races", "race", "allocated memory"),
        "skips_a_barrier": ("races", "barrier", None),
        "leaves_a_lane_out_of_a_shuffle": ("races", "barrier", None),
    },
    "xpu": {
        "copies_past_a_tensor": ("bounds", "outside", "x"),
        "copies_past_a_variable": ("bounds", "outside", "small"),
        "copies_the_wrong_way": ("bounds", "outside", "x"),
        "copies_past_its_scratch_memory": ("bounds", "outside", "allocated memory"),
        "copies_what_was_never_written": ("bounds", "unwritten", "sum"),
        "loads_a_misaligned_vector": ("bounds", "misaligned", "tile"),
        "uses_a_copy_before_its_fence": ("races", "unfenced", "first"),
        "copies_to_the_wrong_memory": ("bounds", "outside", "firsts"),
        "reuses_a_variable_before_its_fence": ("races", "unfenced", "value"),
        "uses_the_wrong_fence": ("races", "unfenced", "firsts"),
        "changes_a_source_before_its_fence": ("races", "unfenced", "value"),
        "races_between_clusters": ("races", "race", "allocated memory"),
        "skips_a_barrier": ("races", "barrier", None),
    },
}
DECLARATION = """
    from typing import Literal
    from conformance import In, Out, Size, float32, op

    @op(sizes={"R": Size(2, 4), "C": Size(1, 200)})
    def row_sums(x: In[float32, "R", "C"], out: Out[float32, "R"], way: Literal[tuple(%r)]) -> None:
        out[...] = x.sum(1)
"""


def ways_in(text):
    return re.findall(r"^KERNEL\((\w+)\)", text, re.MULTILINE)


def correct_ways(dialect):
    return ways_in(SOURCES[dialect].read_text().partition("// Faulty")[0])


def marked_line(file, after=""):
    text = file.read_text()
    return f"{file.name}:{text[: text.index('// here', text.index(after))].count(chr(10)) + 1}"


def declared(ways):
    @op(sizes={"R": Size(only=[3]), "C": Size(only=[70])}, cases=[{"way": x} for x in ways])
    def row_sums(x: In[float32, "R", "C"], out: Out[float32, "R"], way: Literal[tuple(ways)]) -> None:
        out[...] = x.sum(1)

    return row_sums


@cache
def results_by_way(dialect):
    ways = [
        *ways_in(SOURCES[dialect].read_text()),
        *(["has_too_many_threads", "clears_too_much"] if dialect == "cuda" else []),
    ]
    results = run(declared(ways), IMPLS[dialect], target="paddle:sim", level="standard")
    return {way: [each for each in results if f"way={way}," in f"{each.case},"] for way in ways}


@pytest.mark.parametrize("dialect", SOURCES)
def test_correct_kernels_pass_and_each_fault_is_named_with_its_line(dialect, subtests):
    by_way = results_by_way(dialect)
    for way in correct_ways(dialect):
        with subtests.test(way):
            assert not [each.message for each in by_way[way] if each.is_failure]
            assert {"values", "bounds", "races"} <= {each.check for each in by_way[way] if each.status == "pass"}
    for way, (check, kind, name) in FAULTS[dialect].items():
        with subtests.test(way):
            found = [each for each in by_way[way] if (each.check, each.status, each.kind) == (check, "fail", kind)]
            found = [each for each in found if name in (None, each.output)]
            assert found, [each.message for each in by_way[way] if each.is_failure][:2]
            assert marked_line(SOURCES[dialect], f"KERNEL({way})") in found[0].message
            assert re.search(r"In emulation.*(thread|core) \d+ of (block|cluster) \d", found[0].message, re.DOTALL)
    if dialect == "cuda":
        assert any("a block may have 1,024 threads" in (each.message or "") for each in by_way["has_too_many_threads"])
        assert any(re.search(r"call at \S+row_sums.cu", each.message or "") for each in by_way["clears_too_much"])
        (message,) = {each.message for each in by_way["uses_assembly"] if each.status == "error"}
        assert (
            f"{marked_line(SOURCES[dialect], 'KERNEL(uses_assembly)')}: the emulator does not model inline" in message
        )


def command(cli, dialect, ways, *words):
    cli.write("op.py", DECLARATION % (ways,))
    return cli("run", "--ops", "op.py", "--impl", IMPLS[dialect], "--level", "quick", *words)


def test_a_race_is_shrunk_and_replays_and_its_check_can_be_skipped(cli):
    done = command(cli, "cuda", ["races_between_blocks"]).expect(1, "paddle:sim:0", "(emulated)", "R=2,C=1")
    (bundle,) = {each["bundle"] for each in done.having("fail") if each.get("bundle")}
    (threads,) = re.findall(r"thread 0 of block \d writes it[^\n]*\n[^\n]*", done.stdout)
    cli("replay", bundle).expect(1, threads)
    command(cli, "cuda", ["races_between_blocks"], "--skip-check", "races").expect(0)


def test_a_guess_says_so_and_can_be_switched_off_alone(cli):
    ways = ["uses_a_copy_before_its_fence", "races_between_clusters"]
    command(cli, "xpu", ways).expect(1, "rests on our guess", "--skip-check guess:fences")
    done = command(cli, "xpu", ways, "--skip-check", "guess:fences").expect(1)
    assert {each["kind"] for each in done.having("fail")} == {"race"}


def test_a_kernel_that_was_stopped_fails_even_with_bounds_skipped(cli):
    command(cli, "cuda", ["reads_far_from_a_tensor"], "--skip-check", "bounds").expect(1, "was stopped")


def test_the_cpu_branch_of_one_build_is_the_reference_and_a_launch_is_no_cpu_branch(cli):
    done = command(cli, "cuda", ["shared_tree"], "--reference", "paddle:cpu").expect(0)
    assert {each["reference"] for each in done.having("pass")} == {"paddle:cpu"}
    command(cli, "cuda", ["has_no_code_for_the_cpu"], "--reference", "paddle:cpu").expect(2, "no code for the CPU")


def test_an_op_that_never_launches_is_inconclusive(cli):
    command(cli, "cuda", ["never_launches"]).expect(2, "launched no kernel")


def test_a_folder_with_no_name_runs_the_ops_that_it_registers(cli):
    cli.write("op.py", DECLARATION % (["copies_and_vectors"],))
    (cli.folder / "my_ops").symlink_to(FOLDER / "xpu")
    done = cli("run", "row_sums", "update_inputs", "--ops", "op.py", "--impl", "my_ops", "--level", "quick")
    assert {each["op"] for each in done.expect(2, "update_inputs").having("pass")} == {"row_sums"}
    cli.write("other.py", (DECLARATION % (["a"],)).replace("row_sums", "other"))
    cli("run", "--ops", "op.py", "--ops", "other.py", "--impl", "my_ops", "--case", "R=2,C=1,*").expect(
        0, "register them: other"
    )
    cli("run", "--ops", "op.py", "--impl", "my_ops:row_sums", "--level", "quick").expect(0)
    cli("run", "update_inputs", "--impl", "my_ops/").expect(2, "registers none of these ops")
    cli("run", "--ops", "op.py", "--impl", "my_ops/:row_sum").expect(2, "did you mean 'row_sums'")


def test_what_is_not_modelled_or_does_not_compile_is_an_error_at_the_users_line(cli):
    registration = "#if 0\nPD_BUILD_OP(update_inputs)\n#endif\n"
    cli.write("a.cu", f"\n#include <cutlass/gemm/gemm.h>\n{registration}")
    cli("run", "update_inputs", "--impl", "a.cu").expect(2, "a.cu:2", "CUTLASS is not emulated")
    cli.write("b.cu", f"__global__ void f() {{\n  __shared__ int x[4];\n  __unheard_of(x);\n}}\n{registration}")
    cli("run", "update_inputs", "--impl", "b.cu").expect(2, "b.cu:3", "the emulator does not model it")
    cli.write("c.cu", f"void elsewhere(int);\nvoid f() {{ elsewhere(1); }}\n{registration}")
    cli("run", "update_inputs", "--impl", "c.cu").expect(2, "uses elsewhere(int), which no source")


def test_the_config_gives_include_folders_and_defines(cli):
    cli.write("sources/a.cu", "#include <tiles.h>\n#if 0\nPD_BUILD_OP(update_inputs)\n#endif\n")
    cli.write("far/away/tiles.h", "#if TILE == 8\n#error both were given\n#endif\n")
    cli("run", "update_inputs", "--impl", "sources/").expect(2, "a.cu:1", "`include_folders`")
    cli.write("conformance.toml", 'include_folders = ["far/away"]\ndefines = ["TILE=8"]\n')
    cli("run", "update_inputs", "--impl", "sources/").expect(2, "both were given")


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_check_takes_a_torch_extension():
    source, x = FOLDER / "torch/double.cu", np.arange(15, dtype=np.float16).reshape(3, 5)
    options = {"targets": ["torch:cpu"], "reference": lambda x, extra: x + x}
    conformance.check(f"{source}:doubled", (x, 0), **options, vary=True, keep=["extra"], level="quick")
    with pytest.raises(AssertionError, match=rf"In emulation, thread 15 of block 0 writes.*{marked_line(source)}"):
        conformance.check(f"{source}:doubled", (x, 1), **options)


@pytest.mark.parametrize("option", ["--cuda", "--xpu"])
def test_a_new_op_passes_as_it_is_written(cli, option):
    cli("new", "my_op", option).expect(0)
    done = cli("run", "--ops", "my_op", "--level", "quick").expect(0, "(emulated)")
    assert "races" in {each["check"] for each in done.having("pass")}


def test_pypto_must_be_the_version_whose_private_functions_we_know(cli):
    cli.write("k.py", "import conformance\nkernel = conformance.pypto_loader(lambda request: print)")
    words = ("run", "update_inputs", "--impl", "k.py:kernel", "--target", "torch:cpu", "--level", "quick")
    cli.write("pypto-0.3.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pypto\nVersion: 0.3.1\n")
    cli(*words).expect(2, "pypto 0.3.1 is installed, and only 0.2.0")


def test_a_launch_on_another_stream_fails_unless_the_op_has_waited(cli):
    done = command(cli, "cuda", ["waits_for_the_device", "forgets_its_stream"]).expect(1, "not on the caller's stream")
    assert all("forgets_its_stream" in each["case"] for each in done.having("fail"))
    command(cli, "cuda", ["forgets_its_stream"], "--skip-check", "stream").expect(0)
