"""The binding, against small packages that have FastDeploy's import path."""

import os

import pytest

from tests.support import CLEAR, DATA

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


def environment(cli, **variables):
    paths = filter(None, [str(cli.folder / "site"), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}


def run_with(cli, module, text, op="speculate_update_v3"):
    cli.write(f"site/fastdeploy/{module}", text)
    return cli("run", op, "--impl", "fastdeploy", "--target", "paddle:cpu", "--level", "quick", env=environment(cli))


def run_release(cli, release, *words, faults="", target="paddle:xpu"):
    cli.write("site/sitecustomize.py", XPU_IS_EMULATED)
    cli.write(f"site/fastdeploy/{XPU}/__init__.py", SWALLOWING)
    cli.write(f"site/fastdeploy/{XPU}/fastdeploy_ops.py", (DATA / "fastdeploy_stand_in.py").read_text())
    variables = environment(cli, FASTDEPLOY_STAND_IN=release, FASTDEPLOY_FAULTS=faults)
    return cli("run", *words, "--impl", "fastdeploy", "--target", target, "--level", "quick", env=variables)


def ops_that(finished, status):
    return {result["op"] for result in finished.having(status)}


@pytest.mark.parametrize("release", FORMS)
def test_all_twelve_ops_run_in_the_installed_form(cli, release):
    names = UNCHANGED | {form.partition(".")[0] for form in FORMS[release]}
    finished = run_release(cli, release, *sorted(names)).expect(0)
    assert len(names) == 12 and ops_that(finished, "pass") == UNCHANGED | FORMS[release]
    reasons = {result["op"]: result["message"] for result in finished.having("skip")}
    installed = {form.partition(".")[0]: form for form in FORMS[release]}
    for form in (FORMS["2.4"] | FORMS["develop"]) - FORMS[release]:
        assert reasons[form].endswith(f"so see {installed[form.partition('.')[0]]}")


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
            },
        ),
    ],
)
def test_a_fault_in_another_form_fails_the_op_that_was_named(cli, release, faults):
    listed = " ".join(f"{form}:{fault}" for form, (fault, _) in faults.items())
    finished = run_release(cli, release, *(form.partition(".")[0] for form in faults), faults=listed).expect(1)
    failed = {(result["op"], result["output"]) for result in finished.having("fail") if result["check"] == "values"}
    assert failed >= {(form, output) for form, (_, output) in faults.items()}


def test_a_form_that_is_named_must_be_the_installed_one(cli):
    run_release(cli, "2.4", "update_inputs.no_stop_nums").expect(2, "its update_inputs takes stop_nums")


def test_without_the_binding_the_kernel_would_get_a_wild_address(cli):
    cli.write("bare.py", f"from fastdeploy.model_executor.ops.xpu import {RECORD} as op\nkernel = lambda *a: op(*a)")
    finished = run_release(cli, "2.4", RECORD, "--impl", "bare.py:kernel", "--case", "B=70*").expect(1, "wild address")
    assert "fastdeploy" not in {result["impl"] for result in finished.having("fail")}


def test_a_write_to_the_safe_copy_is_reported(cli):
    finished = run_release(cli, "2.4", RECORD, "--case", "B=70*", faults=f"{RECORD}:steps_are_overwritten")
    finished.expect(1, "RuntimeError: The kernel changed step_idx, which it may only read")


def test_the_cpu_code_gets_the_steps_as_they_are(cli):
    fault = f"{RECORD}:steps_are_overwritten"
    finished = run_release(cli, "2.4", RECORD, "--case", "B=70*", target="paddle:cpu", faults=fault).expect(1)
    assert ("readonly", "step_idx") in {(result["check"], result["output"]) for result in finished.having("fail")}


def test_a_broken_build_is_reported_with_its_cause(cli):
    cli.write(f"site/fastdeploy/{XPU}/fastdeploy_ops.py", "raise OSError('libapiinfer.so: cannot open')")
    finished = run_with(cli, f"{XPU}/__init__.py", SWALLOWING).expect(2, "libapiinfer.so: cannot open")
    assert "has no op" not in finished.stderr


def test_a_library_that_loads_and_lacks_the_op_says_so(cli):
    cli.write(f"site/fastdeploy/{XPU}/fastdeploy_ops.py", "OPS = {}")
    run_with(cli, f"{XPU}/__init__.py", SWALLOWING).expect(2, "has no op speculate_update_v3")


NATIVE = """
    class Native:
        "draft_model_update({}: paddle::Tensor, {}: int) -> None"
        __signature__ = "none"
        def __call__(self): ...
    draft_model_update = Native()
"""


@pytest.mark.parametrize(
    ("op", "text", "words"),
    [
        ("draft_model_update", NATIVE.format("arg0", "arg1"), "cannot tell which form"),
        ("draft_model_update", NATIVE.format("cu_seqlens_q_output", "substep"), "see draft_model_update.cu_seqlens"),
        (RECORD, f"def {RECORD}(*arguments): ...\ndef update_inputs(*arguments): ...", "its update_inputs are unknown"),
    ],
)
def test_a_form_is_never_guessed(cli, op, text, words):
    run_with(cli, f"{XPU}.py", text, op).expect(2, words)


@pytest.mark.parametrize(
    ("module", "text", "words"),
    [
        ("__init__.py", "raise SystemExit('must not be imported')", "PyPI's unrelated package"),
        ("model_executor/__init__.py", "", "its XPU ops cannot be imported"),
        ("model_executor/ops/xpu.py", "", "its XPU library does not load"),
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
