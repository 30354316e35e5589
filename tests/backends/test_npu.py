"""The torch backend's device path and the `torch_npu` bindings, on the stand-in in `data/stand_in`. No NPU runs."""

import os
import sys

import pytest

from conformance import Implementation, In, InOut, Size, float32, int32, op
from tests import support
from tests.support import DATA

NPU = ("--target", "torch:npu")
QUICK = (*NPU, "--level", "quick")


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(DATA / "stand_in"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(DATA / "stand_in")  # workers get the path of the process that starts them


def passed(run):
    return {(result["op"], result["impl"]) for result in run.having("pass")}


def test_the_device_keeps_the_contract_where_the_backend_has_to_import_its_package(cli, monkeypatch):
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    code = """
import sys, pytest, torch, conformance
from conformance.backends.torch_backend import Target, TorchBackend
assert "torch_npu" not in sys.modules
assert TorchBackend(Target("torch", "npu", 0)).describe().versions["torch_npu"] == "0+stand.in"
pytest.raises(conformance.Unavailable, TorchBackend, Target("torch", "npu", 1)).match("sees 1 npu devices")
conformance.check_backend("torch:npu:0")
"""
    done = cli.python("-c", code)
    assert done.returncode == 0, done.stderr


def test_the_bindings_keep_to_the_vendors_rules_and_results_name_the_autoloaded_package(cli):
    ops = ("paged_attention", "prompt_flash_attention", "add_rms_norm")
    run = cli("run", *ops, "--impl", "torch_npu", *QUICK).expect(0)
    assert passed(run) == {(name, "torch_npu") for name in ops}
    cases = " ".join(result["case"] for result in run.having("pass"))
    assert all(tag in cases for tag in ("dirty-padding", "masked", "quantized"))
    (device,) = run.document["environment"]["devices"].values()
    assert "stand-in" in device["name"] and device["versions"]["torch_npu"] == "0+stand.in"


def test_a_suite_runs_the_attention_bindings_on_atlas_a3(cli, monkeypatch):
    monkeypatch.setenv("STAND_IN_CHIP", "Ascend910_9391")
    cli.write(
        "test_attention.py",
        """
        import conformance

        options = {"impls": ["torch_npu"], "targets": ["torch:npu"], "level": "quick"}
        test_paged = conformance.suite("paged_attention", **options)
        test_prompt = conformance.suite("prompt_flash_attention", **options)
        """,
    )
    done = cli.python("-m", "pytest", "-k", "bfloat16 and G:1 and not (strided or transposed or sliced or padded)")
    assert done.returncode == 0 and " passed" in done.stdout and " skipped" not in done.stdout, done.stdout


def test_the_stand_in_refuses_what_the_bindings_must_avoid(cli):
    code = """
import pytest, torch, torch_npu
def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype).npu()
def paged(entry, place="cpu"):
    cache, lengths = ones(2, 16, 1, 8), torch.ones(1, dtype=torch.int32, device=place)
    table = torch.tensor([[0, entry]], dtype=torch.int32).npu()
    torch_npu._npu_paged_attention(ones(1, 1, 8), cache, cache, 1, 1, 1.0, table, lengths, ones(1, 1, 8))
def prompt(width, sparse_mode=10, **options):
    torch_npu.npu_prompt_flash_attention(*[ones(1, 2, width)] * 3, sparse_mode=sparse_mode, **options)
paged(1), prompt(16)
pytest.raises(RuntimeError, paged, -1).match("every table entry")
pytest.raises(RuntimeError, paged, 1, "npu").match("on the host")
pytest.raises(RuntimeError, prompt, 8).match("multiple of 16")
pytest.raises(RuntimeError, prompt, 16, sparse_mode=0).match("the precise mode")
pytest.raises(RuntimeError, prompt, 16, atten_mask=ones(2, 2) == 0).match("outside the window")
"""
    done = cli.python("-c", code)
    assert done.returncode == 0, done.stderr


def test_one_rank_has_collectives_and_a_graph_uses_a_binding_only_within_its_limits(cli):
    run = cli("run", "all_reduce", "pfa_hcom", *QUICK).expect(0, "one rank only")
    assert passed(run) == {("all_reduce", "torch"), ("pfa_hcom", "stages")}


@op(sizes={"N": Size(1, 3)})
def invert(counts: InOut[int32, "N"]) -> None:
    counts[...] = ~counts


@pytest.mark.parametrize("launches_again", [True, False], ids=["from a launch", "from synchronize"])
def test_cases_after_a_launch_error_are_not_blamed_for_dropped_work(launches_again):
    def kernel(counts):
        counts.bitwise_not_()
        if len(counts) == 1:
            sys.modules["torch_npu"].stream.fail()
            if launches_again:
                counts.add_(0)

    results = support.run(invert, kernel, target="torch:npu", case="N=?")
    first, *later = dict.fromkeys((result.case, result.status) for result in results if result.executed)
    assert first == ("N=1", "fail") and later == [("N=3", "pass")]
    assert "an earlier launch failed" in support.messages(results)


def test_a_kernels_own_check_keeps_its_worker(tmp_path):
    def kernel(counts):
        (tmp_path / str(os.getpid())).touch()
        assert counts.is_contiguous()
        counts.bitwise_not_()

    results = support.run(invert, kernel, target="torch:npu")
    assert {"pass", "skip"} == {result.status for result in results} and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("target", "words", "fails"),
    [
        ("torch:npu", "Triton Error [CUDA]: invalid argument", True),
        ("torch:npu", "CUDA error: invalid argument", True),
        ("torch:npu", "not dense", False),
        ("torch:npu", "NPU function error: call aclnnNot failed, error code is 507035", True),
        ("torch:npu", "NPU function error: call aclnnNot failed, error code is 161002", False),
        ("torch:cpu", "CUDA error: invalid argument", True),
        ("torch:cpu", "invert: invalid configuration argument", True),
        ("torch:cpu", "kernel launch failed: 9", True),
        ("torch:cpu", "cannot launch on a tensor that is not dense", False),
    ],
)
def test_a_launch_that_the_device_turns_down_is_no_refusal(target, words, fails):
    def kernel(counts):
        if not counts.is_contiguous():
            raise RuntimeError(words)
        counts.bitwise_not_()

    results = support.run(invert, kernel, target=target, case="N=3*")
    assert {result.status for result in results} == {"pass", "fail" if fails else "skip"}


def test_captured_calls_replay_with_host_tensors_on_the_host(cli):
    cli.write(
        "program.py",
        """
        import torch, torch_npu

        torch.manual_seed(0)
        query, keys, values = (torch.randn(shape).half().npu() for shape in [(2, 4, 8), *[(3, 16, 2, 8)] * 2])
        table, lengths = torch.tensor([[2, 0], [1, 0]]).int().npu(), torch.tensor([20, 3]).int()
        out = torch.zeros_like(query)
        torch_npu._npu_paged_attention(query, keys, values, 2, 4, 0.3, table, lengths, out)
        print((out + query).softmax(-1).cpu())
        """,
    )
    cli("capture", "--watch", "torch", "--out", "calls", "--", sys.executable, "program.py").expect(0)
    run = cli("run", "--ops", "calls", *NPU).expect(0)
    # The stand-in's paged op raises unless the lengths are on the host and all else is on the device.
    assert {"atb._npu_paged_attention", "aten._softmax"} <= {name for name, _ in passed(run)}


def compiled(name, kernel, backend):
    source = f"{DATA}/stand_in/graph_kernels.py:{kernel}"
    return Implementation(name, source, ["torch:npu"], ["compiled"], {"backend": backend})


@op(
    sizes={"N": Size(5, 5)},
    implementations=[
        compiled("without_graphs", "wrong_in_a_graph", "eager"),
        compiled("skipped_by_torch", "correct", "cudagraphs"),
        *(compiled(name, name, "npugraphs") for name in ("correct", "wrong_in_a_graph", "stale_in_a_graph")),
    ],
)
def accumulate(x: In[float32, "N"], total: InOut[float32, "N"]) -> None:
    total += x


def test_compiled_mode_judges_the_replay_of_a_graph_and_a_skipped_graph_is_an_error():
    results = support.run(accumulate, None, target="torch:npu", case="N=5")
    values = {result.impl: result for result in results if result.check == "values"}
    assert {name: result.status for name, result in values.items()} == {
        "without_graphs": "pass",
        "correct": "pass",
        "wrong_in_a_graph": "fail",
        "stale_in_a_graph": "fail",
    }
    assert "new data in the same buffers" in values["stale_in_a_graph"].message
    (error,) = [result for result in results if result.status == "error"]
    assert error.impl == "skipped_by_torch" and "skipping cudagraphs due to" in error.message
