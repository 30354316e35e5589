"""Whole commands, each in a new process: their time, and the memory of everything that they start."""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "conformance"]
FIRST_RELEASE = "810d69c"

SMALL_OP = """
def kernel_{number}(x, y):
    y.copy_(x * {number} + 1, False)


@op(sizes={{"N": Size(1, 256)}}, implementations=[Implementation("paddle", kernel_{number}, targets=["paddle"])])
def scale_{number}(x: In[float32, "N"], y: Out[float32, "N"]) -> None:
    y[...] = x * {number} + 1
"""

FRESH_COMPARISON = """
import time
import numpy as np
from conformance import assert_close

expected = np.random.default_rng(0).standard_normal((1 << 14, 1 << 12), np.float32)
actual = np.nextafter(expected, np.float32(np.inf))
times = []
for work in (lambda: (actual.max(), expected.max()), lambda: assert_close(actual, expected)):
    started = time.perf_counter()
    work()
    times.append(time.perf_counter() - started)
print(*times)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def cost_of(*words, folder, source=ROOT):
    """Of one `conformance` command. The memory is the peak of the sum over the runner and its workers."""
    environment = {**os.environ, "PYTHONPATH": str(source)}
    started, peak = time.perf_counter(), 0
    command = psutil.Popen([*COMMAND, *words], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (command, *command.children(recursive=True))))
        with contextlib.suppress(psutil.TimeoutExpired):
            command.wait(0.25)
    seconds = time.perf_counter() - started
    if command.returncode:
        sys.exit(f"conformance {' '.join(words)} exited with status {command.returncode}")
    return Cost(seconds, peak / 1e6)


def unpack_first_release(folder):
    """With its bytecode, as the present source has."""
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "conformance", "ops", "benchmarks"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for tree in (Path(folder), ROOT):
        subprocess.run([sys.executable, "-m", "compileall", "-q", "conformance", "ops"], cwd=tree, check=True)


def released_small_cases(source):
    """By op, in milliseconds. The release's own `speed.py` measures them, as its internal classes differ."""
    command = [sys.executable, "benchmarks/speed.py", "--only", "small_case"]
    table = subprocess.check_output(command, cwd=source, env={**os.environ, "PYTHONPATH": str(source)}, text=True)
    return {name: float(time) for name, time in re.findall(r"`(\w+)` \|  \| ([\d.]+) ms", table)}


def write_small_ops(file, count):
    ops = [SMALL_OP.format(number=number) for number in range(1, count + 1)]
    file.write_text("\n".join(["from conformance import *", *ops]))


def fresh_comparison():
    """The seconds for reading two arrays of 64 Mi float32 once, and for the process's first `assert_close`."""
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", FRESH_COMPARISON]).split()]
