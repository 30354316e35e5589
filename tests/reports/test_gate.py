"""`report --only-regressions`, and what a kernel's words may do to a log."""

import pytest

from conformance.files.results import Gap, Results, Run, write_results
from conformance.reports.baseline import changes_since
from conformance.spec.result import Result
from tests.support import CLEAR


def results(*statuses):
    """One case for each status. `crash` is a failure with no output, and `gone` is no result at all."""
    for number, status in enumerate(statuses):
        labels = ("op", "impl", "numpy", "eager", f"N={number}")
        if status == "crash":
            yield Result(*labels, check="crash", status="fail")
        elif status != "gone":
            yield Result(*labels, check="values", status=status, output="y")


@pytest.mark.parametrize(
    ("before", "now", "is_regression"),
    [
        ("pass", "pass", False),
        ("fail", "fail", False),
        ("crash", "crash", False),
        ("fail", "pass", False),
        ("crash", "pass", False),
        ("fail", "xfail", False),
        ("gone", "pass", False),
        ("skip", "skip", False),
        ("pass", "fail", True),
        ("pass", "xfail", True),
        ("pass", "crash", True),
        ("fail", "crash", True),
        ("gone", "fail", True),
        ("pass", "skip", True),
        ("fail", "gone", True),
    ],
)
def test_a_regression_is_what_newly_fails_is_newly_excused_or_stops_running(before, now, is_regression):
    assert changes_since(results("fail", before), results("fail", now)).has_regressions == is_regression


@pytest.mark.parametrize(
    ("now", "run", "status", "words"),
    [
        (("fail", "pass"), Run(), 0, "Only changes since the baseline"),
        (("fail", "xfail"), Run(), 1, "(excused as known): 1 case"),
        (("fail", "pass"), Run(gaps=[Gap("op other ran no kernel")]), 2, "op other ran no kernel"),
    ],
)
def test_old_failures_do_not_close_the_gate(cli, now, run, status, words):
    write_results(cli.folder / "before.json", Results([Run()], list(results("fail", "pass"))))
    write_results(cli.folder / "now.json", Results([run], list(results(*now))))
    cli("report", "now.json", "--baseline", "before.json", "--only-regressions").expect(status, words)


def test_the_gate_needs_a_baseline(cli):
    cli("report", "now.json", "--only-regressions").expect(2, "needs --baseline")


@pytest.mark.parametrize(
    "line",
    ["raise ValueError(words)", "print(words); os.abort()", "import conformance; raise conformance.Unavailable(words)"],
)
def test_a_kernels_words_never_start_a_line_of_the_log(cli, line):
    kernel = cli.kernel(f"words = 'x\\n::error::mine\\n  ::error::mine\\r::error::mine ##[error]mine'\n{line}")
    finished = cli("run", CLEAR, "--impl", kernel, "--case", "B=1")
    log = finished.stdout + finished.stderr
    assert "::error::mine" in log and "##[" not in log
    assert not any(line.lstrip().startswith("::") for line in log.splitlines())
