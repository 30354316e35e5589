"""Real test files under a real pytest."""

import json
import os
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from tests.support import CLEAR, ROOT, WRONG_PORT, Workspace


def write_suite(pytester, arguments):
    pytester.makepyfile(test_ops=f"import conformance\ntest_ops = conformance.suite({arguments})")


def keys_and_statuses(path):
    results = json.loads(path.read_text())["results"]
    return sorted((r["impl"], r["case"], r["check"], r["output"], r["status"], r["digest"]) for r in results)


def test_the_wrong_port_fails_one_subtest_and_no_other(pytester):
    ran = pytester.runpytest_subprocess(ROOT / "examples/test_wrong_port.py", "-v", "--conformance-junit=junit.xml")
    assert ran.ret == 1
    failed = {line.split("(")[1].split(")")[0] for line in ran.outlines if line.startswith("SUBFAILED")}
    assert failed == {"output='draft_tokens'"}
    ran.stdout.fnmatch_lines(["*SUBPASSED(output='not_need_stop')*", "*conformance replay .conformance/*"])
    cases = list(ElementTree.parse(pytester.path / "junit.xml").iter("testcase"))
    assert len({case.get("name").split()[-1] for case in cases}) == 5
    assert {case.get("name").split()[-1] for case in cases if case.find("failure") is not None} == {"draft_tokens"}


def test_k_selects_by_target_and_size(pytester):
    write_suite(pytester, f"{CLEAR!r}, level='quick'")
    pytester.runpytest_subprocess("-k", "numpy and B:17").assert_outcomes(passed=1)


def test_a_crash_fails_its_test_and_the_rest_run(pytester):
    kernel = Workspace(pytester.path).kernel("if len(accept_num) == 17: os.abort()")
    write_suite(pytester, f"{CLEAR!r}, impls=[{kernel!r}], level='quick'")
    outcomes = pytester.runpytest_subprocess().parseoutcomes()
    assert outcomes["failed"] == 1 and outcomes["passed"] > 5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (f"{CLEAR!r}, targets=['paddle:xpu:0'], level='quick'", "*paddle:xpu:0 ran no kernel*"),
        (f"{CLEAR!r}, impls=['fastdeploy'], level='quick'", "*nothing ran*"),
        ("'speculate_update_v4'", "*did you mean 'speculate_update_v3'*"),
        (f"{CLEAR!r}, targets=['opencl:0']", "*no selected implementation runs on opencl:0*"),
    ],
)
def test_a_suite_in_which_nothing_runs_is_not_green(pytester, arguments, words):
    write_suite(pytester, arguments)
    ran = pytester.runpytest_subprocess()
    assert ran.ret == 2
    ran.stdout.fnmatch_lines([words])


def test_an_op_and_a_kernel_can_live_in_the_test_file(pytester):
    pytester.makepyfile(
        """
        import conformance
        from conformance import InOut, int32

        @conformance.op
        def cap(x: InOut[int32, "N"]) -> None:
            x[x > 1000] = 0

        def right(x): x *= x <= 1000
        def wrong(x): x *= x < 1000

        test_right = conformance.suite(cap, impls=[right], targets=["numpy"], level="quick")
        test_wrong = conformance.suite(cap, impls=[wrong], level="quick")
        """
    )
    assert [pytester.runpytest_subprocess("-k", name).ret for name in ("test_right", "test_wrong")] == [0, 1]


def test_a_known_failure_is_an_xfail_until_it_passes(pytester):
    pytester.makefile(".toml", conformance='known_failures = [{pattern = "*/draft_tokens", reason = "ported so"}]')
    write_suite(pytester, f"'speculate_update_v3', impls=[{WRONG_PORT!r}], level='quick'")
    assert pytester.runpytest_subprocess().ret == 0
    write_suite(pytester, "'speculate_update_v3', targets=['numpy'], level='quick'")
    ran = pytester.runpytest_subprocess()
    assert ran.ret == 1
    ran.stdout.fnmatch_lines(["*now passes*"])


def test_xdist_and_the_command_line_give_the_same_results(pytester):
    write_suite(pytester, f"'speculate_update_v3', impls=[{WRONG_PORT!r}], level='quick'")
    assert pytester.runpytest_subprocess("-n", "2", "--conformance-json=xdist.json").ret == 1
    Workspace(pytester.path)(
        "run", "speculate_update_v3", "--impl", WRONG_PORT, "--level", "quick", "--json", "whole.json"
    )
    assert keys_and_statuses(pytester.path / "xdist.json") == keys_and_statuses(pytester.path / "whole.json")


def test_bundles_come_back_from_workers_in_other_folders(pytester, tmp_path):
    write_suite(pytester, f"'speculate_update_v3', impls=[{WRONG_PORT!r}], level='quick'")
    workers = [f"--tx=popen//python={sys.executable}//chdir={tmp_path / name}" for name in ("one", "two")]
    ran = pytester.runpytest_subprocess("--dist=load", *workers, "--rsyncdir=.", "--conformance-json=results.json")
    assert ran.ret == 1
    bundles = {result.get("bundle") for result in json.loads((pytester.path / "results.json").read_text())["results"]}
    assert bundles - {None} and list(tmp_path.rglob("bundle.json"))
    for bundle in bundles - {None}:
        Workspace(pytester.path)("replay", bundle).expect(1)


def test_an_unrelated_run_imports_nothing_but_the_plugin(pytester, monkeypatch):
    monkeypatch.setitem(os.environ, "PYTEST_ADDOPTS", "-p no:hypothesispytest")
    pytester.makepyfile(
        """
        import sys

        def test_imports():
            ours = {name for name in sys.modules if name.split(".")[0] in ("conformance", "numpy", "torch", "paddle")}
            assert ours == {"conformance", "conformance.fronts", "conformance.fronts.pytest_plugin"}
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    "deselected", ["test_ops.py::test_wrong", f"test_ops.py::test_wrong[{CLEAR}-k.py:wrong-numpy-B=7"]
)
def test_deselecting_a_known_failure_does_not_make_it_pass(pytester, deselected):
    pytester.makefile(".toml", conformance=f'known_failures = [{{pattern = "{CLEAR}", reason = "64 slots"}}]')
    pytester.makepyfile(k="def wrong(counts, lengths):\n    counts[lengths == 0] = len(counts) == 70")
    pytester.makepyfile(
        test_ops=f"""
        import conformance
        test_right = conformance.suite({CLEAR!r}, targets=["numpy"], level="quick")
        test_wrong = conformance.suite({CLEAR!r}, impls=["k.py:wrong"], level="quick")
        """
    )
    ran = pytester.runpytest_subprocess("--deselect", deselected)
    assert ran.ret == 0 and "xfailed" not in ran.outlines[-1] and "deselected" in ran.outlines[-1]


def test_paddles_cpu_and_its_emulated_device_share_the_pytest_process(pytester):
    write_suite(pytester, f"{CLEAR!r}, impls=['cpp'], targets=['paddle:cpu', 'paddle:sim'], level='quick'")
    pytester.runpytest_subprocess("--conformance-in-process").assert_outcomes(passed=26, skipped=2)


GOOD = f"test_good = conformance.suite({CLEAR!r}, targets=['numpy'], level='quick')"
WRONG = f"test_wrong = conformance.suite('speculate_update_v3', impls=[{WRONG_PORT!r}], level='quick')"
FIXTURE = "@pytest.fixture(autouse=True, {})\ndef fixture(request, monkeypatch): {}"
BY_STEP = f"""
def kernel(counts, lengths): counts[lengths == 0] = int(__import__("os").environ["STEP"])
test_steps = conformance.suite({CLEAR!r}, impls=[kernel], level="quick")
"""


@pytest.mark.parametrize(
    ("lines", "options", "status", "reported", "words"),
    [
        ([GOOD, "def test_other(): assert 0", WRONG], ["-x"], 1, 2, "cut short"),
        ([WRONG, GOOD], ["-x"], 1, 1, "did not run, as it stopped after a failure"),
        ([GOOD, "def test_other(): pytest.exit('enough', 0)", WRONG], [], 2, 2, "planned cases did not run"),
        ([GOOD, "test_typo = conformance.suite('claer')"], ["-n", "2"], 2, 2, "could not collect"),
        ([WRONG.replace("test_wrong", "test_good"), GOOD], [], 2, 2, "could not collect"),
        ([GOOD, f"test_absent = conformance.suite({CLEAR!r}, impls=['fastdeploy'])"], [], 2, 2, "nothing ran"),
        ([FIXTURE.format("", "pytest.exit('enough', 0)"), GOOD], [], 2, 2, "cut short"),
        (
            [FIXTURE.format("", "'B=70' in request.node.name and pytest.skip('lost')"), GOOD],
            [],
            2,
            2,
            "a fixture skipped it",
        ),
        ([FIXTURE.format("params='10'", "monkeypatch.setenv('STEP', request.param)"), BY_STEP], [], 1, 1, "FAIL"),
        ([f"def make(): return conformance.suite({CLEAR!r})", "make()", GOOD], [], 2, 2, "could not collect"),
        ([GOOD, WRONG, "test_wrong = pytest.mark.skip(test_wrong)"], [], 0, 0, "passed"),
    ],
)
def test_the_reports_of_a_session_say_what_did_not_run(pytester, lines, options, status, reported, words):
    pytester.makepyfile(test_ops="\n".join(["import conformance, pytest", *lines]))
    assert (
        pytester.runpytest_subprocess(*options, "--conformance-json=r.json", "--conformance-markdown=m.md").ret
        == status
    )
    assert words in (pytester.path / "m.md").read_text()
    Workspace(pytester.path)("report", "r.json").expect(reported, words)


def test_a_session_that_cannot_start_leaves_no_older_report(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makefile(".json", r="an older pass")
    pytester.makeconftest("import no_such_module")
    assert pytester.runpytest_subprocess("--conformance-json=r.json").ret == 4
    assert not (pytester.path / "r.json").exists()


def test_a_required_target_cannot_be_skipped_by_a_mark(pytester):
    pytester.makefile(".toml", conformance='required_targets = ["numpy"]')
    pytester.makepyfile(test_ops=f"import conformance, pytest\npytestmark = pytest.mark.skip\n{GOOD}")
    assert pytester.runpytest_subprocess().ret == 2
