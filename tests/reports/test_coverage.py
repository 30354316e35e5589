"""Which lines ran, in each report."""

import os

import pytest

from tests.support import CLEAR

RARE = """
if accept_num.dtype == np.float16:
    accept_num[...] = 0  # </code><b>&
    accept_num[...] += 1
if accept_num.ndim == 7:
    raise ValueError("no valid input comes here")
if accept_num.ndim == 8:  # pragma: no cover
    print()
"""
QUICK = ("run", CLEAR, "--level", "quick", "--impl")


def test_the_summary_lcov_and_the_page_show_the_lines_that_never_ran(cli):
    kernel = cli.kernel(RARE)
    finished = cli(*QUICK, kernel, "--lcov", "lcov.info", "--html", "page.html", "--markdown", "summary.md")
    finished.expect(
        0, "kernel.py:kernel: 60% of 5 lines ran, in kernel.py.\n  Never ran: kernel.py:7-8", "reference: 100%"
    )
    records = "SF:kernel.py DA:4,1 DA:6,1 DA:7,0 DA:8,0 DA:9,1 LF:5 LH:3 end_of_record"
    assert (cli.folder / "lcov.info").read_text().split() == records.split()
    assert "kernel.py:7-8" in (cli.folder / "summary.md").read_text()
    page = (cli.folder / "page.html").read_text()
    assert page.count('<tr class="missed">') == 2 and "&lt;/code&gt;&lt;b&gt;&amp;" in page
    assert "float16" not in str(finished.document)


def test_a_page_shows_no_file_but_the_one_that_ran(cli):
    cli(*QUICK, cli.kernel(RARE)).expect(0)
    cli.write("kernel.py", "a secret\n" * 20)
    cli("report", ".conformance/results.json", "--html", "page.html").expect(0)
    page = (cli.folder / "page.html").read_text()
    assert "a secret" not in page and "kernel.py:7-8" in page


def test_a_function_counts_if_the_kernel_uses_it_and_not_if_it_only_shares_the_file(cli):
    cli.kernel("if accept_num.ndim == 2:\n    TABLE[0](accept_num)")
    with (cli.folder / "kernel.py").open("a") as file:
        file.write("\ndef used(x):\n    x += 1\ndef unrelated(x):\n    x += 2\nTABLE = [used]\n")
    cli(*QUICK, "kernel.py:kernel").expect(0, "50% of 4 lines", "Never ran: kernel.py:6-8\n")


def test_below_the_least_coverage_a_run_is_inconclusive_and_a_failure_outranks_that(cli):
    kernel = cli.kernel(RARE)
    cli(*QUICK, kernel, "--min-coverage", 60).expect(0)
    cli(*QUICK, kernel, "--min-coverage", 61).expect(2, "INCONCLUSIVE", "60% of 5 lines ran", "asks for 61%")
    cli(*QUICK, cli.kernel(RARE + "accept_num += 1"), "--min-coverage", 100).expect(1)
    cli(*QUICK, "reference", "--min-coverage", 1).expect(2, "tested nothing")


@pytest.mark.parametrize(
    "options", [("--min-coverage", 101), ("--min-coverage", "nan"), ("--no-coverage", "--lcov", "lcov.info")]
)
def test_options_that_cannot_hold_are_refused(cli, options):
    cli(*QUICK, "reference", *options).expect(2, options[0])


def test_the_coverage_of_shards_is_merged(cli):
    kernel = cli.kernel("if len(accept_num) == 17:\n    pass\nif len(accept_num) == 70:\n    pass")
    shards = [f"{number}.json" for number in (1, 2, 3)]
    printed = [
        cli(*QUICK, kernel, "--min-coverage", 100, "--shard", f"{name[0]}/3", "--json", name).expect(0).stdout
        for name in shards
    ]
    assert any("Never ran" in each for each in printed)
    cli("report", *shards, "--lcov", "lcov.info").expect(0, "kernel.py:kernel: 100%")
    assert "LH:5" in (cli.folder / "lcov.info").read_text()


@pytest.mark.parametrize("options", [(), ("--cov-branch",), ("--conformance-in-process",)], ids=str)
def test_it_works_beside_pytest_cov(cli, options):
    cli.kernel("if len(accept_num) == 17:\n    pass\nif accept_num.ndim == 2:\n    pass")
    cli.write("test_it.py", f"import conformance\ntest_it = conformance.suite('{CLEAR}', impls=['kernel.py:kernel'])")
    words = ("-m", "pytest", "-q", "--cov=.", "--cov-report=lcov:theirs.info", "--conformance-lcov=ours.info")
    finished = cli.python(*words, "--conformance-level=quick", *options)
    assert finished.returncode == 0 and "Warning" not in finished.stdout, finished.stdout
    assert "DA:6,1\nDA:7,1\nDA:8,0" in (cli.folder / "ours.info").read_text()
    theirs = (cli.folder / "theirs.info").read_text()
    assert "SF:test_it.py\nDA:1,1\nDA:2,1" in theirs
    assert ("DA:6,1\nDA:7,1\nDA:8,0" in theirs) == ("--conformance-in-process" in options)


@pytest.mark.parametrize(("option", "file"), [("--cpp", "kernel.cc"), ("--cuda", "kernel.cu")])
def test_a_built_kernel_has_its_lines_and_its_search(cli, option, file):
    cli("new", "my_op", option).expect(0)
    source = cli.folder / "my_op" / file
    more = """if (lengths[slot] == counts[slot] && counts[slot] > 900)
      if (slot > 1 && lengths[slot - 1] == counts[slot])
        if (lengths[slot - 2] == lengths[slot])
          counts[slot] = lengths[slot];
    if (slot < 0)
      counts[0] = 0;
    if ("""
    before, _, after = source.read_text().partition("if (")
    guard = "if (slot >= slots) return;\n" * file.endswith(".cu")
    source.write_text(before + guard + more + after)
    never = (before + guard).count("\n") + 6
    cli("run", "--ops", "my_op", env={**os.environ, "CXXFLAGS": ""}).expect(0, f"Never ran: my_op/{file}:{never}\n")
