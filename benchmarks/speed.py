"""Time the work that users wait for, and print the table in its README."""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from conformance import assert_close

SMALL_OP = """
from conformance import Implementation, In, Out, float32, op

CASES = [{{"N": 100, "values": "ordinary", "draw": 1000 + number}} for number in range({cases})]


@op(cases=CASES, implementations=[Implementation("reference")])
def double(x: In[float32, "N"], y: Out[float32, "N"]) -> None:
    y[...] = 2 * x
"""

KNOWN_DURATION = """
import time

def kernel(x, y):
    end = time.perf_counter() + {seconds}
    y[...] = 2 * x
    while time.perf_counter() < end:
        pass
"""


def seconds(work, repeats=3):
    """Return the best time of a few runs, which is the one least disturbed."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def conformance(folder, *words):
    subprocess.run([sys.executable, "-m", "conformance", *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def run_small_cases(folder, count, *options):
    (folder / "op.py").write_text(SMALL_OP.format(cases=count))
    conformance(folder, "run", "--ops", "op.py", "--case", "N=100,draw=*", *options)


def row(work, ours, baseline="", baseline_work=""):
    print(f"| {work} | {ours} | {baseline} | {baseline_work} |", flush=True)


def comparison(dtype, rows):
    """The tensors are one ulp apart."""
    expected = np.random.default_rng(0).standard_normal((rows, 4096), np.float32).astype(dtype)
    actual = np.nextafter(expected, np.array(np.inf, dtype))
    baseline = min(
        seconds(lambda: np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-5)),
        seconds(lambda: torch.testing.assert_close(torch.from_numpy(actual), torch.from_numpy(expected))),
    )
    ours = seconds(lambda: assert_close(actual, expected))
    work = f"`assert_close` on {rows:,} × 4,096 {dtype}"
    row(work, f"{ours:.3f} s", f"{baseline:.3f} s", "The faster of NumPy's and torch's")


def small_case(folder, count):
    """The time of a run with one case is taken off, as it is that of starting the command and its workers."""

    def plain_tests():
        for seed in range(count):
            x = np.random.default_rng(seed).standard_normal(100, np.float32)
            np.testing.assert_allclose(2 * x, 2 * x.astype(np.float64))

    ours = seconds(lambda: run_small_cases(folder, count + 1)) - seconds(lambda: run_small_cases(folder, 1))
    times = (f"{1000 * total / count:.2f} ms" for total in (ours, seconds(plain_tests)))
    row("One small case with every check, in warm workers", *times, "One call and `assert_allclose`")


def known_duration(folder, duration):
    (folder / "op.py").write_text(SMALL_OP.format(cases=1))
    (file := folder / "known.py").write_text(KNOWN_DURATION.format(seconds=duration))
    conformance(folder, "run", "--ops", "op.py", "--impl", "known.py:kernel", "--case", "N=100,draw=*", "--bench")
    (timing,) = json.loads((folder / ".conformance/results.json").read_text())["timings"]
    kernel, x = runpy.run_path(str(file))["kernel"], np.ones(100, np.float32)
    plain = seconds(lambda: [kernel(x, x.copy()) for _ in range(100)]) / 100
    times = (f"{1000 * each:.3f} ms" for each in (timing["median_s"], plain))
    row(f"What `--bench` gives for a kernel that takes {1000 * duration:g} ms", *times, "A plain loop")


def whole_command(folder, op, level):
    words = ("run", op, "--impl", "reference", "--target", "numpy", "--level", level)
    row(f"The {level} level of `{op}`, as a whole command", f"{seconds(lambda: conformance(folder, *words)):.1f} s")


def reporting(folder, count):
    """Four jobs each have five ops, whose results are copies of a real one."""
    run_small_cases(folder, 1, "--json", "real.json")
    real = json.loads((folder / "real.json").read_text())
    passed = next(each for each in real["results"] if (each["check"], each["status"]) == ("values", "pass"))
    files = [folder / f"job{job}.json" for job in range(4)]
    for file in files:
        results = [passed | {"op": f"{file.stem}_op{n % 5}", "case": f"N={n // 5}"} for n in range(count // 4)]
        file.write_text(json.dumps(real | {"results": results}))
    ours = seconds(lambda: conformance(folder, "report", *files, "--html", "h", "--junit", "j", "--markdown", "m"))
    baseline = seconds(lambda: [json.loads(file.read_text()) for file in files])
    work = f"Merge {count:,} results, and write HTML, JUnit and Markdown"
    row(work, f"{ours:.1f} s", f"{baseline:.1f} s", "`json.loads` of the same files")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="tiny sizes, only to see that this script works")
    tiny = parser.parse_args().tiny
    print("| Work | Time | Baseline | What the baseline is |\n| --- | --- | --- | --- |")
    for dtype in ("float32", "float16"):
        comparison(dtype, 16 if tiny else 16_384)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small_case(folder, 20 if tiny else 1000)
        for duration in (2e-4, 5e-3):
            known_duration(folder, duration)
        for op in ("speculate_update_v3", "paged_attention"):
            whole_command(folder, op, "quick" if tiny else "standard")
        reporting(folder, 100 if tiny else 100_000)


if __name__ == "__main__":
    main()
