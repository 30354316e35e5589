"""The torch backend on a real CUDA device. These need the package's dependencies, but not the package installed."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

from tests.support import ROOT, Workspace


def has_cuda():
    try:
        if metadata.version("torch").endswith("+cpu"):
            return False
    except metadata.PackageNotFoundError:
        return False
    return subprocess.run([sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode == 0


pytestmark = pytest.mark.skipif(not has_cuda(), reason="torch sees no CUDA device")

DEVICE, GRAPH, OPTIONS = "cuda", "torch.cuda.CUDAGraph", {"mode": "reduce-overhead"}
KERNELS = f"""
    import torch

    def note(event):
        with open("events", "a") as file:
            print(event, file=file)

    def noted_replay(graph, replay={GRAPH}.replay):
        note("replay")
        replay(graph)

    {GRAPH}.replay = noted_replay

    # The compiler cannot look into a custom op, and a replay does not run its Python.
    @torch.library.custom_op("example::accumulate", mutates_args=["total"])
    def accumulate(x: torch.Tensor, total: torch.Tensor, factor_in_a_graph: int) -> None:
        is_capturing = torch.{DEVICE}.is_current_stream_capturing()
        note("capture" if is_capturing else "eager")
        total.add_(x, alpha=factor_in_a_graph if is_capturing else 1)

    def correct(x, total):
        accumulate(x, total, 1)

    def wrong_in_a_graph(x, total):
        accumulate(x, total, 2)

    def built_in(x, total):
        total.add_(x)
"""
OP = f"""
    from conformance import Implementation, In, InOut, Size, float32, op

    def compiled(name, kernel, options={OPTIONS}):
        return Implementation(name, f"kernels.py:{{kernel}}", ["torch:{DEVICE}"], ["compiled"], options)

    @op(
        sizes={{"N": Size(17, 17)}},
        implementations=[
            *(compiled(name, name) for name in ("correct", "wrong_in_a_graph", "built_in")),
            compiled("without_graphs", "wrong_in_a_graph", {{}}),
            compiled("skipped_by_torch", "built_in", {{"backend": "cudagraphs"}}),
        ],
    )
    def accumulate(x: In[float32, "N"], total: InOut[float32, "N"]) -> None:
        total += x
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    workspace = Workspace(tmp_path)
    workspace.write("accumulate/op.py", OP)
    workspace.write("accumulate/kernels.py", KERNELS)
    return workspace


def run(cli, name):
    return cli("run", "--ops", "accumulate", "--impl", name, "--target", f"torch:{DEVICE}", "--case", "N=17")


def events(cli):
    return (cli.folder / "events").read_text().split()


def test_the_device_keeps_the_contract(cli):
    done = cli.python("-c", f"import conformance; conformance.check_backend('torch:{DEVICE}:0')")
    assert done.returncode == 0, done.stderr


def test_one_rank_has_collectives(cli):
    assert cli("run", "all_reduce", "--target", f"torch:{DEVICE}", "--level", "quick").expect(0).having("pass")


def test_a_graph_is_captured_and_replayed_for_an_op_that_writes_to_an_argument(cli):
    assert run(cli, "correct").expect(0).having("pass")
    first_call, same_buffers, new_buffers = ["eager", "capture", "replay"], ["replay"], ["capture", "replay"]
    assert events(cli)[:6] == first_call + same_buffers + new_buffers
    assert set(events(cli)[6:]) == {"replay"}


def test_a_kernel_that_inductor_generates_is_replayed(cli):
    assert run(cli, "built_in").expect(0).having("pass")
    assert events(cli).count("replay") >= 3


def test_a_kernel_that_is_wrong_only_in_a_graph_fails_only_there(cli):
    assert run(cli, "without_graphs").expect(0).having("pass")
    assert set(events(cli)) == {"eager"}
    assert "values" in {result["check"] for result in run(cli, "wrong_in_a_graph").expect(1).having("fail")}


def test_a_graph_that_torch_skips_is_an_error_with_its_reason(cli):
    """Unlike inductor, the backend `cudagraphs` takes no notice of which addresses are static."""
    cli.write(
        "accumulate/kernels.py", KERNELS + "\n    torch._dynamo.config.cudagraph_backend_keep_input_mutation = True"
    )
    assert not run(cli, "skipped_by_torch").expect(2, "skipping cudagraphs due to").having("pass")
