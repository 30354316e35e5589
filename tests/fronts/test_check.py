"""`conformance.check`: one call, no declaration."""

import json
import os
import subprocess
import sys
import threading
import unittest
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import conformance
from conformance import Inconclusive, UsageError
from tests.support import ROOT, Workspace

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
BOTH = ["numpy", "torch:cpu"]


def inputs(seed):
    values = np.random.default_rng(seed).standard_normal((3, 20)).astype(np.float32)
    return {"x": values, "total": np.zeros(3, np.float32), "seen": np.zeros(1, np.int64), "scale": 0.5}


def kernel(x, total, seen, scale, fault=None):
    total += x.sum(1) * scale
    seen += 1
    if fault and not isinstance(x, np.ndarray):
        fault(x, total)
    return x * 2, total


def faulty(fault):
    return lambda x, total, seen, scale: kernel(x, total, seen, scale, fault)


def test_agreeing_targets_pass_with_a_subtest_per_output():
    outputs = []
    subtests = SimpleNamespace(test=lambda output: nullcontext(outputs.append(output)))
    conformance.check(kernel, inputs, targets=BOTH, subtests=subtests)
    assert outputs == ["total", "seen", "return[0]"]


def test_unittest_gets_a_subtest_for_the_output_that_differs():
    class Test(unittest.TestCase):
        def runTest(self):
            conformance.check(faulty(lambda x, total: total.mul_(1.01)), inputs, targets=BOTH, subtests=self)

    result = Test().run(unittest.TestResult())
    assert [dict(test.params) for test, _ in result.failures] == [{"output": "total"}]


def test_pytest_counts_a_subtest_for_each_output(pytester):
    pytester.makepyfile(
        """
        import numpy as np
        import conformance

        def reference(a, b, unchanged):
            a += 1
            b += 2
            return a * unchanged

        def port(a, b, unchanged):
            b += 1
            return reference(a, b, unchanged)

        def test_port(subtests):
            example = {name: np.arange(4) for name in ("a", "b", "unchanged")}
            conformance.check(port, example, targets=["numpy"], reference=reference, subtests=subtests)
        """
    )
    pytester.makeconftest(
        """
        def pytest_runtest_logreport(report):
            if hasattr(report, "context"):
                with open("subtests.txt", "a") as file:
                    print(report.context.kwargs["output"].strip("'"), report.outcome, file=file)
        """
    )
    assert pytester.runpytest_subprocess().ret == 1
    assert (pytester.path / "subtests.txt").read_text().splitlines() == ["a passed", "b failed", "return passed"]


def test_one_error_names_every_output_that_differs():
    with pytest.raises(AssertionError, match=r"These differ: x, return\[0\]\n"):
        conformance.check(faulty(lambda x, total: x.add_(1)), inputs(0), targets=BOTH)


def test_guard_zones_apply():
    def overruns(x):
        x += 1
        as_strided(x, (len(x) + 1,))[-1] = 0

    with pytest.raises(AssertionError, match="past the end of x"):
        conformance.check(overruns, {"x": np.arange(5)}, targets=["numpy"])


def test_a_crash_is_reported_and_survived():
    with pytest.raises(AssertionError, match="SIGABRT"):
        conformance.check(lambda x: os.abort(), {"x": np.arange(5)}, targets=["numpy"])


def test_a_call_that_changes_nothing_proves_nothing():
    with pytest.raises(Inconclusive, match="nothing was compared"):
        conformance.check(lambda x: None, {"x": np.arange(5)}, targets=["numpy"])


def test_what_cannot_be_sent_to_a_worker_runs_here():
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="runs in this process"):
        conformance.check(lambda x: x + lock.locked(), {"x": np.arange(5)}, targets=BOTH)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"targets": ["numpy", "paddle:xpu:0"]}, "no XPU"), ({"targets": BOTH, "host": ["totl"]}, "did you mean 'total'")],
)
def test_a_bad_request_is_refused(options, words):
    with pytest.raises(UsageError, match=words):
        conformance.check(kernel, inputs, **options)


def test_the_example_compares_the_cpu_with_a_device(pytester):
    pytester.runpytest_subprocess(ROOT / "examples/test_cpu_against_device.py").assert_outcomes(passed=1)


def test_a_script_with_no_main_guard_can_use_an_op_that_paddle_built(cli):
    cli("new", "clear", "--cpp").expect(0)
    (cli.folder / "build").mkdir()
    cli.write(
        "script.py",
        """
        import numpy as np
        from paddle.utils.cpp_extension import load
        import conformance

        built = load("built", ["clear/kernel.cc"], build_directory="build", extra_cxx_cflags=["-DPADDLE_NO_PYTHON"])

        def clear(counts, lengths):
            assert counts.place.is_cpu_place()
            built.clear(counts, lengths)

        inputs = {"counts": np.ones(4, np.int32), "lengths": np.arange(4, dtype=np.int32)}
        conformance.check(clear, inputs, targets=["paddle:cpu", "paddle:sim:0"], host=["counts"])
        """,
    )
    subprocess.run([sys.executable, "script.py"], cwd=cli.folder, check=True)


@pytest.mark.parametrize("targets", [["numpy"], ["numpy", "NumPy"]])
def test_one_target_alone_is_compared_with_nothing(targets):
    with pytest.raises(Inconclusive, match="not compared with itself; name a second target"):
        conformance.check(kernel, inputs, targets=targets)


def test_a_suite_made_inside_a_test_would_never_run():
    with pytest.raises(TypeError, match="at the top level"):
        conformance.suite("speculate_update_v3")


def on_opencl(x):
    return not isinstance(x, np.ndarray)


def writes_to_a_list(caches, y):
    y += 1
    caches[1] += 1 + on_opencl(y)


def returns_another_argument(x, y):
    y += 1
    return y if on_opencl(x) else x


def returns_more(x, y):
    return [x + y, x] if on_opencl(x) else [x + y]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (writes_to_a_list, r"These differ: caches\[1\]\n"),
        (returns_another_argument, "These differ: return\n"),
        (returns_more, r"gave return\[1\], unlike its reference"),
        (lambda x, y: y, "nothing was compared"),
        (lambda x, y: (x + y, x * np.float32("nan")), r"return\[1\] is NaN or infinite throughout"),
    ],
)
def test_no_difference_and_no_lack_of_evidence_passes(function, words):
    x = np.ones(4, np.float32)
    first = {"caches": [x, x * 2]} if function is writes_to_a_list else {"x": x}
    with pytest.raises(Inconclusive if "compared" in words or "NaN" in words else AssertionError, match=words):
        conformance.check(function, {**first, "y": 3 * x}, targets=["numpy", "opencl:0"])


CHECKS = """
    import numpy as np
    import pytest
    import conformance

    def scaled(caches, factors, how=("fast", {"tile": 4})):
        assert how == ("fast", {"tile": 4})
        caches[0] *= np.float32(factors[0] if isinstance(caches[0], np.ndarray) else factors[1])

    def run(factors):
        inputs = {"caches": [np.ones(3, np.float32)], "factors": factors, "how": ("fast", {"tile": 4})}
        conformance.check(scaled, inputs, targets=["numpy", "opencl:0"])

    def test_right(): run([2, 2])
    def test_wrong(): run([2, 3])

    def test_negative_control():
        with pytest.raises(AssertionError):
            run([2, 4])
"""


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_failure_gets_a_bundle_and_is_in_the_reports(pytester, workers):
    pytester.makepyfile(test_checks=CHECKS)
    ran = pytester.runpytest_subprocess("-n", workers, "--conformance-json=r.json", "--conformance-junit=j.xml")
    ran.assert_outcomes(passed=2, failed=1)
    results = json.loads((pytester.path / "r.json").read_text())["results"]
    on_device = [result for result in results if (result["target"], result["check"]) == ("opencl:0", "values")]
    assert sorted(result["status"] for result in on_device) == ["fail", "pass", "xfail"]
    assert ran.ret == 1 and "<failure" in (pytester.path / "j.xml").read_text()
    cli, (failure,) = Workspace(pytester.path), (result for result in results if result["status"] == "fail")
    cli("report", "r.json").expect(1, "caches[0]")
    cli("replay", failure["bundle"]).expect(1, "caches[0][0] is 3, expected 2")
    cli("replay", failure["bundle"], "--target", "numpy").expect(0)


def test_a_function_from_a_factory_runs_in_a_worker_where_a_module_names_it(pytester):
    pytester.makepyfile(
        """
        import os
        import threading
        import numpy as np
        import paddle
        import conformance

        def factory(lock):
            def kernel(x):
                with lock:
                    paddle.device.get_device()
                    assert "PYTEST_PROCESS" in os.environ and os.environ["PYTEST_PROCESS"] != str(os.getpid())
                    return x + 1
            return kernel

        increment = factory(threading.Lock())

        def test_check():
            os.environ["PYTEST_PROCESS"] = str(os.getpid())
            conformance.check(increment, {"x": np.ones(4, np.float32)}, targets=["paddle:cpu", "paddle:sim"])
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_script_that_a_worker_must_run_keeps_its_future_import_and_stops_at_its_exit(cli):
    source = """
        from __future__ import annotations
        import sys, threading
        import numpy as np
        import conformance

        lock = threading.Lock()

        def kernel(x: NeverDefined):
            with lock:
                return x + 1

        conformance.check(kernel, {"x": np.arange(3)}, targets=["numpy"], reference=lambda x: x + 1)
        sys.exit(0)
        open("went on", "w")
    """
    cli.write("script.py", source)
    done = cli.python("-W", "error", "script.py")
    assert done.returncode == 0 and not (cli.folder / "went on").exists(), done.stderr
