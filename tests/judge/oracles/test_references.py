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
    targets = ("--target", "paddle:sim:0", "--reference", "paddle:cpu")
    finished = cli("run", "speculate_update_v3", *targets, "--level", "quick").expect(0)
    assert {(result["target"], result["reference"]) for result in finished.having("pass")} == {
        ("paddle:sim:0", "paddle:cpu")
    }


def test_another_implementation_can_be_the_reference(cli):
    common = ("run", "speculate_update_v3", "--level", "quick", "--impl", WRONG_PORT)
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
    assert {(r["target"], r["reference"]) for r in cli(*common).expect(0).having("pass") if r["check"] == "values"} == {
        ("opencl:0", "numpy (k)")
    }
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
            print("reference", file=open("runs", "a"))
            x[...] = 0

        def one(x): x[...] = 0
        def two(x): x *= 0
        """,
    )
    common = ("run", "--ops", "op.py", "--level", "quick", "--impl", "op.py:one")
    cli(*common).expect(0)
    alone = (cli.folder / "runs").read_text()
    cli(*common, "--impl", "op.py:two").expect(0)
    assert alone and (cli.folder / "runs").read_text() == 2 * alone


@pytest.mark.parametrize("own", [("--reference", "numpy"), ("--reference-impl", WRONG_PORT)])
def test_a_kernel_that_would_be_its_own_reference_gets_the_ops(cli, own):
    finished = cli("run", "speculate_update_v3", "--level", "quick", "--impl", WRONG_PORT, *own).expect(1)
    assert {(result["output"], result["reference"]) for result in finished.having("fail")} == {
        ("draft_tokens", "numpy")
    }


PEERS = """
    import numpy as np
    from conformance import Unavailable, loader

    def good(x): x *= 3
    def also_good(x): x += 2 * x
    def nan(x): x[...] = np.nan
    def also_nan(x): x *= np.nan
    def infinite(x): x[...] = np.inf
    def also_infinite(x): x.fill(np.inf)
    def idle(x): pass
    def also_idle(x): x += 0

    @loader
    def absent(request): raise Unavailable("no vendor library")
"""


@pytest.mark.parametrize(
    ("kernels", "options", "status", "words"),
    [
        (["good", "also_good"], [], 0, "is not compared with itself"),
        (["good"], ["--reference", "numpy"], 2, "compared only with itself"),
        (["good", "absent"], [], 2, "nothing was compared"),
        (["nan", "also_nan"], [], 2, "x is NaN or infinite throughout, on both sides"),
        (["nan", "also_nan"], ["--case", "N=1"], 2, "x is NaN or infinite throughout, on both sides"),
        (["infinite", "also_infinite"], [], 2, "x is NaN or infinite throughout"),
        (["good"], ["--reference-impl", "peers:good"], 2, "are one function"),
        (["idle", "also_idle"], [], 2, "x is left unwritten, on both sides"),
    ],
)
def test_two_kernels_that_agree_must_have_been_compared_on_something(cli, kernels, options, status, words):
    cli.write("triple/op.py", NO_REFERENCE)
    cli.write("peers.py", PEERS)
    impls = [word for name in kernels for word in ("--impl", f"peers.py:{name}")]
    cli("run", "--ops", "triple", "--level", "quick", *impls, *options).expect(status, words)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("exit()", "raised SystemExit"),
        ("os._exit(0)", "exited with status 0"),
        ("os.abort()", "SIGABRT"),
        ("time.sleep(1000)", "did not return within 1 s"),
    ],
)
def test_a_reference_is_isolated_and_timed_like_a_kernel(cli, fault, words):
    cli.write(
        "op.py",
        f"""
        import os, time
        from conformance import InOut, int32, op

        @op
        def clear(x: InOut[int32, "N"]) -> None:
            if len(x) == 17:
                {fault}
            x[...] = 0

        def kernel(x): x[...] = 0
        """,
    )
    finished = cli("run", "--ops", "op.py", "--impl", "op.py:kernel", "--level", "quick", "--timeout", 1)
    assert [result["case"] for result in finished.expect(2, "the reference of clear", words).having("error")] == [
        "N=17"
    ]
    assert finished.results[-1]["status"] == "pass"


def test_shards_do_not_hide_that_nothing_was_compared(cli):
    cli.write("triple/op.py", NO_REFERENCE.replace('"N"]', '"N"], y: InOut[float32, "N"]'))
    cli.write("k.py", "def one(x, y): x *= 3\ndef two(x, y): x += 2 * x")
    for shard in (1, 2, 3):
        options = ("--impl", "k.py:one", "--impl", "k.py:two", "--shard", f"{shard}/3", "--json", f"{shard}.json")
        cli("run", "--ops", "triple", "--level", "quick", *options)
    cli("report", "1.json", "2.json", "3.json").expect(2, "y is left unwritten")


@pytest.mark.parametrize(
    ("body", "options", "status", "words"),
    [
        ("x = x + 1; y = y + 1", "", 2, "x is left unwritten, on both sides"),
        ("x += 1; y = y + 1", "", 0, "No case of two changes y"),
        ("x += 1; y += 1", "unspecified={'y': lambda y: len(y)}", 2, "must be given as booleans"),
    ],
)
def test_a_reference_that_says_nothing_about_an_output_is_no_silent_pass(cli, body, options, status, words):
    signature = "def two(x: InOut[int32, 'N'], y: InOut[int32, 'N']) -> None"
    cli.write("op.py", f"from conformance import *\n@op({options})\n{signature}:\n    {body}")
    cli("run", "--ops", "op.py", "--target", "numpy", "--level", "quick").expect(status, words)


def test_a_function_given_as_the_reference_target_is_pointed_to_its_flag(cli):
    cli("run", CLEAR, "--reference", cli.kernel("")).expect(2, "write --reference-impl kernel.py:kernel")
