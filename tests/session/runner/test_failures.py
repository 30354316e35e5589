"""Shrinking, diagnosis, bundles and replay."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support import CLEAR, CORPUS, Workspace

FIRST_64 = f"{CORPUS}/speculate_update_v3/faulty.py:first_64_slots"


def lead_of(finished):
    (lead,) = (result for result in finished.expect(1).having("fail") if "picture" in result)
    return lead


@pytest.fixture(scope="module")
def first_64(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("first_64"))("run", "speculate_update_v3", "--impl", FIRST_64)


@pytest.fixture
def bundle(first_64, tmp_path):
    return shutil.copytree(first_64.folder / lead_of(first_64)["bundle"], tmp_path / "bundle")


@pytest.mark.slow
def test_one_bug_is_one_shrunk_message(first_64, bundle):
    assert len({result["output"] for result in first_64.having("fail")}) > 2
    assert first_64.stdout.count("FAIL ") == 1
    slots = len(load_file(bundle / "inputs.safetensors")["in.stop_flags"])
    assert 64 < slots <= 80
    assert f"Shrunk to B={slots}," in first_64.stdout
    assert re.search(r"Fails (only )?when R > 64", first_64.stdout)


def test_a_bundle_replays_elsewhere_and_passes_once_the_kernel_is_fixed(cli, bundle):
    cli("replay", bundle).expect(1, "FAIL")
    cli("replay", bundle, "--impl", "reference").expect(0)
    cli("replay", bundle, "--impl", "opencl", "--target", "opencl:0").expect(0)


def test_the_printed_command_reruns_the_case(cli, first_64):
    lead = lead_of(first_64)
    assert {result["case"] for result in cli(*shlex.split(lead["command"])[1:]).expect(1).results} == {lead["case"]}


def test_a_bundle_can_be_kept_as_a_regression_case(cli, bundle):
    cli.write("conformance.toml", 'regressions = ["bundle"]')
    cli("run", "speculate_update_v3", "--impl", FIRST_64, "--case", "bundle").expect(1)
    cli("run", "speculate_update_v3", "--target", "numpy", "--inputs", bundle / "inputs.safetensors").expect(0)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("inputs.safetensors", lambda data: data[:-9], "truncated"),
        ("expected.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "altered"),
        ("bundle.json", lambda data: data[:100], "truncated"),
        ("bundle.json", lambda data: data.replace(b'"eager"', b'"compiled"'), "altered"),
        ("bundle.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer format 2"),
    ],
)
def test_a_damaged_bundle_is_refused(cli, bundle, name, change, words):
    (bundle / name).write_bytes(change((bundle / name).read_bytes()))
    cli("replay", bundle).expect(2, name, words)


@pytest.mark.parametrize("key", ["accept_num.shape", "0"])
def test_a_stateful_failure_keeps_the_calls_that_it_needs(cli, key):
    cli.write(
        "stale.py",
        f"""
        first = {{}}
        def kernel(accept_num, seq_lens_decoder):
            kept = first.setdefault({key}, seq_lens_decoder.copy())
            accept_num[(kept if kept.shape == accept_num.shape else seq_lens_decoder) == 0] = 0
        """,
    )
    lead = lead_of(cli("run", CLEAR, "--impl", "stale.py:kernel", "--case", "B=[1-9][0-9]"))
    assert "keeps something" in lead["message"]
    assert len(json.loads((cli.folder / lead["bundle"] / "bundle.json").read_text())["calls"]) > 1
    cli("replay", lead["bundle"]).expect(1)


def test_a_crash_is_shrunk_and_replays(cli):
    lead = lead_of(cli("run", CLEAR, "--level", "quick", "--impl", cli.kernel("if len(accept_num) > 12: os.abort()")))
    assert "Shrunk to B=13," in lead["message"]
    cli("replay", lead["bundle"]).expect(1, "SIGABRT")


def test_two_bugs_are_two_messages(cli):
    kernel = cli.kernel("accept_num[5:] += 1\nseq_lens_decoder[:1] ^= 1")
    finished = cli("run", CLEAR, "--level", "quick", "--impl", kernel).expect(1)
    assert len({result["bundle"] for result in finished.having("fail")}) == finished.stdout.count("FAIL ") == 2


def test_a_fault_that_no_parameter_explains_is_not_explained(cli):
    kernel = cli.kernel("import zlib\naccept_num[0] += zlib.crc32(seq_lens_decoder.tobytes()) % 9 == 0")
    assert re.search(r"Fails in \d+ of \d+ cases", lead_of(cli("run", CLEAR, "--impl", kernel))["message"])


def test_fuzzing_finds_what_the_levels_miss_and_replays(cli):
    kernel = cli.kernel("accept_num[0] += 19.5 < len(accept_num) / 1e1 < 25.0")
    cli("run", CLEAR, "--impl", kernel).expect(0)
    finished = cli("run", CLEAR, "--impl", kernel, "--fuzz", 60, "--seed", 5, "--fail-fast").expect(1, "seed 5")
    lead = lead_of(finished)
    assert len(np.ravel(load_file(cli.folder / lead["bundle"] / "inputs.safetensors")["in.accept_num"])) < 250
    cli("replay", lead["bundle"]).expect(1)
    cli(*shlex.split(lead["command"])[1:]).expect(1)


def test_fuzzing_picks_and_prints_a_seed(cli):
    finished = cli("run", CLEAR, "--target", "numpy", "--fuzz", 0.5).expect(0)
    assert f"seed {finished.document['runs'][0]['seed']}." in finished.stdout


def test_a_bundle_from_another_checkout_replays_with_no_flags(cli):
    cli.write("ci/.git/HEAD", "")
    cli.write("ci/ops/op.py", "from conformance import *\n@op\ndef one(x: InOut[int32, 'N']) -> None:\n    x[...] = 1")
    cli.write("ci/kernels/k.py", "def one(x):\n    raise ValueError('bad tile')")
    ci, runner_folder = Workspace(cli.folder / "ci"), str(cli.folder / "ci")
    finished = ci(
        "run", "--ops", "ops", "--impl", "kernels/k.py:one", "--level", "quick", "--out", ci.folder / ".conformance"
    )
    lead = lead_of(finished)
    assert runner_folder not in json.dumps(finished.document) + (ci.folder / lead["bundle"] / "bundle.json").read_text()
    checkout = ci.folder.rename(cli.folder / "checkout")
    downloaded = shutil.move(checkout / lead["bundle"], cli.folder / "downloaded")
    Workspace(checkout / "kernels")("replay", downloaded).expect(1, "bad tile")


def test_a_replay_never_runs_another_kernel_of_the_same_name(cli):
    project = Workspace(cli.folder / "project")
    project.kernel("accept_num += 1")
    project.write(
        "conformance.toml", f'implementations = [{{op = "{CLEAR}", name = "reference", source = "kernel.py:kernel"}}]'
    )
    bundle = project.folder / lead_of(project("run", CLEAR, "--impl", "reference", "--level", "quick"))["bundle"]
    cli("replay", bundle).expect(1)
    (project.folder / "kernel.py").unlink()
    cli("replay", bundle).expect(2, "kernel.py:kernel, which cannot be found here")


def test_the_printed_command_holds_against_a_config_that_says_otherwise(cli):
    cli.write("conformance.toml", 'level = "quick"\nseed = 3')
    kernel = cli.kernel("accept_num[100:] = 1")
    lead = lead_of(cli("run", CLEAR, "--impl", kernel, "--level", "standard", "--seed", 0))
    assert {result["digest"] for result in cli(*shlex.split(lead["command"])[1:]).expect(1).results} == {lead["digest"]}
