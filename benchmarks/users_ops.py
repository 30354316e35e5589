"""Score `--probe --giant` on kernels for ops outside the catalogue, which are declared as a user would declare them."""

import argparse
import sys
from pathlib import Path

from conformance import Implementation
from conformance.declaration.discovery import ops_in
from conformance.declaration.sources import import_file
from conformance.planning.plan import make_plan
from conformance.planning.request import Request
from conformance.planning.selection import Selection
from conformance.planning.settings import Settings
from conformance.runner.run import results_of

KERNELS = Path(__file__).parent / "kernels"
SETS = ("blind_third", "blind_fourth")
MEMORY_LIMIT = 13 << 30


def results(op, file, kernels, options, fail_fast):
    impls = [Implementation(each.__name__, f"{file}:{each.__name__}", ["torch:cpu"]) for each in kernels]
    settings = Settings(
        seed=options.seed,
        probe=True,
        giant=not options.no_giant,
        memory_limit=MEMORY_LIMIT,
        fail_fast=fail_fast,
        explain=False,
    )
    return results_of(make_plan(Request(Selection([op], impls), settings=settings))).results


def verdicts(folder, group, options):
    """Each kernel's name and its results. Correct kernels run together. A faulty one runs alone, until it fails."""
    for op in ops_in([folder / "declared.py"]).values():
        file = folder / f"{op.name}.py"
        kernels = [each for each in getattr(import_file(file), group) if options.match in f"{op.name}:{each.__name__}"]
        for together in [[each] for each in kernels] if group == "FAULTY" else filter(None, [kernels]):
            found = results(op, file, together, options, fail_fast=group == "FAULTY")
            for kernel in together:
                yield f"{op.name}:{kernel.__name__}", [each for each in found if each.impl == kernel.__name__]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, action="append", help="default: all")
    parser.add_argument("--group", choices=("FAULTY", "CORRECT"), action="append", help="default: both")
    parser.add_argument("--match", default="", help="only kernels whose op:name contains this")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-giant", action="store_true", help="leave out the giant case, which is slow")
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
