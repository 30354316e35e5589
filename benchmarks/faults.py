"""Score the standard level, and a plain `assert_close` suite, on the model-written kernels in `kernels/`."""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from conformance.declaration.sources import import_file
from conformance.execution.pool import Pool
from conformance.inputs.plan import plan_cases
from conformance.inputs.space import Space
from conformance.model.call import Call, Fill, Purpose
from conformance.model.comparisons import TopK
from conformance.model.dtypes import is_float
from conformance.oracles.answers import values_for
from conformance.oracles.choice import questions_about
from conformance.planning.plan import make_plan
from conformance.planning.request import Request
from conformance.planning.selection import Selection
from conformance.planning.settings import Settings
from conformance.runner.run import results_of
from conformance.runner.session import Session

KERNELS = Path(__file__).parent / "kernels"
GROUPS = ("correct", "faulty", "blind", "blind_second")
PLAIN_SHAPES = 12
PLAIN_MOST_WORK = 1 << 18


def our_verdicts(selection, seeds, fail_fast):
    """By kernel: its first failure, if any, and its worst passing error as a share of the limit."""
    failures, shares = {}, Counter()
    for seed in range(seeds):
        request = Request(selection, settings=Settings(seed=seed, fail_fast=fail_fast, explain=False))
        for result in results_of(make_plan(request)).results:
            if result.status == "error":
                sys.exit(result.message)
            if result.status == "fail":
                failures.setdefault(result.impl, result)
            elif result.status == "pass":
                shares[result.impl] = max(shares[result.impl], result.error_share or 0)
    return [(subject, failures.get(subject.key.impl), shares[subject.key.impl]) for subject in selection.subjects()]


def plain_suite_rejects(subject):
    """Twelve shapes of ordinary values, one call each on zeroed outputs, and torch's default tolerances.

    It borrows our generator and our reference, which flatters it.
    """
    cases = [case for case in plan_cases(Space(subject.op), "standard") if case.tags == {"ordinary"}]
    cases = [case for case in cases if case.work <= PLAIN_MOST_WORK]
    step = len(cases) // PLAIN_SHAPES
    with Pool() as pool:
        session = Session(Request(Selection()), pool)
        for case in cases[::step][:PLAIN_SHAPES]:
            trial = session.trials.of(subject, case)
            trial = replace(trial, inputs=trial.inputs[:1], calls=[Call(0, Purpose.FIRST, Fill.ZEROS)])
            (only_step,) = session.executors.of(subject).steps(trial)
            outcome = only_step.run()
            if outcome.breakdown or outcome.observations[0][0].problems:
                return True
            (expected,) = values_for(subject.op, questions_about(trial))
            for name, actual in outcome.observations[0][0].outputs.items():
                pair = [actual, expected[name]]
                if isinstance(subject.op.compare.get(name), TopK):
                    pair = [np.sort(array) for array in pair]
                try:
                    torch.testing.assert_close(*map(as_torch, pair))
                except AssertionError:
                    return True
    return False


def as_torch(array):
    carried = array.astype(np.float32) if is_float(array.dtype) else array
    return torch.tensor(carried).to(getattr(torch, array.dtype.name))


def verdicts(group, pattern, seeds):
    """An op's correct kernels run together and share its cases. A faulty one runs alone, until it fails."""
    for file in sorted((KERNELS / group).glob("[!_]*.py")):
        refs = [f"{file}:{name}" for name in import_file(file).__all__ if pattern in f"{file.stem}:{name}"]
        if group != "correct":
            yield from (our_verdicts(Selection([file.stem], [ref]), 1, fail_fast=True)[0] for ref in refs)
        elif refs:
            yield from our_verdicts(Selection([file.stem], refs), seeds, fail_fast=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=GROUPS, action="append", help="default: all")
    parser.add_argument("--match", default="", help="only kernels whose op:name contains this")
    parser.add_argument("--seeds", type=int, default=5, help="for the correct kernels; the faulty ones get seed 0")
    parser.add_argument("--ours-only", action="store_true", help="leave the plain suite out")
    options = parser.parse_args()
    total, ours, plain = Counter(), Counter(), Counter()
    for group in options.group or GROUPS:
        for subject, failure, share in verdicts(group, options.match, options.seeds):
            rejected = not options.ours_only and plain_suite_rejects(subject)
            total[group] += 1
            ours[group] += failure is not None
            plain[group] += rejected
            name = f"{subject.op.name}:{subject.key.impl.rpartition(':')[2]}"
            verdict = f"fails {failure.check} at {failure.case}" if failure else f"passes, at {share:.0%} of the limit"
            flag = "  <--" if (failure is None) != (group == "correct") else ""
            plain_verdict = "" if options.ours_only else f"; plain suite {'fails' if rejected else 'passes'}"
            print(f"{group} {name}: {verdict}{plain_verdict}{flag}", flush=True)
    print("\n| Kernels | Count | Rejected by the standard level | Rejected by the plain suite |")
    print("| --- | --- | --- | --- |")
    for group in total:
        print(f"| {group} | {total[group]} | {ours[group]} | {'' if options.ours_only else plain[group]} |")
    faults = total.total() - total["correct"]
    return int(ours["correct"] > 0 or ours.total() < 0.95 * faults)


if __name__ == "__main__":
    sys.exit(main())
