"""`--sanitize`, and an implementation's own launcher and environment."""

import shutil
import subprocess
import sys

import pytest

from conformance.backends.sanitizers import sanitizing_environment
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Scope, Settings
from conformance.session.runner.run import results_of
from tests.support import CLEAR, DATA

PORTS = DATA / "reads_past.cc"
ONE_CASE = ("--level", "quick", "--case", "B=17*")


def test_a_read_whose_value_is_never_used_fails_with_its_line_and_its_bundle_does_too(cli):
    run = ("run", CLEAR, "--impl", f"{PORTS}:reads_past", *ONE_CASE)
    cli(*run).expect(0)
    cli(*run, "--sanitize").expect(1, "heap-buffer-overflow, READ of size 4", "reads_past.cc:11", "--sanitize")
    (bundle,) = (cli.folder / ".conformance").glob(f"{CLEAR}-*")
    cli("replay", bundle).expect(1, "reads_past.cc:11")


def test_on_the_emulated_device_a_read_and_an_overflow_fail_and_a_correct_kernel_passes():
    impls = [f"{PORTS}:{name}" for name in ("correct", "reads_past", "overflows")]
    settings = Settings(level="quick", sanitize=True, explain=False)
    results = results_of(make_plan(Request(Selection([CLEAR], impls, ["paddle:sim"]), Scope("B=17"), settings))).results
    failures = {each.impl: each.message for each in results if each.is_failure}
    assert list(failures) == impls[1:] and any(each.status == "pass" for each in results)
    assert "reads_past.cc:11" in failures[impls[1]] and "signed integer overflow" in failures[impls[2]]


def test_a_kernel_that_no_sanitizer_watches_keeps_its_guard_zones(cli):
    kernel = cli.kernel("np.lib.stride_tricks.as_strided(accept_num, [accept_num.size + 1])[-1] = 7")
    cli("run", CLEAR, "--impl", kernel, "--sanitize", *ONE_CASE).expect(1, "past the end", "Run with no sanitizer")
    cli("run", CLEAR, "--impl", kernel, "--sanitize", "--in-process").expect(2, "needs a worker")


def test_a_crash_keeps_the_headline_of_a_long_report(cli):
    body = """
        print("==12==ERROR: AddressSanitizer: heap-use-after-free on address 0x60 at pc 0x7f")
        print("WRITE of size 8 at 0x60 thread T0\\n    #0 0x7f in Kernel /src/kernel.cu:41")
        print("shadow bytes\\n" * 20_000)
        os._exit(1)
    """
    run = cli("run", CLEAR, "--impl", cli.kernel(body), *ONE_CASE)
    run.expect(1, "AddressSanitizer: heap-use-after-free, WRITE of size 8 at /src/kernel.cu:41")


def configured(cli, body, launcher):
    entries = "".join(
        f'[[implementations]]\nop = "{CLEAR}"\nname = "{name}"\nsource = "{cli.kernel(text, name)}"\n{more}\n'
        for name, text, more in (
            ("launched", body, f"launcher = {launcher!r}\nenvironment = {{ Acme_Level = 3 }}"),
            ("plain", "assert not {'Acme_Level', 'LAUNCHED'} & set(os.environ)", ""),
        )
    )
    cli.write("conformance.toml", entries)
    return cli("run", CLEAR, "--impl", "launched", "--impl", "plain", *ONE_CASE)


def test_a_launcher_and_variables_are_for_one_implementation(cli):
    body = "assert (os.environ['Acme_Level'], os.environ['LAUNCHED']) == ('3', 'a b')"
    assert len({each["impl"] for each in configured(cli, body, "env LAUNCHED='a b'").expect(0).having("pass")}) == 2


def test_a_finding_fails_although_the_launcher_lets_the_kernel_go_on(cli):
    body = "print('========= Invalid __global__ read of size 4 bytes\\n=========     at k()+0x70 in k.cu:7')"
    run = configured(cli, body, ["env"]).expect(1, "Invalid __global__ read of size 4 bytes at k.cu:7")
    assert {each["impl"] for each in run.having("fail")} == {"launched"}


@pytest.mark.parametrize("launcher", [["no-such-launcher"], [sys.executable, "-c", "raise SystemExit(3)"]])
def test_a_launcher_that_does_not_work_is_an_error_and_no_skip(cli, launcher):
    configured(cli, "", launcher).expect(2, "its worker cannot be started")


def under(cli, launcher, source, target="numpy", more=""):
    entry = f'op = "{CLEAR}"\nname = "watched"\nsource = "{source}"\ntargets = ["{target}"]'
    cli.write("conformance.toml", f"[[implementations]]\n{entry}\nlauncher = {launcher!r}\n{more}")
    return cli("run", CLEAR, "--impl", "watched", "--sanitize", *ONE_CASE)


def stand_in_for(cli, tool, after=""):
    """A STAND-IN that checks nothing. It notes its options, runs the worker, and then runs `after`."""
    script = f'#!/bin/sh\necho "$@" > options\nwhile [ "${{1#-}}" != "$1" ]; do shift; done\n"$@"\n{after}\n'
    cli.write(tool, script).chmod(0o700)
    return f"./{tool}"


@pytest.mark.parametrize(
    ("tool", "line"),
    [
        ("compute-sanitizer", "========= ERROR: Potential WAR hazard detected at __shared__ 0x0 in block (0,0,0) :"),
        ("compute-sanitizer", "========= Warning: (Warp Level Programming) Potential RAW hazard detected"),
        ("compute-sanitizer", "========= Malloc/Free error encountered : Double free"),
        ("compute-sanitizer", "========= Program hit cudaErrorInvalidValue (error 1)"),
        ("mssanitizer", "====== ERROR: illegal read of size 224"),
        ("mssanitizer", "====== WARNING: out of bounds of size 256"),
    ],
)
def test_a_report_in_the_format_of_a_manual_fails_even_if_it_comes_as_the_tool_ends(cli, tool, line):
    under(cli, stand_in_for(cli, tool), cli.kernel(f"print({line!r})")).expect(1, line.strip("= ")[-20:])
    under(cli, stand_in_for(cli, tool, f"echo '{line}'"), cli.kernel("")).expect(1, "may report late")


def test_compute_sanitizer_follows_the_worker_and_must_really_check(cli):
    clean = "echo '========= COMPUTE-SANITIZER'; echo '========= ERROR SUMMARY: 0 errors'"
    done = under(cli, stand_in_for(cli, "compute-sanitizer", clean), cli.kernel("")).expect(0)
    assert (cli.folder / "options").read_text().startswith("--target-processes=all --launch-timeout=0 ")
    assert "guards" in {each["check"] for each in done.having("pass")}  # it sees no NumPy array
    idle = stand_in_for(cli, "compute-sanitizer", "echo '========= Error: Device not supported.'")
    under(cli, idle, cli.kernel("")).expect(2, "the sanitizer is not checking")
    under(cli, stand_in_for(cli, "compute-sanitizer", "exit 9"), cli.kernel("")).expect(1, "ended with status 9")


def test_an_implementation_may_ask_for_exact_allocations(cli):
    kernel = cli.kernel("assert accept_num.base.size == accept_num.size")
    done = under(cli, stand_in_for(cli, "compute-sanitizer"), kernel, more="exact_allocations = true")
    assert {x["status"] for x in done.expect(0, "`guards` did not run").results if x["check"] == "guards"} == {"skip"}


@pytest.mark.skipif(not shutil.which("valgrind"), reason="Valgrind is not installed")
@pytest.mark.parametrize(("extra", "status"), [(0, 0), (4, 1)])
def test_valgrind_finds_a_read_past_the_end_and_nothing_else(cli, extra, status):
    kernel = cli.kernel(f"import ctypes\nctypes.string_at(accept_num.ctypes.data, accept_num.nbytes + {extra})")
    under(cli, "valgrind --partial-loads-ok=no", kernel).expect(status, *["Invalid read"] * status)


OPENCL = """
    import pyopencl as cl

    def clear(accept_num, seq_lens_decoder):
        source = "kernel void k(global int* a, global int* b) { int i = get_global_id(0); if (!b[i]) a[i] = 0; MORE }"
        kernel = cl.Program(accept_num.context, source).build().k
        kernel(accept_num.queue, accept_num.shape, None, accept_num.data, seq_lens_decoder.data)
"""
needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")


@needs_oclgrind
@pytest.mark.parametrize(("more", "status"), [("", 0), ("if (i == 16) a[17] = 0;", 1)])
def test_oclgrind_finds_a_write_past_the_end_and_nothing_else(cli, more, status):
    cli.write("port.py", OPENCL.replace("MORE", more))
    under(cli, "oclgrind", "port.py:clear", "opencl:0").expect(status, *["Invalid write"] * status)


def test_a_linker_script_in_place_of_the_runtime_is_followed(tmp_path, monkeypatch):
    real = subprocess.run(["g++", "-print-file-name=libasan.so.8"], capture_output=True, text=True).stdout.strip()
    (script := tmp_path / "libasan.so").write_text(f"/* GNU ld script */\nINPUT ( {real} )\n")
    (compiler := tmp_path / "cxx").write_text(f"#!/bin/sh\necho {script}\n")
    compiler.chmod(0o700)
    monkeypatch.setenv("CXX", str(compiler))
    assert sanitizing_environment()["LD_PRELOAD"].split()[0] == real
