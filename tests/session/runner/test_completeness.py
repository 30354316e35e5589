"""Status 0 means that everything planned has a verdict. Otherwise the run is incomplete, and every report says so."""

import json
import resource
import subprocess

import pytest

from conformance import In, Returned, float32, op
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from tests.commands import COMMAND
from tests.support import CLEAR, VECTORS

OPS = """
    from conformance import Implementation, InOut, int32, op

    def declared(**sources):
        return [Implementation(name, f"k.py:{source}", ["numpy", "acme"]) for name, source in sources.items()]

    @op(implementations=declared(mine="good", vendor="good"))
    def one(x: InOut[int32, "N"]) -> None:
        x[...] = 0

    @op(implementations=declared(vendor="absent"))
    def two(x: InOut[int32, "N"]) -> None:
        x[...] = 0
"""
KERNELS = """
    import os
    from conformance import Unavailable, loader

    def good(x): x[...] = 0
    def wrong(x): x[...] = 1

    @loader
    def absent(request): raise Unavailable("no vendor library")

    def withdraws(x):
        if len(x) == 70:
            raise Unavailable("device lost")
        good(x)

    class WithdrawsEarly:
        made = 0

        def __call__(self, x): good(x)

        def __init__(self):
            WithdrawsEarly.made += 1
            if self.made > 1:
                raise Unavailable("device lost")

    def loses_the_device(x):
        if len(x) == 17:
            open("lost", "w")
            if os.environ.get("CRASH"):
                os.abort()
        good(x)
"""
REPORTS = ("--json", "r.json", "--junit", "j.xml", "--html", "h.html", "--markdown", "m.md")


@pytest.fixture
def run(cli):
    cli.write("ops.py", OPS)
    cli.write("k.py", KERNELS)
    environment = cli.with_emulated_device()

    def command(*words, config="", **variables):
        cli.write("conformance.toml", f'ops = ["ops.py"]\nlevel = "quick"\ntargets = ["numpy"]\n{config}')
        return cli("run", *words, *REPORTS, env={**environment, **variables})

    return command


def assert_every_report_says(cli, verdict, words):
    texts = {name: (cli.folder / name).read_text() for name in REPORTS[1::2]}
    assert all(words in text for text in texts.values())
    assert f"Conformance: {verdict}" in texts["h.html"] and f"Conformance: {verdict}" in texts["m.md"]
    assert ("<error" in texts["j.xml"]) == (verdict != "failed")
    cli("report", "r.json").expect(1 if verdict == "failed" else 2, words)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["one", "two"], "op two ran no kernel: no vendor library"),
        (["one", "two", "--impl", "mine"], "op two ran no kernel: no selected implementation"),
        (["one", "--impl", "k.py:good", "--impl", "k.py:absent"], "implementation k.py:absent ran no kernel"),
        (["one", "--impl", "k.py:withdraws"], "has no verdict on 1 case: device lost"),
        (["one", "--impl", "k.py:WithdrawsEarly"], "has no verdict on 13 cases: device lost"),
        (["one", "--impl", "k.py:loses_the_device", "--target", "acme:0"], "fallen off the bus"),
        (["one", "two", "--impl", "mine", "--impl", "vendr"], "did you mean"),
    ],
)
def test_what_was_named_or_begun_must_get_a_verdict(cli, run, words, problem):
    run(*words).expect(2, problem)
    is_an_error = problem in ("fallen off the bus", "did you mean")
    assert_every_report_says(cli, "incomplete" if is_an_error else "inconclusive", problem)


def test_what_nobody_named_may_be_unavailable(run):
    run().expect(0, "no vendor library")


def test_a_device_that_goes_with_a_known_crash_leaves_the_run_incomplete(cli, run):
    known = 'known_failures = [{pattern = "one/*/*/N=17/crash", reason = "driver bug"}]'
    run("one", "--impl", "k.py:loses_the_device", "--target", "acme:0", config=known, CRASH="1").expect(2)
    assert_every_report_says(cli, "incomplete", "acme:0 worked earlier in this run")


def test_parallel_jobs_run_every_case_on_the_devices_that_open(cli, run):
    cli.write("lost-1", "")
    run("one", "--impl", "mine", "--target", "acme:0", "-j", 2).expect(0, "14 cases: 14 passed")
    run("one", "--impl", "mine", "--target", "acme:1", "-j", 2).expect(2)


def test_a_run_that_stops_at_a_failure_has_failed_and_says_what_did_not_run(cli, run):
    run("one", "--impl", "k.py:wrong", "--fail-fast").expect(1)
    assert_every_report_says(cli, "failed", "13 of 14 planned cases did not run")


def test_giving_up_after_known_crashes_is_no_pass(cli, run):
    cli.write("crashes.py", "import os\ndef kernel(x): os._exit(3)")
    known = 'known_failures = [{pattern = "one", reason = "driver bug"}]'
    run("one", "--impl", "crashes.py:kernel", config=known).expect(2, "has no verdict on 6 cases")


@pytest.mark.parametrize(
    ("required", "status", "words"),
    [
        ("one/vendor", 0, "passed"),
        ("vendor", 2, "required implementation vendor of two ran no kernel: no vendor library"),
        ("vendr", 2, "no implementation of that name"),
    ],
)
def test_the_config_can_require_an_implementation(run, required, status, words):
    run(config=f'required_implementations = ["{required}"]').expect(status, words)


def test_a_job_that_names_its_own_kernels_leaves_a_requirement_to_the_merge(cli, run):
    run("--impl", "mine", config='required_implementations = ["vendor"]').expect(0)
    cli("report", "r.json").expect(2, "required implementation vendor")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (
            '{op = "one", name = "a", source = "k.py:wrong"}, {op = "one", name = "A", source = "k.py:good"}',
            "same name",
        ),
        ('{op = "one", name = "a", source = "k.py:wrong", tolerance = {x = {atol = -1}}}', "atol of x must be"),
        ('{op = "one", name = "a", source = "k.py:wrong", tolerance = {x = {rtol = nan}}}', "rtol of x must be"),
    ],
)
def test_a_config_that_would_hide_a_kernel_is_refused(run, entries, words):
    run("one", config=f"implementations = [{entries}]").expect(2, "conformance.toml", words)


@pytest.mark.parametrize("mistake", [["three"], ["one", "--no-such-option"], ["one", "--level", "fast"]])
def test_a_refused_run_leaves_no_older_pass_in_place(cli, run, mistake):
    run("one").expect(0)
    run(*mistake).expect(2)
    assert cli("report", "r.json").status == 2
    assert not any("Conformance: passed" in path.read_text() for path in cli.folder.glob("[hm].*"))


def test_a_report_that_cannot_be_written_does_not_stop_the_others(cli):
    finished = cli(
        "run",
        CLEAR,
        "--impl",
        cli.kernel("accept_num += 1"),
        "--level",
        "quick",
        "--junit",
        "/dev/full",
        "--html",
        "h.html",
    )
    assert "FAIL" in finished.expect(2, "cannot write /dev/full").stdout and finished.having("fail")
    assert "Conformance: failed" in (cli.folder / "h.html").read_text()


def test_a_full_disk_loses_no_failure(cli):
    command = [*COMMAND, "run", CLEAR, "--impl", cli.kernel("accept_num += 1"), "--level", "quick"]
    done = subprocess.run(
        command,
        cwd=cli.folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert done.returncode == 2 and "FAIL" in done.stdout and "There is no bundle" in done.stdout


def test_no_file_in_an_inputs_folder_is_passed_over_in_silence(cli):
    cli.write("calls/call.pt", "")
    (cli.folder / "calls/CALL.NPZ").write_bytes((VECTORS / CLEAR / "02.npz").read_bytes())
    finished = cli("run", CLEAR, "--target", "numpy", "--inputs", "calls").expect(0, "Not read", "calls/call.pt")
    assert {result["case"] for result in finished.having("pass")} == {"CALL.NPZ"}


def test_a_regression_bundle_that_does_not_run_is_named(cli, run):
    run("one", "--impl", "k.py:wrong", "--out", "kept").expect(1)
    (cli.folder / "ops.py").write_text((cli.folder / "ops.py").read_text().replace("def one", "def uno"))
    run(config='regressions = ["kept"]').expect(0, "did not run: it is for one")


def test_results_and_junit_carry_the_time_of_each_case(cli):
    kernel = cli.kernel("time.sleep(0.01)")
    cli("run", CLEAR, "--impl", kernel, "--case", "B=1", *REPORTS).expect(0)
    (duration,) = {result["duration"] for result in json.loads((cli.folder / "r.json").read_text())["results"]}
    assert duration >= 0.05 and f'time="{duration:.6f}"' in (cli.folder / "j.xml").read_text()


def test_a_graph_does_not_swap_the_users_stage_kernel_for_the_ops_own(cli, run):
    cli.write(
        "whole.py",
        """
        from conformance import Implementation, In, Returned, graph, int32
        from .ops import one

        @graph(implementations=[Implementation("stages")])
        def whole(x: In[int32, "N"]) -> Returned[int32, "y", "N"]:
            return one(x)
        """,
    )
    config = 'implementations = [{op = "one", name = "acme", source = "k.py:absent"}]'
    run("whole", "--ops", "whole.py").expect(0)
    run("whole", "--ops", "whole.py", config=config).expect(2, "acme: no vendor library")


def test_a_run_says_where_only_the_reference_ran(cli, run):
    (cli.folder / "ops.py").write_text((cli.folder / "ops.py").read_text().replace('declared(vendor="absent")', "[]"))
    run("one", "two", "--target", "numpy").expect(0, "Only the reference ran for two")


@pytest.mark.parametrize("first", ["paddle:cpu", "paddle:gpu:0"])
def test_a_port_gets_the_varied_cases_whichever_target_is_its_reference(first):
    @op(around={"N": 8})
    def twice(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
        """It has no reference."""

    plan = make_plan(Request(Selection([twice], [lambda x: x + x], [first, "paddle:xpu:0"])))
    assert [bool(plan.schedule.cases(each)) for each in plan.subjects] == [False, True]
