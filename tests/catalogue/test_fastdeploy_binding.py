"""The binding, against small packages that have FastDeploy's import path."""

import os
import sys

import pytest

from conformance import LoadRequest, Unavailable, find_op
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Scope, Settings
from conformance.session.runner.run import results_of
from conformance.spec.target import Target
from tests.support import CLEAR, DATA, failures, messages, run

XPU = "model_executor/ops/xpu"
RECORD = "speculate_set_value_by_flags_and_idx"
STOP = "speculate_set_stop_value_multi_seqs"
UNCHANGED = {
    "speculate_update_v3",
    "set_value_by_flags_and_idx",
    "set_stop_value_multi_ends",
    "get_token_penalty_multi_scores",
    CLEAR,
    "draft_model_postprocess",
    "speculate_get_seq_lens_output",
    "speculate_verify",
    "step_paddle",
    "draft_model_preprocess",
}
FORMS = {
    "2.4": {"get_padding_offset.cum_offsets", "update_inputs", "draft_model_update", RECORD, STOP},
    "develop": {
        "get_padding_offset",
        "update_inputs.no_stop_nums",
        "draft_model_update.cu_seqlens",
        f"{RECORD}.clears_stopped",
        f"{STOP}.per_slot",
    },
}
# Like FastDeploy's, this package exports nothing when its library does not load.
SWALLOWING = """
    try:
        from .fastdeploy_ops import OPS
        globals().update(OPS)
    except Exception:
        pass
"""
XPU_IS_EMULATED = """
    from dataclasses import replace
    from conformance.backends.paddle_backend import PaddleBackend

    def emulated(target):
        return replace(target, device="sim") if target.device == "xpu" else target

    start, prepare = PaddleBackend.__init__, PaddleBackend.prepare
    PaddleBackend.__init__ = lambda self, target: start(self, emulated(target))
    PaddleBackend.prepare = staticmethod(lambda target: prepare(emulated(target)))
"""


NATIVE = """
    class Native:
        "draft_model_update({}: paddle::Tensor, {}: int) -> None"
        __signature__ = "none"
        def __call__(self): ...
    draft_model_update = Native()
"""


@pytest.fixture
def site(cli, monkeypatch):
    """Writes a file of the package, for this process and for those that it starts."""
    folder = cli.folder / "site"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])))
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    yield lambda name, text: cli.write(f"site/fastdeploy/{name}", text)
    for name in [name for name in sys.modules if name.partition(".")[0] == "fastdeploy"]:
        del sys.modules[name]


@pytest.fixture
def install(cli, site, monkeypatch):
    def install(release, faults=""):
        cli.write("site/sitecustomize.py", XPU_IS_EMULATED)
        for package in (".", "model_executor", "model_executor/ops"):
            site(f"{package}/__init__.py", "")
        site(f"{XPU}/__init__.py", SWALLOWING)
        site(f"{XPU}/fastdeploy_ops.py", (DATA / "fastdeploy_stand_in.py").read_text())
        monkeypatch.setenv("FASTDEPLOY_STAND_IN", release)
        monkeypatch.setenv("FASTDEPLOY_FAULTS", faults)

    return install


def op_of(form):
    return form.partition(".")[0]


@pytest.mark.parametrize("release", FORMS)
def test_all_fifteen_ops_run_in_the_installed_form(cli, install, release):
    install(release)
    installed = {op_of(form): form for form in UNCHANGED | FORMS[release]}
    finished = cli("run", *sorted(installed), "--impl", "fastdeploy", "--target", "paddle:xpu", "--level", "quick")
    passed = {result["op"] for result in finished.expect(0).having("pass")}
    assert len(passed) == 15 and passed == set(installed.values())
    reasons = {result["op"]: result["message"] for result in finished.having("skip")}
    for form in (FORMS["2.4"] | FORMS["develop"]) - passed:
        assert reasons[form].endswith(f"so see {installed[op_of(form)]}")


@pytest.mark.parametrize(
    ("release", "faults"),
    [
        ("2.4", {"get_padding_offset.cum_offsets": ("offsets_one_too_large", "cum_offsets_out")}),
        (
            "develop",
            {
                "update_inputs.no_stop_nums": ("blocked_slots_finish", "not_need_stop"),
                "draft_model_update.cu_seqlens": ("one_start_for_all", "draft_tokens"),
                f"{RECORD}.clears_stopped": ("counts_are_kept", "accept_num"),
                f"{STOP}.per_slot": ("no_minimum", "accept_num"),
                "speculate_verify": ("draws_past_top_p", "accept_tokens"),
                "step_paddle": ("one_block_for_all", "free_list"),
                "draft_model_preprocess": ("rewinds_too_far", "step_idx"),
            },
        ),
    ],
)
def test_a_fault_behind_the_binding_is_caught(install, release, faults):
    install(release, " ".join(f"{form}:{fault}" for form, (fault, _) in faults.items()))
    selection = Selection(list(map(op_of, faults)), ["fastdeploy"], ["paddle:xpu"])
    results = results_of(make_plan(Request(selection, Scope(), Settings(level="quick", explain=False)))).results
    failed = {(result.op, result.output) for result in results if (result.status, result.check) == ("fail", "values")}
    assert failed >= {(form, output) for form, (_, output) in faults.items()}


def test_without_the_binding_the_kernel_would_get_a_wild_address(cli, install):
    install("2.4")
    bare = cli.write(
        "bare.py", f"from fastdeploy.model_executor.ops.xpu import {RECORD}\nkernel = lambda *a: {RECORD}(*a)"
    )
    assert "a wild address" in messages(run(RECORD, f"{bare}:kernel", target="paddle:xpu", case="B=70*"))


def test_a_write_to_the_safe_copy_is_reported(install):
    install("2.4", f"{RECORD}:steps_are_overwritten")
    results = run(RECORD, "fastdeploy", target="paddle:xpu", case="B=70*")
    assert "RuntimeError: The kernel changed step_idx, which it may only read" in messages(results)


def test_the_cpu_code_gets_the_steps_themselves(install):
    install("2.4", f"{RECORD}:steps_are_overwritten")
    assert ("readonly", "step_idx") in failures(run(RECORD, "fastdeploy", target="paddle:cpu", case="B=70*"))


@pytest.mark.parametrize(("release", "status"), [("develop", 0), ("2.4", 2)])
def test_only_a_form_that_takes_cpu_tensors_has_a_cpu_reference(cli, install, release, status):
    install(release)
    options = ("--impl", "fastdeploy", "--target", "paddle:xpu", "--reference", "paddle:cpu", "--level", "quick")
    cli("run", "get_padding_offset", *options, "--case", "B=70*").expect(status)


def library(text):
    return {f"{XPU}/__init__.py": SWALLOWING, f"{XPU}/fastdeploy_ops.py": text}


def module(text):
    return {f"{XPU}.py": text}


@pytest.mark.parametrize(
    ("op", "files", "words"),
    [
        (CLEAR, {"__init__.py": "raise SystemExit('must not be imported')"}, "PyPI's unrelated package"),
        (CLEAR, {"model_executor/__init__.py": ""}, "its XPU ops cannot be imported"),
        (CLEAR, library("raise OSError('libapiinfer.so: cannot open')"), "does not load: OSError.*libapiinfer.so"),
        (CLEAR, {f"{XPU}/__init__.py": SWALLOWING}, "does not load: ModuleNotFoundError.*fastdeploy_ops"),
        (CLEAR, library("OPS = {}"), f"has no op {CLEAR}"),
        (CLEAR, module(f"def {CLEAR}(accept_num, mask): ..."), "adds mask and it lacks seq_lens_decoder"),
        (CLEAR, module(f"def {CLEAR}(): ..."), "we pin revision 8a9fd7bd0e5e"),
        (f"{STOP}.per_slot", module(f"def {STOP}(token_ids_all, more): ..."), "another signature: it adds more"),
        ("draft_model_update", module(NATIVE.format("arg0", "arg1")), "cannot tell which form"),
        (
            "draft_model_update",
            module(NATIVE.format("cu_seqlens_q_output", "substep")),
            "so see draft_model_update.cu_seqlens",
        ),
        (RECORD, library(f"OPS = {{'{RECORD}': print}}"), "the arguments of its update_inputs are unknown"),
    ],
)
def test_a_skip_says_what_is_missing(site, op, files, words):
    for name, text in files.items():
        site(name, text)
    declared = find_op(op)
    (binding,) = (each.source for each in declared.implementations if each.name == "fastdeploy")
    with pytest.raises(Unavailable, match=words):
        binding.build(LoadRequest(op, tuple(each.name for each in declared.arguments), Target.parse("paddle:xpu")))


def test_an_op_that_takes_no_cpu_tensors_is_never_given_them(cli, site):
    site(f"{XPU}.py", f"def {CLEAR}(accept_num, seq_lens_decoder): open('called', 'w')")
    finished = cli("run", CLEAR, "--impl", "fastdeploy", "--target", "paddle:cpu")
    finished.expect(2, "no selected implementation runs on paddle:cpu")
    assert not (cli.folder / "called").exists()
