"""Whatever strikes a run, and whenever, status 0 means that every planned case has a verdict."""

import json
import os
import random
import subprocess
import sys

import pytest

from tests.commands import COMMAND
from tests.support import processes_in, wait_until

OP = """
    import os, signal, threading, time
    from pathlib import Path

    import numpy as np
    import psutil
    from conformance import InOut, Unavailable, int32, op

    def runner():
        return psutil.Process(int(Path("runner").read_text()))

    def signal_the_runner(how):
        runner().send_signal(how)
        time.sleep(0.2)

    def fill_the_disk():
        for process in (runner(), *runner().children(recursive=True)):
            process.rlimit(psutil.RLIMIT_FSIZE, (0, 0))

    def lose_the_device():
        Path("lost").touch()
        raise Unavailable("device lost")

    FAULTS = {
        "nothing": lambda: None,
        "crash": os.abort,
        "exit": lambda: os._exit(0),
        "lost device": lose_the_device,
        "crash that takes the device": lambda: (Path("lost").touch(), os.abort()),
        "SIGTERM": lambda: signal_the_runner(signal.SIGTERM),
        "SIGINT": lambda: signal_the_runner(signal.SIGINT),
        "SIGKILL": lambda: signal_the_runner(signal.SIGKILL),
        "full disk": fill_the_disk,
    }

    def count_a_call(who):
        "Each call makes a folder, which needs no room in a file, and the fault strikes in the one with its number."
        if who == os.environ["WHO"] and not Path("struck").exists():
            Path("calls", f"{os.getpid()}-{time.monotonic_ns()}").mkdir(parents=True)
            if len(os.listdir("calls")) >= int(os.environ["WHEN"]):
                Path("struck").mkdir(exist_ok=True)
                FAULTS[os.environ["FAULT"]]()

    @op
    def clear(x: InOut[int32, "N"]) -> None:
        count_a_call("reference")
        x[...] = 0

    def kernel(x):
        count_a_call("kernel")
        x[...] = 0
"""
SUITE = """
    import conformance
    test_ops = conformance.suite("./op.py", impls=["op.py:kernel"], targets=["acme:0"], level="quick")
"""
CHECK = """
    import numpy as np
    import conformance

    def test_check():
        conformance.check("op.py:kernel", lambda seed: {"x": np.ones(seed + 1, np.int32)}, targets=["numpy", "acme:0"])
"""
RUN = [*COMMAND, "run", "--ops", "op.py", "--impl", "op.py:kernel", "--target", "acme:0", "--level", "quick"]
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--conformance-json=r.json"]
# By front: its command, and the number of cases that it plans on the device.
FRONTS = {
    "run": ([*RUN, "--json", "r.json"], 14),
    "jobs": ([*RUN, "--json", "r.json", "-j", "2"], 14),
    "in process": ([*RUN, "--json", "r.json", "--in-process"], 14),
    "suite": ([*PYTEST, "test_suite.py"], 14),
    "xdist": ([*PYTEST, "test_suite.py", "-n", "2"], 14),
    "check": ([*PYTEST, "test_check.py"], 8),
}
FAULTS = ["crash", "exit", "lost device", "crash that takes the device", "SIGTERM", "SIGINT", "SIGKILL", "full disk"]
# Set this variable for a longer search.
DRAWS = int(os.environ.get("INJECTED_FAULTS", "4"))


def injections():
    chance = random.Random(0)
    for front in FRONTS:
        yield front, "nothing", "kernel", 1
        faults = chance.sample(FAULTS, len(FAULTS))
        for draw in range(DRAWS):
            who = "reference" if front != "check" and chance.random() < 0.3 else "kernel"
            yield front, faults[draw % len(faults)], who, chance.randint(1, 36 if who == "reference" else 48)


@pytest.mark.parametrize(("front", "fault", "who", "when"), list(injections()))
def test_status_0_means_a_verdict_for_everything_planned(cli, front, fault, who, when):
    for name, text in (("op.py", OP), ("test_suite.py", SUITE), ("test_check.py", CHECK)):
        cli.write(name, text)
    cli.write("r.json", json.dumps({"format": 1, "results": [{"op": "older", "case": "1", "status": "pass"}]}))
    command, planned = FRONTS[front]
    environment = {**cli.with_emulated_device(), "FAULT": fault, "WHO": who, "WHEN": str(when)}
    starter = ["sh", "-c", 'echo $$ > runner; exec "$@"', "sh"]
    done = subprocess.run([*starter, *command], cwd=cli.folder, env=environment, capture_output=True, text=True)
    assert (cli.folder / "struck").exists() and "bug in op-conformance" not in done.stderr
    reported = cli("report", "r.json").status
    if fault == "nothing":
        assert (done.returncode, reported) == (0, 0), done.stdout + done.stderr
    if 0 in (done.returncode, reported):
        results = json.loads((cli.folder / "r.json").read_text())["results"]
        judged = {r["case"] for r in results if (r["target"], r["check"], r["status"]) == ("acme:0", "values", "pass")}
        assert len(judged) == planned and reported == 0
    wait_until(lambda: not processes_in(cli.folder), seconds=20)
