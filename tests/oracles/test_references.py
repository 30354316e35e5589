"""Expected values from another target, from a recording, and from files."""

import numpy as np
import pytest

from tests.support import CLEAR, VECTORS, WRONG_PORT

NO_REFERENCE = """
    from conformance import Implementation, InOut, Size, float32, op

    @op(sizes={"N": Size(stretch=300)}, implementations=[Implementation("k", "kernels.py:good", ["numpy", "opencl"])])
    def triple(x: InOut[float32, "N"]) -> None:
        "Multiply by three."
"""
KERNELS = """
    def good(x, factor=3):
        x[...] = (x.get() if hasattr(x, "get") else x) * factor
    def bad(x):
        good(x, 3.01)
"""


def test_a_device_is_compared_with_the_cpu(cli):
    finished = cli("run", "speculate_update_v3", "--target", "paddle:sim:0", "--reference", "paddle:cpu").expect(0)
    assert {(result["target"], result["reference"]) for result in finished.results} == {("paddle:sim:0", "paddle:cpu")}


def test_the_reference_is_the_same_implementation_unless_another_is_named(cli):
    common = ("run", "speculate_update_v3", "--level", "quick", "--impl", WRONG_PORT)
    cli(*common, "--reference", "numpy").expect(0)
    cli(*common, "--reference", "opencl:0", "--reference-impl", "opencl").expect(1, "draft_tokens")


@pytest.mark.parametrize(
    ("options", "words"),
    [(("--reference", "paddle:xpu:0"), "sees no XPU"), (("--reference-impl", "crashes.py:kernel"), "SIGABRT")],
)
def test_a_reference_that_cannot_run_is_status_2(cli, options, words):
    cli.kernel("os.abort()", "crashes")
    cli("run", CLEAR, "--case", "B=1", "--impl", cli.kernel(""), *options).expect(2, "reference", words)


def test_an_op_with_no_reference_needs_a_second_target(cli):
    cli.write("triple/op.py", NO_REFERENCE)
    cli.write("triple/kernels.py", KERNELS)
    common = ("run", "--ops", "triple", "--level", "quick")
    assert {result["reference"] for result in cli(*common).expect(0).having("pass")} == {"numpy (k)"}
    cli(*common, "--target", "opencl:0").expect(2, "no NumPy reference")


def test_a_recording_is_the_reference_on_another_machine(cli):
    cli.write("triple/op.py", NO_REFERENCE)
    cli.write("triple/kernels.py", KERNELS)
    common = ("--ops", "triple", "--level", "quick")
    cli("record", *common, "--target", "opencl:0", "--out", "recorded").expect(0)
    run = ("run", *common, "--target", "numpy", "--reference", "recorded")
    assert cli(*run).expect(0).having("pass")[0]["reference"] == "a recording of opencl:0"
    failed = cli(*run, "--impl", "triple/kernels.py:bad").expect(1).having("fail")
    cli(*run, "--seed", 1).expect(2, "lacks these inputs", "seed 0")
    for file in (cli.folder / "recorded").glob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:-1])
    cli(*run).expect(2, "truncated")
    cli("replay", failed[0]["bundle"]).expect(1)
    cli("replay", failed[0]["bundle"], "--impl", "k").expect(0)
    cli("record", *common, "--target", "numpy", "--out", "triple").expect(2, "not a recording")


def test_stored_outputs_are_expected_of_the_reference_too(cli):
    arrays = dict(np.load(VECTORS / CLEAR / "02.npz"))
    arrays["out.accept_num"] += 1
    np.savez(cli.folder / "call.npz", **arrays)
    finished = cli("run", CLEAR, "--impl", cli.kernel("accept_num += 1"), "--inputs", "call.npz").expect(1)
    assert {result["impl"] for result in finished.having("fail")} == {"reference"}


def test_inputs_may_have_bare_names_columns_and_no_outputs(cli):
    np.savez(cli.folder / "call.npz", accept_num=np.ones((3, 1), np.int32), seq_lens_decoder=np.arange(3, dtype=">i4"))
    kernel = cli.kernel("assert accept_num.shape == (3, 1) and seq_lens_decoder.shape == (3,)")
    assert {
        result["impl"] for result in cli("run", CLEAR, "--impl", kernel, "--inputs", "call.npz").expect(0).results
    } == {kernel}


def test_subjects_share_the_work_on_a_case(cli):
    cli.write(
        "op.py",
        """
        import os
        from conformance import InOut, int32, op

        @op
        def clear(x: InOut[int32, "N"]) -> None:
            print("reference")
            x[...] = 0

        def one(x): x[...] = 0
        def two(x): x *= 0
        """,
    )
    common = ("run", "--ops", "op.py", "--level", "quick", "--impl", "op.py:one")
    counts = [cli(*common, *more).expect(0).stdout.count("reference\n") for more in ((), ("--impl", "op.py:two"))]
    assert counts[0] == counts[1] > 0
