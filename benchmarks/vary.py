"""Score `conformance.check` on the kernels of the fault benchmark, given one example call and the op's reference."""

import argparse
import re
import statistics
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from conformance import TopK, find_op
from conformance.declaration.sources import import_file
from conformance.execution.pool import Pool
from conformance.planning.plan import make_plan
from conformance.planning.request import Request
from conformance.planning.selection import Selection
from conformance.planning.settings import Settings
from conformance.runner.examples import Check, check_examples, learn
from conformance.runner.run import results_of
from examples import EXAMPLES

KERNELS = Path(__file__).parent / "kernels"
GROUPS = ("correct", "faulty", "blind", "blind_second")
SETTINGS = Settings(explain=False)


def check_of(name, source):
    """A top-k leaves its order free, which no example can show. Nothing else of the declaration is used."""
    op = find_op(name)
    compare = {output: each for output, each in op.compare.items() if isinstance(each, TopK)}
    return Check(source, EXAMPLES[name], ["numpy"], reference=op.reference, vary=True, compare=compare)


def learned_op(name, source):
    """What is learned rests on the reference alone, so all the kernels of an op share it."""
    with Pool() as pool:
        return replace(learn(check_of(name, source), SETTINGS, pool).op, name=name)


def print_times():
    """The control of each op's blind set is a correct kernel too."""
    times, rejected = [], 0
    for name in EXAMPLES:
        started = time.monotonic()
        checked = check_examples(check_of(name, f"{KERNELS}/blind/{name}.py:control"), SETTINGS)
        times.append(time.monotonic() - started)
        failure = next((each for each in checked.results.results if each.is_failure), None)
        rejected += failure is not None
        print(f"{times[-1]:5.1f} s  {checked.summary.splitlines()[0]}", flush=True)
        if failure:
            print(f"  <-- {failure.title}\n{failure.message}")
    print(f"The median is {statistics.median(times):.1f} s, and {rejected} of {len(times)} controls were rejected.")
    return int(rejected > 0)


def first_failures(op, sources, fail_fast):
    """The example comes first, as it was given."""
    request = Request(Selection([op], sources), settings=replace(SETTINGS, fail_fast=fail_fast))
    failures = [each for each in results_of(make_plan(request)).results if each.is_failure]
    return {source: next((each for each in failures if each.impl == source), None) for source in sources}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=GROUPS, action="append", help="default: all")
    parser.add_argument("--match", default="", help="only kernels whose op:name matches this pattern")
    parser.add_argument("--times", action="store_true", help="time `check` on a correct kernel of each op instead")
    options = parser.parse_args()
    if options.times:
        return print_times()
    total, as_given, varied = Counter(), Counter(), Counter()
    ops = {}
    for group in options.group or GROUPS:
        for file in sorted((KERNELS / group).glob("[!_]*.py")):
            names = [name for name in import_file(file).__all__ if re.search(options.match, f"{file.stem}:{name}")]
            sources = [f"{file}:{name}" for name in names]
            for together in filter(None, [sources]) if group == "correct" else [[source] for source in sources]:
                if file.stem not in ops:
                    ops[file.stem] = learned_op(file.stem, together[0])
                for source, failure in first_failures(ops[file.stem], together, group != "correct").items():
                    total[group] += 1
                    as_given[group] += failure is not None and failure.case in ops[file.stem].examples
                    varied[group] += failure is not None
                    verdict = f"{failure.status}s {failure.check} at {failure.case}" if failure else "passes"
                    flag = "  <--" if (failure is None) != (group == "correct") else ""
                    print(f"{group} {file.stem}:{source.rpartition(':')[2]}: {verdict}{flag}", flush=True)
    print("\n| Kernels | Count | Rejected with `vary` | Rejected without |\n| --- | --- | --- | --- |")
    for group in total:
        print(f"| {group} | {total[group]} | {varied[group]} | {as_given[group]} |")
    return int(varied["correct"] > 0 or varied.total() < 0.85 * (total.total() - total["correct"]))


if __name__ == "__main__":
    sys.exit(main())
