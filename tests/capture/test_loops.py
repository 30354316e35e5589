"""A loop on shared state: what is kept of it, and how it is replayed, shrunk and varied."""

import json
import shutil
import stat
import sys

import numpy as np
import pytest

from conformance.files.capture import THINNED, CaptureFolder
from conformance.files.tensors import read_call
from tests.support import DATA

BOTH_FAULTY = """
    ops = ["calls"]
    implementations = [
        { op = "commit", name = "port", source = "ports.py:commit_in_16_bits" },
        { op = "schedule", name = "port", source = "ports.py:schedule_keeps_the_length" },
    ]
"""


def capture(cli, *command, watch="scheduler", out="calls"):
    return cli("capture", "--watch", watch, "--out", out, "--", sys.executable, *command).expect(0)


@pytest.fixture
def first_parking(cli):
    shutil.copytree(DATA / "loop", cli.folder, dirs_exist_ok=True)
    return int(capture(cli, "program.py", "0").stdout.split()[1])


def test_the_first_call_that_goes_wrong_is_named_first(cli, first_parking):
    cli.write("conformance.toml", BOTH_FAULTY)
    run = cli("run", "commit", "schedule", "--impl", "port").expect(
        1, "2. commit, call 70 of 80, at program.py:22: last"
    )
    first = run.having("fail")[0]
    assert first_parking > 30 and (first["op"], first["output"]) == ("schedule", "lengths")
    assert f"call {first_parking} of 80" in first["message"]
    assert run.stdout.startswith("FAIL  schedule") and run.stdout.index(first["call"]) < run.stdout.index("call 70")
    stopped = cli("run", "commit", "schedule", "--impl", "port", "--fail-fast").expect(1)
    assert {each["call"] for each in stopped.having("fail")} == {first["call"]}


@pytest.mark.parametrize(("op", "faulty"), [("commit", "commit_in_16_bits"), ("schedule", "schedule_keeps_the_length")])
def test_a_call_is_shrunk_to_valid_slots(cli, first_parking, op, faulty):
    run = cli("run", op, "--ops", "calls", "--impl", f"ports.py:{faulty}").expect(1, "Shrunk to ")
    bundle = cli.folder / run.having("fail")[0]["bundle"]
    assert len(read_call(bundle / "inputs.safetensors", 1 << 20)[0]["lengths"]) < 4
    cli("replay", bundle).expect(1)
    cli("replay", bundle, "--impl", f"ports.py:{op}").expect(0)


@pytest.mark.parametrize("op", ["commit", "schedule"])
def test_varied_states_keep_the_rules_of_the_run_past_64_slots(cli, first_parking, op):
    kernels = ("--impl", f"ports.py:{op}", "--impl", f"ports.py:{op}_64_slots")
    cli("run", op, "--ops", "calls", *kernels).expect(0)
    run = cli("run", op, "--ops", "calls", *kernels, "--vary", "--level", "quick").expect(1, "The reference rejected 0")
    assert {each["impl"] for each in run.having("fail")} == {f"ports.py:{op}_64_slots"}


def test_another_machine_replays_the_varied_cases_of_a_recording(cli, first_parking):
    record = ("record", "schedule", "--ops", "calls", "--target", "numpy", "--level", "quick", "--out")
    cli(*record, "plain").expect(0)
    cli(*record, "recorded", "--vary").expect(0)
    (cli.folder / "scheduler.py").rename(cli.folder / "ported.py")
    cli.write(
        "ports.py", (DATA / "loop/ports.py").read_text().replace("import scheduler", "import ported as scheduler")
    )
    cli.write("conformance.toml", 'ops = ["calls"]\nvary = true\nreference = "recorded"\nlevel = "quick"')
    cli("run", "schedule", "--impl", "ports.py:schedule").expect(0)
    faulty = ("run", "schedule", "--impl", "ports.py:schedule_64_slots")
    bundle = cli(*faulty).expect(1, "is 70 (not 4)").having("fail")[0]["bundle"]
    cli("replay", bundle).expect(1)
    cli(*faulty, "--no-vary").expect(0, "--vary runs them")
    cli(*faulty, "--reference", "plain").expect(2, "has no varied case of schedule")
    cli.write("refuses.py", "import ports\ndef only_4(t, *rest):\n    assert len(t) == 4\n    ports.schedule(t, *rest)")
    cli("run", "schedule", "--impl", "refuses.py:only_4").expect(2, "varied cases were compared")
    for path in (cli.folder / each for each in ("calls", "recorded", bundle)):
        assert not any(stat.S_IMODE(each.stat().st_mode) & 0o077 for each in (path, *path.rglob("*")))


def test_a_new_capture_with_other_data_is_no_regression(cli, first_parking):
    capture(cli, "program.py", "1", out="again")

    def results(folder, kernel, name):
        cli.write(
            "conformance.toml",
            f'ops = ["{folder}"]\nimplementations = [{{op="schedule", name="port", source="ports.py:{kernel}"}}]',
        )
        cli("run", "schedule", "--impl", "port", "--json", name)

    results("calls", "schedule", "good.json")
    results("again", "schedule", "good-again.json")
    results("calls", "schedule_keeps_the_length", "bad.json")
    results("again", "schedule_keeps_the_length", "bad-again.json")
    for new, old, status in [("good-again", "good", 0), ("bad-again", "bad", 0), ("bad-again", "good", 1)]:
        cli("report", f"{new}.json", "--baseline", f"{old}.json", "--only-regressions").expect(status)


def test_a_kernel_that_goes_wrong_once_in_a_loop_fails(cli, first_parking):
    body = "    ports.commit(last, *rest)\n    last += next(calls) == 60"
    cli.write("tired.py", f"import itertools, ports\ncalls = itertools.count()\ndef commit(last, *rest):\n{body}")
    cli("run", "commit", "--ops", "calls", "--impl", "tired.py:commit").expect(1)


def test_past_the_limit_it_keeps_what_is_new_and_spreads_the_rest(cli):
    cli.write(
        "counting.py",
        "def tick(count, late, history):\n    count += 1\n    late[count == 3333] = True\n    history[count] = 7",
    )
    loop = "for _ in range(5000): counting.tick(*state)"
    state = "state = np.zeros(1, int), np.zeros(1, bool), np.zeros(6000, int)"
    capture(cli, "-c", f"import counting, numpy as np\n{state}\n{loop}", watch="counting")
    folder = CaptureFolder.read(cli.folder / "calls")
    numbers = [call.number for call in folder.calls]
    assert numbers[:1000] == list(range(1, 1001)) and 3333 in numbers and len(numbers) < 1400
    assert np.diff([*numbers, 5000]).max() < 50 and folder.left_out == {("tick", THINNED): 5000 - len(numbers)}
    assert folder.number_of(folder.calls[-1]) == (numbers[-1], 5000) and not folder.losses()
    # The history is stored once, and then only its changes.
    assert len(list((folder.path / "tensors").iterdir())) == 1
    assert np.count_nonzero(folder.tensors.read(folder.calls[-1].mutated["history"])) == numbers[-1]


def test_a_programs_strings_stay_out_of_the_reports(cli):
    cli.write("api.py", "def embed(x, token): return x * 2\ndef port(x, token): return x * 3")
    capture(cli, "-c", "import api, numpy; api.embed(numpy.ones(2), 'tok-123')", watch="api")
    run = cli("run", "--ops", "calls", "--impl", "api.py:port").expect(1, "Inputs: x=")
    assert "tok-123" not in run.stdout + json.dumps(run.document)


def test_a_folder_of_format_2_replays(cli):
    run = cli("run", "--ops", DATA / "format-2/capture").expect(0)
    assert len({each["case"] for each in run.having("pass")}) == 6


def test_a_change_that_was_altered_is_refused(cli):
    shutil.copytree(DATA / "format-2/capture", cli.folder / "calls")
    journal = cli.folder / "calls/calls.jsonl"
    journal.write_text(journal.read_text().replace('"AQAAAAEAAAA="', '"AgAAAAEAAAA="'))
    cli("run", "--ops", "calls").expect(2, "does not match its checksum")


def test_a_recording_with_varied_cases_replays(cli):
    cli.write("port.py", "def put(a, ind, v): a[ind] = v\ndef ones(a, ind, v): a[ind] = 1")
    options = (
        "--ops",
        DATA / "format-2/capture",
        "--reference",
        DATA / "format-1/recording-varied",
        "--vary",
        "--level",
        "quick",
    )
    cli("run", *options, "--impl", "port.py:put").expect(0, "the recording has 1 varied case")
    assert [each["case"] for each in cli("run", *options, "--impl", "port.py:ones").having("fail")] == ["v:5"]
