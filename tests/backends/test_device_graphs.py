"""torch's device graphs: on a real CUDA device, and on the stand-in for an NPU, which needs no device.

These need the package's dependencies, but not the package installed.
"""

import os
import subprocess
import sys
from importlib import metadata

import pytest

from tests.support import DATA, ROOT, Workspace


def has_cuda():
    try:
        if metadata.version("torch").endswith("+cpu"):
            return False
    except metadata.PackageNotFoundError:
        return False
    return subprocess.run([sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode == 0


needs_cuda = pytest.mark.skipif(not has_cuda(), reason="torch sees no CUDA device")
on_cuda = pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])
on_both = pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda), "npu"])
# By device: the compile options with graphs, and without.
OPTIONS = {"cuda": ({"mode": "reduce-overhead"}, {}), "npu": ({"backend": "npugraphs"}, {"backend": "eager"})}

KERNELS = """
    import torch

    def note(event):
        with open("events", "a") as file:
            print(event, file=file)

    def noted_replay(graph, replay=torch.{device}.{graph}.replay):
        note("replay")
        replay(graph)

    torch.{device}.{graph}.replay = noted_replay

    # The compiler cannot look into a custom op, and a replay does not run its Python.
    @torch.library.custom_op("example::accumulate", mutates_args=["total"])
    def accumulate(x: torch.Tensor, total: torch.Tensor, factor_in_a_graph: int) -> None:
        is_capturing = torch.{device}.is_current_stream_capturing()
        note("capture" if is_capturing else "eager")
        total.add_(x, alpha=factor_in_a_graph if is_capturing else 1)

    def correct(x, total):
        accumulate(x, total, 1)

    def wrong_in_a_graph(x, total):
        accumulate(x, total, 2)

    def built_in(x, total):
        total.add_(x)
"""
OP = """
    from conformance import Implementation, In, InOut, Size, float32, op

    def compiled(name, kernel, options={with_graphs}):
        return Implementation(name, f"kernels.py:{{kernel}}", ["torch:{device}"], ["compiled"], options)

    @op(
        sizes={{"N": Size(17, 17)}},
        implementations=[
            *(compiled(name, name) for name in ("correct", "wrong_in_a_graph", "built_in")),
            compiled("without_graphs", "wrong_in_a_graph", {without_graphs}),
            compiled("skipped_by_torch", "built_in", {{"backend": "cudagraphs"}}),
        ],
    )
    def accumulate(x: In[float32, "N"], total: InOut[float32, "N"]) -> None:
        total += x
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, device):
    monkeypatch.setenv("PYTHONPATH", str(ROOT if device == "cuda" else DATA / "stand_in"), prepend=os.pathsep)
    workspace, (with_graphs, without_graphs) = Workspace(tmp_path), OPTIONS[device]
    workspace.write(
        "accumulate/op.py", OP.format(device=device, with_graphs=with_graphs, without_graphs=without_graphs)
    )
    workspace.write("accumulate/kernels.py", KERNELS.format(device=device, graph=f"{device.upper()}Graph"))
    return workspace


def run(cli, name):
    return cli("run", "--ops", "accumulate", "--impl", name, "--case", "N=17")


def events(cli):
    return (cli.folder / "events").read_text().split()


@on_cuda
def test_the_device_keeps_the_contract(cli):
    done = cli.python("-c", "import conformance; conformance.check_backend('torch:cuda:0')")
    assert done.returncode == 0, done.stderr


@on_cuda
def test_one_rank_has_collectives(cli):
    assert cli("run", "all_reduce", "--target", "torch:cuda", "--level", "quick").expect(0).having("pass")


@on_both
def test_a_graph_is_captured_and_replayed_for_an_op_that_writes_to_an_argument(cli, device):
    passed = {each["check"] for each in run(cli, "correct").expect(0).having("pass")}
    # Inductor records a graph on our own buffers. `npugraphs` works on copies, where no guard zone sees anything.
    assert passed >= {"values"} and ({"guards", "readonly"} <= passed) == (device == "cuda")
    first_call, same_buffers = ["eager", "capture", "replay"], ["replay"]
    new_buffers = ["capture" if device == "cuda" else "replay", "replay"]
    assert events(cli)[:6] == first_call + same_buffers + new_buffers
    assert set(events(cli)[6:]) == {"replay"}


@pytest.mark.parametrize("device", ["npu"])
def test_a_graph_that_torch_npu_skips_is_an_error_with_its_reason(cli, monkeypatch):
    monkeypatch.setenv("STAND_IN_SKIPS_GRAPHS", "1")
    run(cli, "correct").expect(2, "skipping npugraphs due to")


@pytest.mark.parametrize("device", ["npu"])
def test_a_kernel_that_torch_splits_around_an_op_is_an_error(cli):
    with (cli.folder / "accumulate/kernels.py").open("a") as kernels:
        count = "torch._dynamo.utils.counters['inductor']['cudagraph_partitions'] += 2"
        print(f"def note(event):\n    {count}", file=kernels)
    run(cli, "correct").expect(2, "ran a part of the kernel outside")


@on_cuda
def test_a_launch_on_the_default_stream_fails(cli):
    body = "def on(stream, x, total):\n    with torch.cuda.stream(stream):\n        total.add_(x)\n"
    kernels = "".join(
        f"def {each}(x, total): on(torch.cuda.{each}_stream(), x, total)\n" for each in ("default", "current")
    )
    cli.write("streams.py", f"import torch\n{body}{kernels}")
    words = ("run", "--ops", "accumulate", "--target", "torch:cuda", "--level", "quick", "--impl")
    cli(*words, "streams.py:current").expect(0)
    cli(*words, "streams.py:default").expect(1, "on a side stream")


@on_cuda
def test_a_kernel_that_inductor_generates_is_replayed(cli):
    assert run(cli, "built_in").expect(0).having("pass")
    assert events(cli).count("replay") >= 3


@on_cuda
def test_a_kernel_that_is_wrong_only_in_a_graph_fails_only_there(cli):
    assert run(cli, "without_graphs").expect(0).having("pass")
    assert set(events(cli)) == {"eager"}
    assert "values" in {result["check"] for result in run(cli, "wrong_in_a_graph").expect(1).having("fail")}


@on_cuda
def test_a_graph_that_torch_skips_is_an_error_with_its_reason(cli):
    """Unlike inductor, the backend `cudagraphs` takes no notice of which addresses are static."""
    with (cli.folder / "accumulate/kernels.py").open("a") as kernels:
        print("torch._dynamo.config.cudagraph_backend_keep_input_mutation = True", file=kernels)
    assert not run(cli, "skipped_by_torch").expect(2, "skipping cudagraphs due to").having("pass")
