"""The basics, with nothing but pytest. `.ci/vendor-images` also runs this under older NumPy, pytest and Paddle."""

import importlib.util
import json
import subprocess
import sys

import pytest

TESTS = """
    import numpy as np
    import conformance
    from conformance import InOut, Returned, float32, int32, op

    @op
    def step(x: InOut[float32, "N"], counts: InOut[int32, "N"]) -> Returned[float32, "doubled", "N"]:
        counts[...] = 0
        x += 1
        return x * 2

    def port(x, counts):
        counts[...] = 1
        x += 1
        return x * 2

    test_suite = conformance.suite(step, impls=[port], level="quick")

    def test_check(subtests):
        example = {"x": np.linspace(-2, 3, 8, dtype=np.float32), "counts": np.arange(8, dtype=np.int32)}
        conformance.check(port, example, targets=["numpy"], reference=step.reference, vary=True, subtests=subtests)
"""


def conformance(*words):
    return subprocess.run([sys.executable, "-m", "conformance", *words], capture_output=True, text=True)


@pytest.mark.parametrize("test", ["test_suite", "test_check"])
def test_there_is_a_verdict_for_each_output(pytester, test):
    pytester.makepyfile(test_it=TESTS)
    pytester.makeconftest(
        """
        def pytest_runtest_logreport(report):
            if hasattr(report, "context"):
                with open("subtests.txt", "a") as file:
                    print(report.context.kwargs["output"].strip("'"), report.outcome, file=file)
        """
    )
    assert pytester.runpytest_subprocess("-k", test, "--conformance-json", "results.json").ret == 1
    returned = "doubled" if test == "test_suite" else "return"
    verdicts = set((pytester.path / "subtests.txt").read_text().splitlines())
    assert verdicts == {"counts failed", "x passed", f"{returned} passed"}
    results = json.loads((pytester.path / "results.json").read_text())["results"]
    assert {each["output"] for each in results if each["status"] == "fail"} == {"counts"}


def test_a_test_run_that_does_not_use_it_is_left_alone(pytester):
    pytester.makepyfile("import sys\ndef test_it(): assert 'numpy' not in sys.modules")
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1, warnings=0)


def test_a_capture_replays(pytester):
    program = "import numpy as np; np.cumsum(np.ones(5, np.float16))"
    conformance("capture", "--watch", "numpy:cumsum", "--out", "calls", "--", sys.executable, "-c", program)
    assert conformance("run", "--ops", "calls").returncode == 0


@pytest.mark.skipif(importlib.util.find_spec("paddle") is None, reason="needs Paddle")
def test_paddle_runs_a_cpp_op_and_its_own_ops(pytester):
    assert conformance("doctor", "--target", "paddle:sim").returncode == 0
    for words in (
        ["speculate_clear_accept_nums", "--impl", "cpp", "--target", "paddle:cpu", "--target", "paddle:sim"],
        ["add_rms_norm", "--target", "paddle:cpu"],
    ):
        done = conformance("run", *words, "--level", "quick")
        assert done.returncode == 0, done.stdout + done.stderr
