"""`conformance.check`: one call, no declaration."""

import os
import subprocess
import sys
import threading
import unittest

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import conformance
from conformance.model.errors import UsageError
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:numpy is compared only with itself")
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


def test_agreeing_targets_pass_with_a_subtest_per_output(subtests):
    conformance.check(kernel, inputs, targets=BOTH, subtests=subtests)


def test_unittest_gets_a_subtest_for_the_output_that_differs():
    class Test(unittest.TestCase):
        def runTest(self):
            conformance.check(faulty(lambda x, total: total.mul_(1.01)), inputs, targets=BOTH, subtests=self)

    result = Test().run(unittest.TestResult())
    assert [dict(test.params) for test, _ in result.failures] == [{"output": "total"}]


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
    with pytest.raises(AssertionError, match="nothing was compared"):
        conformance.check(lambda x: None, {"x": np.arange(5)}, targets=["numpy"])


def test_what_cannot_be_sent_to_a_worker_runs_here():
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="runs in this process"):
        conformance.check(lambda x: x + lock.locked(), {"x": np.arange(5)}, targets=["numpy"])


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


def test_one_target_alone_gets_a_warning():
    with pytest.warns(UserWarning, match="compared only with itself"):
        conformance.check(kernel, inputs, targets=["numpy"])


def test_a_suite_made_inside_a_test_would_never_run():
    with pytest.raises(TypeError, match="at the top level"):
        conformance.suite("speculate_update_v3")
