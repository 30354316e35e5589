"""Many jobs, one picture."""

import json

import pytest

from tests.support import CLEAR, WRONG_PORT, Workspace

RUN = ("run", "speculate_update_v3", "--level", "quick", "--impl", WRONG_PORT, "--impl", "reference")
# Each job shrinks and bundles the smallest failure that it saw.
PER_JOB = ("bundle", "picture", "message", "duration")
SOMETIMES = """
    import os
    from conformance import Implementation, InOut, Unavailable, int32, loader, op

    @loader
    def vendor(request):
        if os.path.exists("absent"):
            raise Unavailable("no vendor library")
        return lambda x: x.fill(0)

    @op(implementations=[Implementation("reference"), Implementation("vendor", vendor)])
    def clear(x: InOut[int32, "N"]) -> None:
        x[...] = 0
"""


def comparable(path):
    results = json.loads(path.read_text())["results"]
    return sorted(json.dumps({key: value for key, value in result.items() if key not in PER_JOB}) for result in results)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    cli = Workspace(tmp_path_factory.mktemp("jobs"))
    cli(*RUN, "--json", "whole.json").expect(1)
    for shard in (1, 2, 3):
        cli(*RUN, "--shard", f"{shard}/3", "--json", f"{shard}.json")
    return cli


def test_three_shards_merge_into_the_whole_run(jobs):
    merged = jobs("report", "1.json", "2.json", "3.json", "--json", "merged.json").expect(1)
    assert comparable(jobs.folder / "merged.json") == comparable(jobs.folder / "whole.json")
    assert merged.stdout.count("FAIL ") == 1
    jobs("report", "merged.json", "2.json").expect(1)


def test_two_processes_give_the_whole_run(jobs):
    jobs(*RUN, "-j", 2, "--json", "parallel.json").expect(1)
    whole, parallel = (
        json.loads((jobs.folder / name).read_text())["results"] for name in ("whole.json", "parallel.json")
    )
    assert [{**each, "duration": 0} for each in parallel] == [{**each, "duration": 0} for each in whole]


def test_parallel_jobs_take_a_device_each(cli):
    cli.write("kernel.py", "import time\ndef kernel(a, b):\n    time.sleep(0.01)\n    open(str(a.place), 'w')")
    cli(
        "run", CLEAR, "--impl", "kernel.py:kernel", "--target", "paddle:sim:0", "-j", 2, "--skip-check", "values"
    ).expect(0)
    assert {path.name for path in cli.folder.glob("Place*")} == {"Place(sim:0)", "Place(sim:1)"}


def test_a_missing_shard_is_flagged_in_every_report(jobs):
    jobs("report", "1.json", "3.json", "--junit", "j.xml", "--html", "h.html", "--markdown", "m.md").expect(
        2, "missing shard 2/3"
    )
    assert all("missing shard 2/3" in (jobs.folder / name).read_text() for name in ("j.xml", "h.html", "m.md"))


def test_cases_with_other_inputs_are_not_merged(jobs):
    jobs(*RUN, "--seed", 1, "--json", "other.json")
    jobs("report", "whole.json", "other.json").expect(2, "different inputs", "different seeds (0, 1)")


def test_a_baseline_shows_what_changed(cli):
    common = ("run", CLEAR, "--level", "quick")
    first, second = cli.kernel("accept_num += 1", "first"), cli.kernel("", "second")
    cli(*common, "--impl", first, "--impl", second, "--impl", "reference", "--json", "before.json")
    cli.kernel("", "first"), cli.kernel("accept_num += 1", "second")
    cli(*common, "--impl", first, "--impl", second, "--json", "after.json")
    lines = cli("report", "after.json", "--baseline", "before.json").expect(1).stdout.splitlines()
    assert lines[-6::2] == ["Newly failing:", "Fixed:", "Stopped running:"]
    assert [line.split(" · ")[1] for line in lines[-5::2]] == [second, first, "reference"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"format": 1, "results": [', "truncated"),
        ("[]", "no format number"),
        ('{"format": 2}', "newer format 2"),
        ('{"format": 1}', "not a valid results file"),
        ('{"format": 1, "results": [{"status": "fine"}]}', "unknown status 'fine'"),
        (
            '{"format": 1, "results": [{"status": "pass", "op": []}]}',
            "in results[0]: Expected `str | null`, got `array` - at `$.op`",
        ),
        ('{"format": 1, "results": [], "runs": [{"named_targets": null}]}', "got `null` - at `$.named_targets`"),
        ('{"format": 1, "results": [], "runs": [{"shard": [3, 2]}]}', "shard 3 of 2"),
        ('{"format": 1, "results": []}', "nothing ran"),
    ],
)
def test_a_bad_results_file_is_refused(cli, text, words):
    cli("report", cli.write("results.json", text)).expect(2, words)


def test_a_file_past_the_stated_size_is_refused_unread(cli):
    with (cli.folder / "vast.json").open("wb") as file:
        file.truncate(2 << 30)
    cli("report", "vast.json").expect(2, "past the limit of 1,024 MiB")


def test_shards_with_different_seeds_say_so(jobs):
    jobs(*RUN, "--shard", "3/3", "--seed", 7, "--json", "3-seed-7.json")
    jobs("report", "1.json", "2.json", "3-seed-7.json").expect(2, "different seeds (0, 7)")


def test_a_device_that_one_shard_lacks_leaves_the_whole_incomplete(cli):
    cli.write("op.py", SOMETIMES)
    cli("run", "--ops", "op.py", "--level", "quick", "--shard", "1/2", "--json", "1.json").expect(0)
    cli.write("absent", "")
    cli("run", "--ops", "op.py", "--level", "quick", "--shard", "2/2", "--json", "2.json").expect(0)
    cli("report", "1.json", "2.json").expect(2, "missing shard 2/2 for clear · vendor · numpy")


def test_another_job_makes_up_for_a_named_kernel_that_one_could_not_run(cli):
    cli.write("op.py", SOMETIMES)
    command = ("run", "clear", "--ops", "op.py", "--level", "quick", "--impl", "vendor", "--impl", "reference")
    cli(*command, "--json", "with.json").expect(0)
    cli.write("absent", "")
    cli(*command, "--json", "without.json").expect(2, "implementation vendor ran no kernel")
    cli("report", "without.json").expect(2, "implementation vendor ran no kernel")
    cli("report", "without.json", "with.json").expect(0)


def test_an_error_share_that_is_not_finite_is_refused(cli):
    file = cli.write("r.json", '{"format": 1, "results": [{"status": "pass", "check": "values", "error_share": NaN}]}')
    cli("report", file).expect(2, "not a finite number")


def test_a_result_with_no_check_renders(cli):
    file = cli.write("r.json", '{"format": 1, "results": [{"op": "a", "case": "c", "status": "fail"}]}')
    cli("report", file, "--junit", "j.xml").expect(1)
    assert "<failure" in (cli.folder / "j.xml").read_text()


def test_two_models_of_device_never_share_a_name(cli):
    env, kernel = cli.with_emulated_device(), cli.kernel("open(f'ran-on-{os.environ[\"ACME_DEVICE\"]}', 'w')")
    words = ("run", CLEAR, "--impl", kernel, "--target", "acme:0", "--level", "quick")
    cli.write("newer-1", "")
    cli(*words, "-j", 2, "--shard", "1/2", "--json", "1.json", env=env).expect(0)
    assert [path.name for path in cli.folder.glob("ran-on-*")] == ["ran-on-0"]
    cli.write("newer-0", "")
    cli(*words, "--shard", "2/2", "--json", "2.json", env=env).expect(0)
    cli("report", "1.json", "2.json").expect(2, "acme:0 is Acme in 1.json, and Acme 2 in 2.json")


ONLY_NAN = """
    import numpy as np
    from conformance import Implementation, In, Returned, Size, float32, op

    @op(sizes={"N": Size(only=[4])}, implementations=[Implementation("reference")])
    def scaled(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
        return x * FACTOR
"""


@pytest.mark.parametrize(("factor", "status"), [("np.nan", 2), ("2", 0)])
def test_a_shard_with_no_case_lifts_no_doubt_of_the_others(cli, factor, status):
    cli.write("op.py", ONLY_NAN.replace("FACTOR", factor))
    words = ("run", "--ops", "op.py", "--level", "quick", "--case", "N=4,[th]*", "--in-process", "--no-coverage")
    for shard in range(1, 6):
        cli(*words, "--shard", f"{shard}/5", "--json", f"{shard}.json")
    files = [f"{shard}.json" for shard in range(1, 6)]
    assert any(json.loads((cli.folder / each).read_text())["runs"][0]["absent"] for each in files)
    cli("report", *files).expect(status, *["nothing was compared"] * bool(status))
