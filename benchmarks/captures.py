"""Capture real programs and replay them: a language model, a Paddle model, and torch's own samples of its ops."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from conformance.files.capture import CaptureFolder
from conformance.files.results import read_results

REAL = Path(__file__).parent / "real"
CONFORMANCE = [sys.executable, "-m", "conformance"]
RESNET = "import paddle; m = paddle.vision.models.resnet18(); m.eval(); m(paddle.randn([2, 3, 64, 64]))"


def capture(folder, watch, *program):
    command = [*CONFORMANCE, "capture", "--watch", watch, "--out", folder, "--", sys.executable, *program]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def replay(folder, target, *options):
    """The exit status, and the results that are failures."""
    out = folder.with_suffix(".out")
    command = [*CONFORMANCE, "run", "--ops", folder, "--target", target, "--out", out, *options]
    status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
    results = read_results(out / "results.json").results
    return status, results, [each for each in results if each.is_failure]


def described(folder):
    captured = CaptureFolder.read(folder)
    ops = {call.op for call in captured.calls} | {op for op, _ in captured.left_out}
    calls = len(captured.calls) + sum(captured.left_out.values())
    return f"{calls:,} calls of {len(ops)} ops, of which {len(captured.calls):,} calls are kept"


def language_model(scratch):
    started = time.monotonic()
    capture(scratch / "gpt", "torch", REAL / "generate.py")
    captured = time.monotonic()
    status, _, failures = replay(scratch / "gpt", "torch:cpu")
    times = f"captured in {captured - started:.0f} s and replayed in {time.monotonic() - captured:.0f} s"
    print(f"distilgpt2: {described(scratch / 'gpt')}; {times}; status {status}, {len(failures)} failures")
    is_met = status == 0 and time.monotonic() - started < 120
    capture(scratch / "faulty", "torch", REAL / "generate.py", "--faulty")
    named = {(each.op, each.origin) for each in replay(scratch / "faulty", "torch:cpu")[2]}
    print(f"With a custom op that is wrong in bfloat16, the report names {named}")
    return is_met and named == {("mylib.gelu", "in the layer transformer.h.3.mlp.act (CustomGelu)")}


def overhead(scratch):
    shares = []
    for name, options in (("distilgpt2", []), ("a tiny GPT-2", ["--tiny"])):
        program = [REAL / "generate.py", *options, "--time"]
        baseline = float(subprocess.check_output([sys.executable, *program, "under-an-empty-mode"], text=True))
        watched = float(capture(scratch / f"timed-{len(shares)}", "torch", *program, "as-it-is"))
        shares.append(baseline / watched)
        print(f"{name}: {watched:.3f} s watched, {baseline:.3f} s under an empty mode: {shares[-1]:.0%} of its speed")
    return min(shares) >= 0.5


def paddle_model(scratch):
    capture(scratch / "resnet", "paddle", "-c", RESNET)
    status, _, failures = replay(scratch / "resnet", "paddle:sim")
    print(
        f"resnet18 on paddle:sim (emulated): {described(scratch / 'resnet')}; status {status}, {len(failures)} failures"
    )
    return status == 0


def opinfo(scratch):
    """A pair is an op of the database and a dtype. It may call several ops of the dispatcher."""
    folder = scratch / "opinfo"
    capture(folder, "torch", REAL / "opinfo.py")
    _, results, failures = replay(folder, "torch:cpu", "-j", "2")
    captured = CaptureFolder.read(folder)
    tests = {(call.op, captured.number_of(call)[0]): call.test for call in captured.calls}

    def pair_of(result):
        return tests[result.op, int(re.match(r"call=(\d+)", result.case)[1])]

    pairs = set(filter(None, (pair_of(each) for each in results if each.executed and each.check == "values")))
    rejected = {pair_of(each): each for each in failures}
    for pair, failure in sorted(rejected.items()):
        print(f"  {pair}: {failure.op}, {failure.check}, {failure.error_share} times the limit")
    ops = {pair.rpartition("[")[0] for pair in pairs}
    print(f"OpInfo: {described(folder)}; {len(rejected)} of {len(pairs):,} pairs of {len(ops)} ops are rejected")
    return len(ops) >= 400 and len(rejected) < len(pairs) / 100


PARTS = {each.__name__: each for each in (language_model, overhead, paddle_model, opinfo)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="default: all")
    parser.add_argument("--keep", type=Path, help="a new folder for the captures and their results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        missed = [name for name in options.part or PARTS if not PARTS[name](options.keep or Path(scratch))]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
