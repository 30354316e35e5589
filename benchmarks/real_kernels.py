"""Run torch's, Paddle's and ONNX Runtime's CPU kernels on the ops in `real/`, and classify every failure.

A failure that `real/findings.py` does not explain counts as a false alarm.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from conformance.declaration.discovery import ops_in
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Settings
from conformance.session.runner.ledger import Ledger
from conformance.session.runner.run import run_plan
from conformance.workers.execution.pool import Pool
from conformance.workers.loading.sources import import_file

REAL = Path(__file__).parent / "real"
FINDINGS = import_file(REAL / "findings.py").FINDINGS
REFERENCES = {"numpy": {}, "torch": {"reference": "torch:cpu", "reference_impl": "torch"}}
FALSE_ALARM = "false alarm"


def results(op, reference, seeds, pool):
    # Against torch, its own kernel is the reference and not a subject.
    impls = [each.name for each in op.implementations if each.name != reference]
    for seed in seeds:
        selection, ledger = Selection([op], impls, **REFERENCES[reference]), Ledger()
        run_plan(make_plan(Request(selection, settings=Settings(seed=seed, explain=False))), ledger, pool)
        yield from ledger.close().results


def classify(op, reference, seeds):
    """By implementation, its failures under the finding that explains them."""
    failures = {}
    with Pool() as pool:
        every = list(results(op, reference, seeds, pool))
    for result in every:
        by_finding = failures.setdefault(result.impl, {}) if result.impl else {}
        if result.is_failure:
            finding = next((each for each in FINDINGS if each.explains(result, reference)), None)
            by_finding.setdefault(finding, []).append(result)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", action="append", help="default: all")
    parser.add_argument("--against", choices=REFERENCES, action="append", help="default: both")
    parser.add_argument("--seed", type=int, action="append", help="default: 0 to 4")
    parser.add_argument("--cases", action="store_true", help="list every failing case")
    options = parser.parse_args()
    ops = [op for op in ops_in([REAL / "common_ops.py"]).values() if op.name in (options.op or [op.name])]
    counts, found = {}, set()
    for reference in options.against or REFERENCES:
        counts[reference] = Counter()
        for op in ops:
            for impl, by_finding in classify(op, reference, options.seed or range(5)).items():
                counts[reference].update({"pairs", *(each.kind if each else FALSE_ALARM for each in by_finding)})
                found.update(by_finding)
                for finding, failures in by_finding.items():
                    verdict = f"{finding.kind}: {finding.reason}" if finding else FALSE_ALARM.upper()
                    cases = sorted({str(failure.case) for failure in failures})
                    print(f"{op.name} · {impl} against {reference}: {verdict} ({len(cases)} cases)", flush=True)
                    print(f"    {' '.join(cases) if options.cases else cases[0]}", flush=True)
                    for failure in failures[:6] if finding is None else ():
                        print(f"    {failure.case}: {' '.join(failure.message.splitlines()[:3])}", flush=True)
    print("\n| Against | Pairs of op and kernel | With a false alarm | With a real bug | With a matter of policy |")
    print("| --- | --- | --- | --- | --- |")
    for reference, count in counts.items():
        print(f"| {reference} | {count['pairs']} | {count[FALSE_ALARM]} | {count['real bug']} | {count['policy']} |")
    names = {op.name for op in ops}
    missed = [each for each in FINDINGS if each.kind == "real bug" and each not in found and names & set(each.ops)]
    for finding in missed:
        print(f"Not found: {finding.reason}")
    return int(None in found or bool(missed))


if __name__ == "__main__":
    sys.exit(main())
