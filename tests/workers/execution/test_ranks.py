"""Ops and graphs on several ranks, with real processes and real collectives."""

import os
from importlib import metadata

import onnx
import pytest

from tests.support import DATA, failures, processes_in, run

FAULTS = DATA / "rank_faults.py"
ON_TWO = ("--target", "torch:cpu", "--ranks", 2, "--level", "quick")


def blamed(results):
    assert not [result for result in results if result.status == "error"]
    return {(result.stage, result.output) for result in results if result.status == "fail"}


@pytest.mark.parametrize("ranks", [1, 4])
def test_the_graph_passes_with_a_result_for_each_rank_and_output(cli, ranks):
    results = cli("run", "pfa_hcom", "--target", "torch:cpu", "--ranks", ranks, "--level", "quick").expect(0).results
    whole = {(result["rank"], result["output"]) for result in results if result["stage"] is None}
    assert whole == {(rank, output) for rank in range(ranks) for output in ("mm", "reduced", "y")}


@pytest.mark.parametrize(
    ("stage", "fault", "ranks"),
    [
        ("prompt_flash_attention", "inverted_mask", {}),
        ("all_reduce", "last_rank_left_out", {"ranks": 2}),
        ("add_rms_norm", "wrong_epsilon", {}),
    ],
)
def test_the_first_stage_at_fault_is_blamed(stage, fault, ranks):
    results = run("pfa_hcom", f"{stage}={FAULTS}:{fault}", target="torch:cpu", **ranks)
    assert {stage for stage, _ in blamed(results)} == {stage}
    assert f"downstream of the stage {stage}" in {result.message for result in results if result.status == "skip"}


def test_a_stage_that_fails_on_two_ranks_replays(cli):
    finished = cli("run", "pfa_hcom", *ON_TWO, "--impl", f"all_reduce={FAULTS}:mean_for_sum").expect(1)
    assert {result["stage"] for result in finished.having("fail")} == {"all_reduce"}
    cli("replay", finished.having("fail")[0]["bundle"]).expect(1, "stage all_reduce")


@pytest.mark.parametrize(
    ("name", "at_fault"),
    [
        ("fused", set()),
        ("fused_without_rounding", set()),
        ("fused_with_mean", {("all_reduce", "reduced")}),
        ("fused_with_wrong_epsilon", {("add_rms_norm", "y")}),
        ("fused_with_inverted_mask", {(None, "mm")}),
    ],
)
def test_a_fused_graph_is_judged_from_its_own_earlier_outputs(name, at_fault):
    assert blamed(run("pfa_hcom", f"{FAULTS}:{name}", target="torch:cpu", ranks=2)) == at_fault


def test_a_graph_can_take_another_target_as_its_reference(cli):
    common = ("run", "pfa_hcom", "--level", "quick", "--target", "torch:cpu", "--reference", "numpy", "--in-process")
    cli(*common).expect(0)
    cli(*common, "--reference-impl", "stages", "--impl", f"{FAULTS}:fused_with_inverted_mask").expect(1, "mm")


def test_outputs_must_agree_across_ranks():
    results = run("all_reduce", f"{FAULTS}:one_bit_off_on_rank_one", target="torch:cpu", ranks=2, case="float32*")
    assert failures(results) == {("agreement", "x")}
    assert {result.rank for result in results if result.status == "fail"} == {1}


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("rank_one_is_killed", "crash", "Rank 1 was killed by SIGKILL"),
        ("rank_one_skips", "timeout", "Returned without joining it: rank 1"),
        ("rank_one_sleeps", "timeout", "Rank 1 did not return"),
    ],
)
def test_a_rank_that_dies_or_hangs_is_named_and_the_run_goes_on(cli, fault, check, words):
    finished = cli("run", "all_reduce", *ON_TWO, "--timeout", 4.5, "--impl", f"{FAULTS}:{fault}").expect(1, words)
    assert [(result["check"], result["rank"]) for result in finished.results if result["output"] is None] == [
        (check, 1)
    ]
    assert finished.results[-1]["status"] == "pass"
    assert not processes_in(cli.folder)


def test_workers_get_their_rank_and_the_rank_table(cli):
    environment = {**os.environ, "RANK_TABLE_FILE": "table.json"}
    cli("run", "all_reduce", *ON_TWO, "--impl", f"{FAULTS}:checks_its_environment", env=environment).expect(0)


@pytest.mark.parametrize("target", ["torch:cpu", "paddle:cpu"])
def test_a_run_without_ranks_opens_no_port(cli, target):
    cli("run", "all_reduce", "--level", "quick", "--target", target, "--impl", f"{FAULTS}:sees_no_socket").expect(0)


def test_paddles_gloo_runs_in_a_private_network(cli):
    kernel = ("--impl", f"{FAULTS}:sees_only_loopback", "--case", "float32*reduction=max*")
    private = cli("run", "all_reduce", "--target", "paddle:cpu", "--ranks", 2, "--level", "quick", *kernel)
    if "no network namespace can be made" in private.stderr:
        pytest.skip(private.stderr)
    private.expect(0)

    summed = run("all_reduce", None, target="paddle:cpu", ranks=2, case="float*reduction=sum*")
    passed, failed = ({r.case.split(",")[0] for r in summed if r.status == status} for status in ("pass", "fail"))
    assert bool(failures(summed)) == bool(failed)
    assert "float32" in passed and "float16" in passed | failed and failed <= {"float16"}
    # This release adds float16 wrongly, and that must be found. A later one may be right.
    if metadata.version("paddlepaddle") == "3.3.1":
        assert failed == {"float16"}


def test_paddle_ranks_are_skipped_where_no_private_network_can_be_made(cli):
    finished = cli("run", "all_reduce", "--target", "paddle:cpu", "--ranks", 2, env={**os.environ, "PATH": ""})
    if finished.status == 1:
        pytest.skip("this machine has only loopback, so the ranks need no network of their own")
    finished.expect(2, "no network namespace can be made")


def test_a_graph_prints_its_stages_and_exports_valid_onnx(cli):
    cli("graph", "pfa_hcom").expect(0, "= all_reduce(batch_matmul.y, reduction='sum')")
    cli("graph", "pfa_hcom", "--onnx", "graph.onnx").expect(0)
    model = onnx.load(cli.folder / "graph.onnx")
    onnx.checker.check_model(model, full_check=True)
    stages = [node.op_type for node in model.graph.node if node.domain]
    assert stages == ["prompt_flash_attention", "batch_matmul", "all_reduce", "add_rms_norm"]
    cli("graph", "all_reduce").expect(2, "not a graph")


def test_a_users_graph_can_reshape_and_use_catalogue_ops(cli):
    cli.write(
        "gram.py",
        """
        from conformance import Implementation, In, Returned, Size, find_op, float16, float32, graph

        @graph(sizes={"N": Size(stretch=70)}, implementations=[Implementation("stages", targets=["torch:cpu"])])
        def outer(x: In[float32, "N"]) -> Returned[float16, "y", "N * N"]:
            half = x.astype(float16)
            return find_op("batch_matmul")(half.reshape(1, "N", 1), half.reshape(1, 1, "N")).reshape("N * N")
        """,
    )
    cli.write("fused.py", "def wrong(x):\n    return (x[:, None] * x.T[None] * 1.1).reshape(-1).astype('float16')")
    cli("run", "--ops", "gram.py", "--level", "quick").expect(0, "batch_matmul: y")
    cli("run", "--ops", "gram.py", "--level", "quick", "--impl", "fused.py:wrong").expect(1, "stage batch_matmul")
