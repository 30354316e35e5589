"""`--bench`. How exact its times are is measured in `benchmarks/speed.py`."""

import json

import pytest

from tests.support import CLEAR, DATA, ROOT

OP = """
    import time
    import numpy as np
    from conformance import In, InOut, Returned, Size, float32, op

    @op(sizes={"N": Size(1, 100)}, production=[{"N": 96}])
    def add(x: In[float32, "N"], total: InOut[float32, "N"]) -> Returned[float32, "twice", "N"]:
        total += x
        return 2 * x

    def quick(x, total):
        total += x
        return 2 * x

    def slow(x, total):
        time.sleep(0.002)
        return quick(x, total)

    def wrong(x, total):
        return 2 * x

    kept, calls = {}, {}

    def learns_its_buffers(x, total):
        total += x
        calls[x.ctypes.data] = calls.get(x.ctypes.data, 0) + 1 if x is kept.get(id(x), [None])[0] else 0
        if calls[x.ctypes.data] < 8:
            kept[id(x)] = x, 2 * x
        return kept[id(x)][1].copy()
"""
BENCH = ("run", "--ops", "op.py", "--level", "quick", "--bench")


def impls(*names):
    return [f"--impl=op.py:{name}" for name in names]


def test_kernels_that_passed_are_timed_and_compared_with_each_other_and_the_baseline(cli):
    cli.write("op.py", OP)
    done = cli(*BENCH, *impls("quick", "slow", "wrong"), "--html", "page.html").expect(1, "to the fastest")
    timings = done.document["timings"]
    assert {tuple(each) for each in timings} == {("op", "impl", "target", "case", "median_s", "iqr_s", "runs")}
    assert {(each["impl"], each["case"]) for each in timings} == {
        (f"op.py:{name}", case) for name in ("quick", "slow") for case in ("production,N=96", timings[-1]["case"])
    }
    assert all(each["median_s"] >= 0.002 and each["runs"] >= 12 for each in timings if each["impl"] == "op.py:slow")
    assert "to the fastest" in (cli.folder / "page.html").read_text()
    faster = [{**each, "median_s": each["median_s"] / 4} for each in timings]
    cli.write("before.json", json.dumps({**done.document, "timings": faster}))
    cli("report", ".conformance/results.json", "--baseline", "before.json", "--markdown", "m.md", "--json", "all.json")
    assert (cli.folder / "m.md").read_text().count("| 4.00x |") >= 4
    assert json.loads((cli.folder / "all.json").read_text())["timings"] == timings


def test_a_cached_result_cannot_win(cli):
    cli.write("op.py", OP)
    cli(*BENCH[:-1], *impls("learns_its_buffers")).expect(0)
    assert "timings" not in cli(*BENCH, *impls("learns_its_buffers")).expect(1, "failed in a timed call").document


def test_a_cpp_op_is_timed_on_the_cpu_and_not_on_the_emulated_device(cli):
    words = ("run", CLEAR, "--impl", f"{DATA}/reads_past.cc:correct", "--case", "B=17", "--level", "quick", "--bench")
    cli(*words, "--target", "paddle:sim").expect(2, "is not timed, as it runs in an emulator")
    assert len(cli(*words, "--target", "paddle:cpu").expect(0).document["timings"]) == 1


def test_an_interpreter_is_not_timed(cli):
    pytest.importorskip("triton")
    kernel = f"{ROOT}/examples/triton_rms_norm.py:add_rms_norm"
    words = ("run", "add_rms_norm", "--impl", kernel, "--target", "torch:cpu", "--case", "float16,B=1,S=1,E=1")
    cli(*words, "--level", "quick", "--bench").expect(2, "it runs in an interpreter")
