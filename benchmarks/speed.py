"""Measure each speed target beside its baseline, in one run, and print the table in docs/benchmarks.md."""

import argparse
import itertools
import os
import statistics
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import vendor_loops
from whole_runs import (
    COMMAND,
    ROOT,
    cost_of,
    fresh_comparison,
    released_small_cases,
    unpack_first_release,
    write_small_ops,
)

from conformance import assert_close, find_op
from conformance.execution.pool import Pool
from conformance.inputs.generate import generate
from conformance.inputs.plan import plan_cases
from conformance.inputs.space import Space
from conformance.model.call import Observation, Outcome
from conformance.model.result import Result
from conformance.oracles.answers import expectations_for
from conformance.oracles.looks import Look
from conformance.oracles.question import Question
from conformance.planning.request import Request
from conformance.planning.selection import Selection
from conformance.runner.session import Session
from conformance.stored.results import Results, Run, write_results

PRODUCTION_OPS = ("paged_attention", "lightning_indexer")
FAULT_BENCHMARK_OPS = ("speculate_update_v3", "flash_attention", *PRODUCTION_OPS)
FLAT = 1.5  # memory that grows by less than this factor counts as flat


def seconds(work, repeats=3):
    """The best of a few runs, which is the one least disturbed."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def row(work, baseline, ours, measured, target, met):
    print(f"| {work} | {baseline} | {ours} | {measured} | {target} | {'met' if met else 'missed'} |", flush=True)


def speedup_row(work, baseline, ours, target, extra="", extra_met=True):
    ratio = baseline / ours
    row(
        work,
        f"{baseline:.3f} s",
        f"{ours:.3f} s",
        f"{ratio:.1f}× as fast{extra}",
        f"{target}×",
        ratio >= target and extra_met,
    )


def production_cases(op):
    return [case for case in plan_cases(Space(op), "full") if "production" in case.tags]


def comparison():
    import torch

    for dtype, target in (("float32", 5), ("float16", 3)):
        expected = np.random.default_rng(0).standard_normal((1 << 14, 1 << 12), np.float32).astype(dtype)
        actual = np.nextafter(expected, np.array(np.inf, dtype))
        tensors = torch.from_numpy(actual), torch.from_numpy(expected)
        baseline = min(
            seconds(lambda: np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-5), 2),
            seconds(lambda: torch.testing.assert_close(*tensors), 2),
        )
        ours = seconds(lambda: assert_close(actual, expected))
        tracemalloc.start()
        assert_close(actual, expected)
        extra = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        speedup_row(f"`assert_close`, 64 Mi {dtype}", baseline, ours, target, f", {extra:.0f} MB extra", extra < 64)


def comparison_in_a_fresh_process():
    reading, ours = (min(times) for times in zip(*(fresh_comparison() for _ in range(3)), strict=True))
    work, ratio = "`assert_close`, 64 Mi float32, in a fresh process", ours / reading
    row(work, f"{reading:.3f} s", f"{ours:.3f} s", f"{ratio:.1f}× as long", "4×", ratio <= 4)


def inputs():
    for op in map(find_op, PRODUCTION_OPS):
        cases = production_cases(op)
        baseline = seconds(lambda: [vendor_loops.inputs(op, case) for case in cases])
        speedup_row(f"Inputs, `{op.name}`", baseline, seconds(lambda: [generate(op, case, 0) for case in cases]), 3)


def inputs_and_expected():
    def ours(op, case, look):
        arguments = generate(op, case, 0)
        (output,) = op.outputs
        ((expectations,),) = expectations_for(op, [Question(arguments, sum_length=case.params["len"], look=look)])
        expectations[output.name].judge(output.name, np.zeros_like(arguments[output.name]))

    for op in map(find_op, PRODUCTION_OPS):
        cases, loop = production_cases(op), getattr(vendor_loops, op.name)
        baseline = seconds(lambda: [loop(**vendor_loops.inputs(op, case)) for case in cases], 2)
        for look, words in ((Look.GLANCE, "tolerance at a glance"), (Look.USUAL, "whole tolerance")):
            our_time = seconds(lambda: [ours(op, case, look) for case in cases], 2)
            speedup_row(f"Inputs, reference and {words}, `{op.name}`", baseline, our_time, 1)


def second_implementation():
    subjects = Selection(["paged_attention"], [lambda out, **_: out.fill(0), lambda out, **_: out.fill(1)]).subjects()
    (case,) = production_cases(subjects[0].op)

    def runner_work(subject):
        trial = session.trials.of(subject, case)
        session.oracles.consult(subject, trial).expectations(Outcome({0: [Observation({})]}))

    with Pool() as pool:
        session = Session(Request(Selection()), pool)
        first, second = (seconds(lambda: runner_work(subject), 1) for subject in subjects)
    work = "Generation and reference work for a second implementation"
    row(work, f"{first:.3f} s", f"{second:.4f} s", f"{second / first:.2%} of the first", "none", second < first / 100)


def small_case_milliseconds(name):
    (subject,) = Selection([name], ["reference"], ["numpy"]).subjects()
    cases = sorted(plan_cases(Space(subject.op), "standard"), key=lambda case: case.work)[:30]
    with Pool() as pool:
        session = Session(Request(Selection()), pool)
        for case in cases:
            session.run(subject, case)
        return 1000 * statistics.median(seconds(lambda: session.run(subject, case), 1) for case in cases * 5)


def small_case():
    with tempfile.TemporaryDirectory() as release:
        unpack_first_release(release)
        rounds = [released_small_cases(release) for _ in range(3)]
    for name in rounds[0]:
        baseline, ours = min(each[name] for each in rounds), min(small_case_milliseconds(name) for _ in range(3))
        measured = f"{baseline / ours:.1f}× as fast"
        row(f"A small case of `{name}`", f"{baseline:.1f} ms", f"{ours:.1f} ms", measured, "1×", ours <= baseline)


def listing():
    def list_ops(source, folder):
        environment = {**os.environ, "PYTHONPATH": str(source)}
        subprocess.run([*COMMAND, "list"], check=True, capture_output=True, cwd=folder, env=environment)

    with tempfile.TemporaryDirectory() as release, tempfile.TemporaryDirectory() as folder:
        unpack_first_release(release)
        pairs = [[seconds(lambda: list_ops(source, folder), 1) for source in (release, ROOT)] for _ in range(15)]
    baseline, ours = map(min, zip(*pairs, strict=True))
    speedup_row("`conformance list`", baseline, ours, 1)


def standard_levels():
    with tempfile.TemporaryDirectory() as release, tempfile.TemporaryDirectory() as folder:
        unpack_first_release(release)
        for name in FAULT_BENCHMARK_OPS:
            words = ("run", name, "--impl", "reference", "--target", "numpy")
            pairs = [(cost_of(*words, folder=folder, source=release), cost_of(*words, folder=folder)) for _ in range(2)]
            baseline, ours = (min(costs).seconds for costs in zip(*pairs, strict=True))
            speedup_row(f"The standard level of `{name}`", baseline, ours, 1)


def many_ops():
    def run(count):
        with tempfile.TemporaryDirectory() as folder:
            write_small_ops(Path(folder, "op.py"), count)
            return cost_of("run", "--ops", "op.py", "--target", "paddle:cpu", folder=folder)

    one, many = min(run(1), run(1)), run(150)
    ratio, is_flat = many.seconds / one.seconds, many.megabytes < FLAT * one.megabytes
    row(
        "150 small ops on `paddle:cpu`", one, many, f"{ratio:.0f}× as long", "40×, flat memory", ratio <= 40 and is_flat
    )


def scaling_row(work, small, large, flat_memory=False):
    ratio, is_flat = large.seconds / small.seconds, large.megabytes < FLAT * small.megabytes
    target = "about 10×, flat memory" if flat_memory else "about 10×"
    row(work, small, large, f"{ratio:.1f}× as long", target, ratio <= 12 and (is_flat or not flat_memory))


def scaling():
    declaration = (
        "from conformance import *\n"
        "cases = [{{'N': {size}, 'values': 'ordinary', 'draw': n + 1000}} for n in range({cases})]\n"
        "@op(cases=cases, implementations=[Implementation('reference')])\n"
        "def double(x: In[float32, 'N'], y: Out[float32, 'N']) -> None:\n    y[...] = 2 * x\n"
    )

    def run(cases, size):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "op.py").write_text(declaration.format(cases=cases, size=size))
            return cost_of("run", "--ops", "op.py", "--case", f"N={size},draw=*", folder=folder)

    scaling_row("Ten times the cases (1,000 to 10,000)", run(1000, 100), run(10_000, 100), flat_memory=True)
    scaling_row("Ten times the tensor (2.2 to 22 million)", run(2, 2_200_000), run(2, 22_000_000))


def reporting():
    def merge(count, ops=20):
        with tempfile.TemporaryDirectory() as folder:
            for job in range(4):
                parts = itertools.product(range(ops), range(count // 20 // ops), "abcde")
                results = [
                    Result(
                        f"op{op}",
                        "kernel",
                        f"opencl:{job}",
                        "eager",
                        f"N={case}",
                        "values",
                        "pass",
                        output,
                        digest="0" * 16,
                    )
                    for op, case, output in parts
                ]
                write_results(Path(folder, f"{job}.json"), Results([Run()], results))
            files = [f"{job}.json" for job in range(4)]
            return cost_of("report", *files, "--html", "h", "--junit", "j", "--markdown", "m", folder=folder)

    small = merge(100_000)
    met = small.seconds < 10 and small.megabytes < 1000
    row("Merge and render 100,000 results", "", small, "", "10 s, 1 GB", met)
    scaling_row("Ten times the results", small, merge(1_000_000))
    scaling_row("Ten times the ops (800 to 8,000)", merge(16_000, ops=800), merge(160_000, ops=8000))


PARTS = (
    comparison,
    comparison_in_a_fresh_process,
    inputs,
    inputs_and_expected,
    second_implementation,
    standard_levels,
    many_ops,
    small_case,
    listing,
    scaling,
    reporting,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[part.__name__ for part in PARTS], action="append")
    only = parser.parse_args().only
    print("| Work | Baseline | Ours | Measured | Target | |\n| --- | --- | --- | --- | --- | --- |")
    for part in PARTS:
        if not only or part.__name__ in only:
            part()
