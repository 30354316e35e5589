"""Run the kernels in `corpus/`, and count those that are rejected. README.md has the methods."""

import argparse
import ast
import contextlib
import re
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path

import numpy as np

from conformance import Implementation, Inconclusive, TopK, check, find_op
from conformance.declaration.discovery import ops_in
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Settings
from conformance.session.runner.run import results_of
from conformance.workers.loading.sources import import_file

CORPUS = Path(__file__).parent / "corpus"
KINDS = ("correct", "faulty")
#: By group of ops: the target of their kernels, and the memory limit.
GROUPS = {"catalogue": ("numpy", 8 << 30), "patterns": ("torch:cpu", 13 << 30), "own": ("torch:cpu", 13 << 30)}
PATTERN_OPS = (
    "copy_blocks",
    "cross_entropy",
    "moe_topk_select",
    "quantize_int4",
    "rebuild_padding",
    "recycle_blocks",
    "top_p_sampling",
)
#: The heading of a failure that `check` raises. It names the check only where that is not `values`.
HEADING = re.compile(
    r"^FAIL .* · numpy · (?P<case>\S+)(?: · (?P<check>repeat|readonly|guards|exception|crash|timeout)\b)?", re.MULTILINE
)


@dataclass(frozen=True)
class KernelFile:
    """The correct kernels of one op, or its faulty ones."""

    folder: Path
    kind: str

    @property
    def path(self):
        return self.folder / f"{self.kind}.py"

    @property
    def group(self):
        if (self.folder / "op.py").exists():
            return "own"
        return "patterns" if self.folder.name in PATTERN_OPS else "catalogue"

    @cached_property
    def op(self):
        return ops_in([self.folder / "op.py"])[self.folder.name] if self.group == "own" else find_op(self.folder.name)

    def names(self):
        """Return each name that the file defines, except for constants and those that start with an underscore."""
        names = []
        for statement in ast.parse(self.path.read_text()).body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                names.append(statement.name)
            elif isinstance(statement, ast.Assign):
                names += map(ast.unparse, statement.targets)
        return [name for name in names if not name.startswith("_") and not name.isupper()]

    def selection(self, names):
        target, _ = GROUPS[self.group]
        return Selection([self.op], [Implementation(name, f"{self.path}:{name}", [target]) for name in names])


def by_declaration(file, names, options):
    """Run the standard level, and return the check and the case of each rejected kernel's first failure."""
    _, memory_limit = GROUPS[file.group]
    failures = {}
    for seed in range(options.seeds if file.kind == "correct" else 1):
        settings = Settings(
            seed=seed,
            probe=options.probe,
            giant=options.giant,
            in_process=options.in_process,
            memory_limit=memory_limit,
            fail_fast=file.kind == "faulty",
            explain=False,
        )
        for result in results_of(make_plan(Request(file.selection(names), settings=settings))).results:
            if result.status == "error":
                sys.exit(result.message)
            if result.status == "fail":
                failures.setdefault(result.impl, (result.check, result.case))
            if (result.case, result.status) == ("giant", "skip"):
                print(f"{result.op}:{result.impl} skipped the giant case: {result.message}", file=sys.stderr)
    return failures


def by_plain_suite(file, names, options):
    from plain_suite import first_failure  # it imports torch

    failures = {subject.key.impl: first_failure(subject) for subject in file.selection(names).subjects()}
    return {name: failure for name, failure in failures.items() if failure}


def by_example(file, names, options):
    """Call `check` with the op's example and reference. A top-k keeps its comparison, which no example can show."""
    (name,), op = names, file.op
    kernel = getattr(import_file(file.path), name)
    example, vary = import_file(file.folder / "example.py"), options.way == "vary"
    stated = {"vary": vary, "keep": getattr(example, "KEEP", ()) if vary else ()}
    compare = {output: each for output, each in op.compare.items() if isinstance(each, TopK)}
    try:
        with contextlib.redirect_stdout(sys.stderr):
            check(
                kernel, example.example(), targets=["numpy"], reference=typed_reference(op), compare=compare, **stated
            )
    except AssertionError as error:
        if (heading := HEADING.search(str(error))) is None:
            raise
        return {name: (heading["check"] or "values", heading["case"])}
    except Inconclusive as error:
        print(f"{op.name}:{name}: {error}", file=sys.stderr)
        return {name: ("as inconclusive", "any case")} if file.kind == "correct" else {}
    return {}


def typed_reference(op):
    """Return the op's reference with the declared dtypes of its results, which `check` takes from a reference."""

    def typed(result, declared):
        if len(declared.dtypes) > 1:
            return result
        result, (dtype,) = np.asarray(result), declared.dtypes
        return result.astype(dtype if dtype.kind in "biu" else np.promote_types(dtype, result.dtype))

    @wraps(op.reference)
    def reference(**arguments):
        returned = op.reference(**arguments)
        if len(op.returns) < 2:
            return typed(returned, op.returns[0]) if op.returns else returned
        return tuple(map(typed, returned, op.returns))

    return reference


WAYS = {"declared": by_declaration, "plain": by_plain_suite, "example": by_example, "vary": by_example}


def runs(options):
    """Yield a file and the names of the kernels to run together. Only correct kernels of a declared op share a run."""
    for path in sorted(path for kind in KINDS for path in CORPUS.glob(f"*/{kind}.py")):
        file = KernelFile(path.parent, path.stem)
        if options.kind not in (None, file.kind) or options.ops not in (None, file.group):
            continue
        if options.way != "declared" and not (file.folder / "example.py").exists():
            continue
        names = [name for name in file.names() if re.search(options.pattern, f"{file.folder.name}:{name}")]
        if names and (options.way, file.kind) == ("declared", "correct"):
            yield file, names
        else:
            yield from ((file, [name]) for name in names)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that `op:kernel` must contain")
    parser.add_argument("--ops", choices=GROUPS, help="default: all")
    parser.add_argument("--kind", choices=KINDS, help="default: both")
    parser.add_argument("--way", choices=WAYS, default="declared", help="the others take the ops that have an example")
    declared = parser.add_argument_group("with --way declared")
    declared.add_argument("--seeds", type=int, default=1, help="for the correct kernels; the faulty ones get seed 0")
    declared.add_argument("--probe", action="store_true")
    declared.add_argument("--giant", action="store_true", help="that case takes most of the time")
    declared.add_argument("--in-process", action="store_true", help="faster, as torch is imported once")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if options.way != "declared" and (options.seeds > 1 or options.probe or options.giant or options.in_process):
        parser.error("--seeds, --probe, --giant and --in-process need --way declared")
    return options


def main():
    options = parse_options()
    seconds, rejected = defaultdict(list), defaultdict(int)
    for file, names in runs(options):
        started = time.monotonic()
        failures = WAYS[options.way](file, names, options)
        seconds[file.group, file.kind] += [(time.monotonic() - started) / len(names)] * len(names)
        rejected[file.group, file.kind] += len(failures)
        for name in names:
            verdict = "fails {} at {}".format(*failures[name]) if name in failures else "passes"
            print(f"{file.kind} {file.folder.name}:{name}: {verdict}", flush=True)
    if not seconds:
        sys.exit("no kernel is selected")
    print("\n| Ops | Kernels | Count | Rejected | Median time |\n| --- | --- | --- | --- | --- |")
    for (group, kind), times in sorted(seconds.items()):
        print(f"| {group} | {kind} | {len(times)} | {rejected[group, kind]} | {statistics.median(times):.1f} s |")
    has_false_alarm = any(rejected[group, "correct"] for group in GROUPS)
    return int(has_false_alarm and options.way != "plain")


if __name__ == "__main__":
    sys.exit(main())
