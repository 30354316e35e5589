"""A crash or a hang is a result, and nothing outlives the run."""

import json
import signal
import subprocess
import textwrap

import pytest

from tests.commands import COMMAND
from tests.support import CLEAR, DATA, processes_in, wait_until

QUICK = ("run", CLEAR, "--level", "quick")


def assert_only_one_case_failed(finished, check):
    failed = finished.expect(1).having("fail")
    assert {result["check"] for result in failed} == {check}
    assert all(result["case"].split(",")[0] == "B=17" for result in failed)
    statuses = [result["status"] for result in finished.results if "strided" not in result["case"]]
    assert "pass" in statuses[statuses.index("fail") :] and "skip" not in statuses
    return failed[0]


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("raise ValueError('bad tile')", "exception", "ValueError: bad tile"),
        ("print('last words', file=sys.stderr); os.abort()", "crash", "SIGABRT"),
        ("print('last words', file=sys.stderr); os._exit(0)", "crash", "last words"),
        ("sys.exit(0)", "crash", "exited with status 0"),
        ("time.sleep(1000)", "timeout", "within 1 s"),
    ],
)
def test_a_python_kernel_that_breaks_down_fails_its_case(cli, fault, check, words):
    kernel = cli.kernel(f"if len(accept_num) == 17:\n    {fault}")
    assert words in assert_only_one_case_failed(cli(*QUICK, "--impl", kernel, "--timeout", 1), check)["message"]
    assert not processes_in(cli.folder)


@pytest.mark.parametrize(
    ("name", "target", "check", "output"),
    [
        ("overruns", "paddle:cpu", "guards", "accept_num"),
        ("overruns", "paddle:sim:1", "guards", "accept_num"),
        ("overwrites_input", "paddle:sim:0", "readonly", "seq_lens_decoder"),
        ("segfaults", "paddle:cpu", "crash", None),
        ("overruns_its_scratch", "paddle:sim:0", "crash", None),
        ("hangs", "paddle:sim:0", "timeout", None),
    ],
)
def test_a_faulty_cpp_kernel_gets_the_right_verdict(cli, name, target, check, output):
    finished = cli(*QUICK, "--impl", f"{DATA}/faulty.cc:{name}", "--target", target, "--timeout", 4.5)
    failure = assert_only_one_case_failed(finished, check)
    assert failure["output"] == output
    # The C library sometimes ends the worker while it handles the signal. Python has named the fault by then.
    assert check != "crash" or any(each in failure["message"] for each in ("SIGSEGV", "Segmentation fault"))


def test_a_kernel_that_always_crashes_is_given_up_on(cli):
    finished = cli(*QUICK, "--impl", cli.kernel("os._exit(3)")).expect(1, "not run, after 8 crashes")
    assert len(finished.having("fail")) == 8


def test_the_timeout_leaves_out_loading_and_compiling(cli):
    cli.write("g++", "#!/bin/sh\nsleep 2\n").chmod(0o755)
    kernel = cli.kernel("if not hasattr(kernel, 'built'):\n    kernel.built = os.system('./g++')")
    with (cli.folder / "kernel.py").open("a") as file:
        file.write("\ntime.sleep(1.5)\n")
    cli(*QUICK, "--impl", kernel, "--timeout", 1).expect(0)


def test_in_process_calls_the_kernel_where_a_debugger_can_reach_it(cli):
    kernel = cli.kernel("print('runner' if 'typer' in sys.modules else 'worker')")
    cli(*QUICK, "--impl", kernel, "--in-process").expect(0, "runner")


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_its_results_and_no_process(cli, how, jobs):
    kernel = cli.kernel("time.sleep(0.05)")
    results = cli.folder / "results.json"
    command = [*COMMAND, "run", CLEAR, "--impl", kernel, "--json", results, "-j", str(jobs)]
    runner = subprocess.Popen(command, cwd=cli.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: results.exists() and json.loads(results.read_text())["results"])
    runner.send_signal(how)
    assert "Traceback" not in runner.communicate()[1]
    assert runner.returncode == (-how if how == signal.SIGKILL else 2)
    wait_until(lambda: not processes_in(cli.folder), seconds=10)
    cli("report", results, "--junit", "junit.xml").expect(2, "interrupted")
    assert "accept_num" in (cli.folder / "junit.xml").read_text()


def test_results_are_on_disk_while_a_later_kernel_hangs(cli):
    kernel = cli.kernel("if len(accept_num) == 70: time.sleep(1000)")
    results = cli.folder / "results.json"
    runner = subprocess.Popen([*COMMAND, *QUICK, "--impl", kernel, "--json", results], cwd=cli.folder)
    wait_until(lambda: results.exists() and '"B=17"' in results.read_text(), seconds=30)
    runner.kill()
    runner.wait()
    assert {result["case"] for result in json.loads(results.read_text())["results"]} == {"B=1", "B=17"}


def test_a_compiler_that_has_ended_does_not_hold_the_timeout(cli):
    kernel = cli.kernel("import subprocess\nchild = subprocess.Popen(['g++', '--version'])\ntime.sleep(1000)")
    cli("run", CLEAR, "--case", "B=1", "--impl", kernel, "--timeout", 4.5).expect(1, "did not return")


def test_a_flood_of_output_is_not_stored(cli):
    kernel = cli.kernel(
        """
        import stat
        assert stat.S_ISFIFO(os.fstat(1).st_mode)
        for _ in range(200):
            print("x" * 65535)
        print("last words")
        os.abort()
        """
    )
    finished = cli("run", CLEAR, "--case", "B=1", "--impl", kernel).expect(1, "| last words")
    assert len(finished.having("fail")[0]["message"]) < 20_000


@pytest.mark.parametrize(
    ("end", "status"), [("pass", 0), ("os.abort()", 1), ("open('waiting', 'w'); time.sleep(1000)", -signal.SIGKILL)]
)
def test_a_kernels_daemon_does_not_outlive_the_run(cli, end, status):
    daemon = """
        os.system("setsid sh -c 'touch started; exec sleep 1000' &")
        while not os.path.exists("started"):
            time.sleep(0.01)
    """
    kernel = cli.kernel(textwrap.dedent(daemon) + end)
    runner = subprocess.Popen([*COMMAND, "run", CLEAR, "--case", "B=1", "--impl", kernel], cwd=cli.folder)
    wait_until(lambda: runner.poll() is not None or (cli.folder / "waiting").exists())
    runner.kill()
    assert runner.wait() == status and (cli.folder / "started").exists()
    wait_until(lambda: not processes_in(cli.folder), seconds=10)


@pytest.mark.parametrize(
    ("fault", "status"), [("os._exit(0)", 1), ("sys.exit(0)", 1), ("import ctypes; ctypes.CDLL(None).exit(0)", 2)]
)
def test_an_early_exit_in_process_is_not_status_0(cli, fault, status):
    cli(*QUICK, "--impl", cli.kernel(fault), "--in-process").expect(status)


def test_a_worker_is_replaced_after_an_error_on_a_device(cli):
    cli.write(
        "sticky.py",
        """
        is_dead = False

        def clear(counts, lengths):
            global is_dead
            if len(counts) == 17:
                is_dead = True
                raise RuntimeError("launch failed")
            if not is_dead:
                counts[lengths == 0] = 0
        """,
    )
    finished = cli(*QUICK, "--impl", "sticky.py:clear", "--target", "acme:0", env=cli.with_emulated_device())
    assert_only_one_case_failed(finished, "exception")


def test_parallel_jobs_lose_no_finished_case_to_one_that_hangs(cli):
    kernel = cli.kernel("if len(accept_num) == 17: time.sleep(1000)")
    results = cli.folder / "results.json"
    runner = subprocess.Popen([*COMMAND, *QUICK, "--impl", kernel, "--json", results, "-j", "2"], cwd=cli.folder)
    wait_until(lambda: results.exists() and len({r["case"] for r in json.loads(results.read_text())["results"]}) == 13)
    runner.terminate()
    assert runner.wait() == 2
    cli("report", results).expect(2, "1 of 14 planned cases did not run, as it was interrupted")


def test_the_tensors_of_a_case_are_freed_without_the_garbage_collector(cli):
    body = """
        import gc, weakref
        gc.disable()
        kernel.seen = [*getattr(kernel, "seen", []), weakref.ref(accept_num)]
        assert len({id(each()) for each in kernel.seen if each() is not None}) <= 2
    """
    cli(*QUICK, "--impl", cli.kernel(body)).expect(0)
