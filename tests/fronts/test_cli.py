"""The command line: what it shows, and what it refuses."""

import os
import subprocess
import sys
import zipfile
from importlib import metadata

import numpy as np
import pytest

from tests.support import CLEAR, VECTORS, WRONG_PORT

OUTPUTS = {"seq_lens_encoder", "seq_lens_decoder", "not_need_stop", "draft_tokens", "actual_draft_token_nums"}
FIELDS = {"op", "impl", "target", "mode", "case", "rank", "stage", "check", "output", "status", "message"}


def test_the_main_job_passes_everywhere_and_says_what_it_skipped(cli):
    finished = cli("run", "speculate_update_v3").expect(
        0, "(emulated)", "no XPU devices", "FastDeploy is not installed"
    )
    for target in ("numpy", "paddle:cpu", "paddle:sim:0", "opencl:0"):
        assert {
            r["output"] for r in finished.having("pass") if (r["target"], r["check"]) == (target, "values")
        } == OUTPUTS
    assert finished.document["format"] == 1
    assert finished.document["environment"]["devices"]["paddle:sim:0"]["emulated"]
    assert all(result.keys() >= FIELDS for result in finished.results)


def test_the_wrong_port_fails_draft_tokens_and_nothing_else(cli):
    finished = cli("run", "speculate_update_v3", "--impl", WRONG_PORT).expect(
        1, "draft_tokens[0, 0] is", "conformance replay"
    )
    assert {(result["impl"], result["output"]) for result in finished.having("fail")} == {(WRONG_PORT, "draft_tokens")}
    assert all((cli.folder / result["bundle"] / "inputs.safetensors").is_file() for result in finished.having("fail"))


def test_fail_fast_stops_after_one_case(cli):
    finished = cli("run", CLEAR, "--impl", cli.kernel("accept_num += 1"), "--fail-fast").expect(1)
    assert len({result["case"] for result in finished.results}) == 1


def test_an_implementation_may_be_a_module_and_take_its_arguments_in_any_way(cli):
    cli.write(
        "package/kernels.py",
        """
        def by_position(counts, lengths): counts[lengths == 0] = 0
        def by_keyword(seq_lens_decoder, accept_num, extra=None): by_position(accept_num, seq_lens_decoder)
        def by_star(*tensors): by_position(*tensors)
        """,
    )
    impls = [
        word for name in ("by_position", "by_keyword", "by_star") for word in ("--impl", f"package.kernels:{name}")
    ]
    cli("run", CLEAR, "--level", "quick", *impls).expect(0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["speculate_update_v4"], "did you mean 'speculate_update_v3'"),
        ([CLEAR, "--target", "padle:cpu"], "did you mean 'paddle:cpu'"),
        ([CLEAR, "--target", "paddle:cpuu"], "did you mean 'paddle:cpu'"),
        ([CLEAR, "--target", "paddle:xpu:0"], "sees no XPU devices"),
        (
            [CLEAR, "--target", "numpy", "--target", "torch:cpu", "--level", "quick"],
            "no selected implementation runs on torch:cpu",
        ),
        ([CLEAR, "--case", "nothing*"], "no case matches 'nothing*'"),
        ([CLEAR, "--level", "fast"], "unknown level"),
        ([CLEAR, "--skip-check", "guard"], "did you mean 'guards'"),
        ([CLEAR, "--shard", "0/3"], "I from 1 to N"),
        ([CLEAR, "--timeout", "0"], "above zero"),
        ([CLEAR, "--json", "."], "it is a folder"),
        ([CLEAR, "--inputs", "missing.npz"], "no such file: missing.npz"),
        ([CLEAR, "--impl", "missing.py:kernel"], "no such file: missing.py"),
        ([CLEAR, "--impl", "missing.module:kernel"], "No module named 'missing'"),
        ([CLEAR, "--impl", "kernel.py:kernal"], "did you mean 'kernel'"),
        ([CLEAR, "--impl", "broken.py:kernel"], "SyntaxError"),
        ([CLEAR, "--impl", "broken.cc:kernel"], "does not compile"),
        (["speculate_update_v3", "--impl", "kernel.py:kernel"], "do not fit speculate_update_v3"),
        (["--impl", "kernel.py:kernel"], "name the op"),
        (["--ops", "missing"], "no such file or folder"),
        (["--ops", "broken.py"], "broken.py"),
        ([CLEAR, "--config", "missing.toml"], "cannot read missing.toml"),
    ],
)
def test_a_request_that_cannot_be_carried_out_is_status_2(cli, words, cause):
    cli.kernel("")
    cli.write("broken.py", "def kernel(:")
    cli.write("broken.cc", "this is not C++")
    cli("run", *words).expect(2, cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"in.accept_num": np.zeros(5, np.int32)}, "does not fit B (accept_num has shape [5])"),
        ({"in.accept_num": np.zeros((8, 2), np.int32)}, "accept_num has shape [8, 2]"),
        ({"in.accept_num": np.zeros(8)}, "accept_num is float64, and must be int32"),
        ({"in.accept_num": None}, "accept_num is missing"),
        ({"in.accept_nums": np.zeros(8)}, "did you mean 'accept_num'"),
        ({"out.accept_num": np.zeros(3, np.int32)}, "out.accept_num is int32 [3]"),
        ({"in.accept_num": np.array([print], object)}, "pickled"),
        (dict.fromkeys(["in.accept_num", "in.seq_lens_decoder"], np.zeros(2000, np.int32)), "from 1 to 1024"),
    ],
)
def test_an_ill_formed_input_file_is_refused(cli, change, cause):
    arrays = {**np.load(VECTORS / CLEAR / "02.npz"), **change}
    np.savez(cli.folder / "call.npz", **{key: array for key, array in arrays.items() if array is not None})
    cli("run", CLEAR, "--inputs", "call.npz").expect(2, "call.npz", cause)


@pytest.mark.parametrize("name", ["call.npz", "call.safetensors"])
def test_a_corrupt_input_file_is_refused(cli, name):
    (cli.folder / name).write_bytes((VECTORS / CLEAR / "02.npz").read_bytes()[:300])
    cli("run", CLEAR, "--inputs", name).expect(2, name, "corrupt")


def test_what_would_pass_the_memory_limit_is_refused_before_it_is_allocated(cli):
    with zipfile.ZipFile(cli.folder / "vast.npz", "w") as archive, archive.open("in.accept_num.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<i4", "fortran_order": False, "shape": (10**13,)})
    cli("run", CLEAR, "--inputs", "vast.npz").expect(2, "would unpack to")
    cli.write("conformance.toml", "memory_limit_mb = 100")
    cli("run", "paged_attention", "--target", "numpy", "--level", "full", "--case", "production*").expect(
        2, "limit of 100 MiB"
    )


def test_version_prints_the_installed_version(cli):
    assert cli("--version").expect(0).stdout == f"op-conformance {metadata.version('op-conformance')}\n"


def test_list_shows_ops_and_cases_without_a_framework(cli):
    cli("list").expect(0, "speculate_update_v3", "pfa_hcom", "opencl")
    cli("list", "speculate_update_v3", "--cases", "--level", "full").expect(0, "production,B=512,R=123,T=16")
    imports = cli("list", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "numpy" in imports and not {"torch", "paddle", "pyopencl", "pytest"} & set(imports.split())


def test_doctor_says_which_targets_work_and_why_the_others_do_not(cli):
    rows = {line.split()[0]: line for line in cli("doctor").expect(0).stdout.splitlines() if line.strip()}
    assert all("works" in rows[target] for target in ("numpy", "paddle:cpu", "paddle:sim:0", "torch:cpu", "opencl:0"))
    assert "emulated" in rows["paddle:sim:0"] and "no XPU devices" in rows["paddle:xpu:0"]


@pytest.mark.parametrize("flags", [(), ("--cpp",)])
def test_a_new_op_passes_as_it_stands(cli, flags):
    cli("new", "my_op", *flags).expect(0)
    cli("run", "--ops", "my_op").expect(0)
    cli("audit", "my_op", "--ops", "my_op").expect(0)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "my_op"], cwd=cli.folder, check=True)
    cli("new", "my_op").expect(2, "already exists")
    cli("new", "../up").expect(2, "cannot name an op")


def test_doctor_tests_one_target_for_a_bug_report_and_keeps_secrets_out(cli):
    environment = {**cli.with_emulated_device(), "XPU_VISIBLE_DEVICES": "3", "PADDLE_API_TOKEN": "hidden"}
    run = cli("doctor", "--target", "acme:0", env=environment).expect(0, "contract is kept", "XPU_VISIBLE_DEVICES=3")
    assert "hidden" not in run.stdout and "numpy: " in run.stdout
    backend = cli.folder / "site/acme_backend.py"
    backend.write_text(backend.read_text() + "\nAcme.write = lambda *_: None\n")
    cli("doctor", "--target", "acme:0", env=environment).expect(1, "must show what is written to its buffer")
    assert cli("doctor", "--target", "paddle:xpu").status == 2


def test_the_command_cleans_up_what_an_ops_file_left_open(cli):
    """Without that, a library with native objects, such as Triton, prints pages about its leaks."""
    cli.write(
        "logged.py",
        """
        from conformance import InOut, int32, op

        class Log:
            def __del__(self, file=open("closed", "w")):
                print("closed", file=file, flush=True)

        log = Log()
        log.cycle = log

        @op
        def clear(counts: InOut[int32, "B"]) -> None:
            counts[:] = 0
        """,
    )
    cli.python("-m", "conformance", "list", "--ops", "logged.py")
    assert (cli.folder / "closed").read_text() == "closed\n"
