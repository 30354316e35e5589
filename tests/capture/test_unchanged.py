"""A program gives the same output under a capture as it does alone."""

import os
import signal
import subprocess
import sys
import time

import pytest

from conformance.files.capture import CaptureFolder
from tests.commands import COMMAND

KERNELS = """
    import functools

    def scale(x, factor=2.0, *, bias=0):
        scale.calls += 1
        return x * factor + bias

    def rows(x):
        return x.reshape([x.shape[0] * 2, -1]) + 1

    @functools.lru_cache
    def plan(n):
        return n and 1 + plan(n - 1)

    def depth(n):
        return n and 1 + depth(n - 1)

    def _adding(step):
        def add(x):
            return x + step
        return add

    scale.calls, add, twice, TABLE = 0, _adding(3), scale, (scale,)
"""
PYTHON = """
    import inspect, pickle, sys, numpy as np, kernels as k
    x = np.ones(2)
    print(k.TABLE[0] is k.scale is k.twice is pickle.loads(pickle.dumps(k.scale)), {k.scale: 1}[k.TABLE[0]])
    print(k.TABLE[0](x), k.add(x), k.scale.calls, inspect.getfullargspec(k.scale), inspect.getsource(k.scale))
    print(k.depth(990), k.plan(400), k.plan.cache_info(), k.plan.cache_clear(), sys.getrecursionlimit())
"""
TORCH = """
    import torch, kernels as k
    x, graphs = torch.ones(4, 6), []
    traced = torch.jit.trace(lambda x: k.rows(x) * x.shape[1] ** -0.5, x)
    print(traced.code, traced(torch.ones(6, 4)))
    backend = lambda graph, _: graphs.append(len(graph.graph.nodes)) or graph.forward
    print(torch.compile(lambda x: k.rows(x.sin()).cos(), backend=backend, fullgraph=True)(x), graphs, k.rows(x))
"""
PADDLE = """
    import paddle, kernels as k
    def model(x):
        return k.rows(x.sin()).cos()
    for is_whole in (False, True):
        static = paddle.jit.to_static(model, full_graph=is_whole, backend=None)
        print(static(paddle.ones([4, 6])).numpy(), k.rows(paddle.ones([1, 2])).numpy())
"""
SHORT_MEMORY = """
    import resource, numpy as np, psutil, kernels as k
    k.scale(np.ones(2))
    x = np.ones(1 << 24)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + int(1.5 * x.nbytes), -1))
    print(k.add(x).shape)
"""


@pytest.mark.parametrize(
    ("program", "watch", "ops"),
    [
        (PYTHON, [], {"scale", "add"}),
        (TORCH, ["torch"], {"rows"}),
        (PADDLE, ["paddle"], {"rows"}),
        (SHORT_MEMORY, [], {"scale"}),
    ],
    ids=["python", "torch", "paddle", "short-memory"],
)
def test_the_output_is_the_same(cli, program, watch, ops):
    cli.write("kernels.py", KERNELS)
    cli.write("program.py", program)
    run = cli("capture", "--watch", "kernels", *watch, "--out", "calls", "--", sys.executable, "program.py").expect(0)
    assert run.stdout == cli.python("program.py").stdout
    assert ops <= {call.op for call in CaptureFolder.read(cli.folder / "calls").calls}
    assert ("as memory is short: add" in run.stderr) == (program is SHORT_MEMORY)


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_a_signal_arrives_once(tmp_path, send):
    program = """
import pathlib, signal, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
pathlib.Path("ready").touch()
while not seen: time.sleep(0.01)
time.sleep(1)
print(len(seen))
"""
    command = [*COMMAND, "capture", "--watch", "kernels", "--out", "calls", "--", sys.executable, "-c", program]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        start_new_session=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "ready").exists() and process.poll() is None:
            time.sleep(0.02)
        send(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60)[0] == b"1\n"
