"""`--sanitize`, and an implementation's own launcher and environment."""

import sys

import pytest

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
