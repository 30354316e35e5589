"""Score model-written torch kernels for ops that are declared as a user would declare them.

The blind sets run with `--probe --giant` and seed 0. The patterns run without, and the correct ones on 5 seeds.
"""

import argparse
import re
import sys
from pathlib import Path

from conformance import Implementation, find_op
from conformance.declaration.discovery import ops_in
from conformance.declaration.sources import import_file
from conformance.planning.plan import make_plan
from conformance.planning.request import Request
from conformance.planning.selection import Selection
from conformance.planning.settings import Scope, Settings
from conformance.runner.run import results_of

KERNELS = Path(__file__).parent / "kernels"
PATTERNS = "patterns"
SETS = ("blind_third", "blind_fourth", PATTERNS)
MEMORY_LIMIT = 13 << 30


def results(op, file, kernels, seed, is_faulty, options):
    impls = [Implementation(each.__name__, f"{file}:{each.__name__}", ["torch:cpu"]) for each in kernels]
    is_blind = file.parent.name != PATTERNS
    settings = Settings(
        seed=seed,
        probe=is_blind,
        giant=is_blind and options.giant != "no",
        memory_limit=MEMORY_LIMIT,
        fail_fast=is_faulty,
        explain=False,
        in_process=options.in_process,
    )
    scope = Scope("giant" if options.giant == "only" else None)
    return results_of(make_plan(Request(Selection([op], impls), scope, settings))).results


def ops_of(folder):
    if folder.name == PATTERNS:
        return [find_op(file.stem) for file in sorted(folder.glob("[!_]*.py"))]
    return ops_in([folder / "declared.py"]).values()


def verdicts(folder, group, options):
    """Each kernel's name and its results. Correct kernels run together. A faulty one runs alone, until it fails."""
    is_faulty = group == "FAULTY"
    seeds = range(1 if is_faulty or folder.name != PATTERNS else 5)
    for op in ops_of(folder):
        file = folder / f"{op.name}.py"
        kernels = getattr(import_file(file), group)
        kernels = [each for each in kernels if re.search(options.match, f"{op.name}:{each.__name__}")]
        for together in [[each] for each in kernels] if is_faulty else filter(None, [kernels]):
            found = [each for seed in seeds for each in results(op, file, together, seed, is_faulty, options)]
            for kernel in together:
                yield f"{op.name}:{kernel.__name__}", [each for each in found if each.impl == kernel.__name__]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, action="append", help="default: all")
    parser.add_argument("--group", choices=("FAULTY", "CORRECT"), action="append", help="default: both")
    parser.add_argument("--match", default="", help="only kernels whose op:name matches this pattern")
    parser.add_argument(
        "--giant", choices=("too", "no", "only"), default="too", help="that case takes most of the time"
    )
    parser.add_argument("--in-process", action="store_true", help="faster, as torch is imported once")
    options = parser.parse_args()
    rows, is_met = [], True
    for name in options.set or SETS:
        for group in options.group or ("FAULTY", "CORRECT"):
            count = rejected = 0
            for kernel, found in verdicts(KERNELS / name, group, options):
                if error := next((each for each in found if each.status == "error"), None):
                    sys.exit(error.message)
                failures = [each for each in found if each.status == "fail"]
                count, rejected = count + 1, rejected + bool(failures)
                verdict = f"fails {failures[0].check} at {failures[0].case}" if failures else "passes"
                skips = "".join(f" ({each.message})" for each in found if (each.case, each.status) == ("giant", "skip"))
                flag = "  <--" if bool(failures) != (group == "FAULTY") else ""
                print(f"{group.lower()} {kernel}: {verdict}{skips}{flag}", flush=True)
            rows.append(f"| {name} | {group.lower()} | {count} | {rejected} |")
            is_met &= rejected >= 0.95 * count if group == "FAULTY" else rejected == 0
    print("\n| Set | Kernels | Count | Rejected |\n| --- | --- | --- | --- |", *rows, sep="\n")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
