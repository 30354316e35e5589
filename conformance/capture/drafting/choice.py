"""Choosing the draft that varies the most and still runs. Each is tried on the CPU before it is handed over."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from conformance.capture.drafting.draft import Draft, Result
from conformance.capture.drafting.files import draft_files
from conformance.declaration.example_sizes import size_in, sized
from conformance.declaration.example_values import with_values
from conformance.execution.pool import Pool
from conformance.model.argument import Role
from conformance.model.call import Outputs
from conformance.model.dtypes import is_float
from conformance.model.errors import UsageError
from conformance.model.op import Op
from conformance.model.pattern import Pattern
from conformance.model.placeholders import Window
from conformance.model.result import BREAKDOWNS, VALUES
from conformance.planning.captured_ops import calls_by_op
from conformance.planning.plan import make_plan
from conformance.planning.request import Request
from conformance.planning.selection import Selection
from conformance.planning.settings import Settings
from conformance.runner.run import results_of
from conformance.runner.varying.captures import with_captured_ops_learned
from conformance.runner.varying.learning import with_plain_scalars
from conformance.runner.varying.prober import resized
from conformance.runner.varying.referee import Referee
from conformance.stored.capture import CapturedCall, CaptureFolder
from conformance.stored.files import write_folder

_SETTINGS = Settings(level="quick", explain=False, timeout=20.0)


def drafted_files(name: str, folder: Path) -> tuple[dict[str, bytes], str]:
    """The files, and a sentence on what the draft varies."""
    request = _request_for(name, folder)
    (op,) = request.selection.chosen_ops
    capture = CaptureFolder.read(folder)
    example_id = op.pattern.example_ids[0] if op.pattern else next(iter(op.examples))
    call, example = _call_behind(op, capture, example_id), op.examples[example_id]
    if any(isinstance(value, Window) for value in example.read().values()):
        raise UsageError(f"the arguments of {op.name} overlap, which a declaration cannot state")
    start = folder / capture.manifest.project if capture.manifest.project else Path()
    on_host = () if call.was_on_host else example.setup.on_host
    problem = None
    for draft, words in _drafts(name, request, call, example_id):
        files = draft_files(draft, call, on_host, start)
        if (problem := _problem_with(name, files, op)) is None:
            return files, words
    return files, f"{words} It does not run on the CPU yet, so write its reference first: {problem}"


def _request_for(name: str, folder: Path) -> Request:
    """The name may be new, where the folder holds one op."""
    ops = list(Selection(op_paths=[folder]).own_ops.values())
    if not ops[0].capture:
        raise UsageError(f"{folder} is not a capture folder")
    by_whole_name = [op for op in ops if name in (op.name, op.name.replace(".", "_"))]
    by_part_of_name = [op for op in ops if name in op.name.split(".")]
    chosen = by_whole_name or by_part_of_name or ops
    if len(chosen) > 1:
        names = ", ".join(op.name.replace(".", "_") for op in chosen)
        raise UsageError(f"{name} does not name one op of {folder}; choose from {names}")
    if chosen[0].capture and (device := chosen[0].capture.only_on):
        problem = f"{chosen[0].name} was captured only on {device}, and a draft runs it on the CPU"
        raise UsageError(f"{problem}; if it has code for the CPU, capture it there")
    selection = Selection(chosen, targets=[str(each.capture.cpu) for each in chosen if each.capture])
    return with_captured_ops_learned(Request(selection, settings=_SETTINGS))


def _call_behind(op: Op, capture: CaptureFolder, example_id: str) -> CapturedCall:
    return dict(zip(op.examples, calls_by_op(capture)[op.name], strict=True))[example_id]


def _drafts(name: str, request: Request, call: CapturedCall, example_id: str) -> Iterator[tuple[Draft, str]]:
    (op,) = request.selection.chosen_ops
    captured, example = op.examples[example_id].captured, with_plain_scalars(op.examples[example_id].read())
    assert captured is not None
    # A varied call may change a tensor that no captured one does.
    replayed = list(results_of(make_plan(request)).results)
    if errors := [each for each in replayed if each.status == "error"]:
        raise UsageError(errors[0].message)
    verdicts = [each for each in replayed if each.check == VALUES]
    compared = {each.output for each in verdicts if each.executed}
    tensors = [each for each, value in example.items() if isinstance(value, np.ndarray)]
    roles = {each: Role.IN_OUT if each in compared or each in call.mutated else Role.IN for each in tensors}
    roles |= dict.fromkeys(op.shown.overwritten if op.pattern else (), Role.OUT)
    returned = {
        path: array
        for path, array in captured.read_outputs().items()
        if path in compared - call.aliases.keys() - op.shown.unsteady
        and path in call.returned
        and path not in call.numbers
    }
    # A verdict names another reference where the callable gave no truth in float64.
    in_float64 = request.selection.subjects()[0].expected_from.name
    takes_float64 = all(each.reference == in_float64 for each in verdicts if each.executed)
    if op.pattern:
        results = _results(request, op.pattern, returned)
        yield Draft(name, call.framework, op.pattern, roles, results, takes_float64), "Its sizes and values vary."
    results = {path: Result(array.dtype, list(map(str, array.shape))) for path, array in returned.items()}
    without_sizes = replace(sized([example], tensors), kept=frozenset(), equals={}, lengths={})
    fixed = replace(with_values(without_sizes), formulas={})
    draft = Draft(name, call.framework, fixed, roles, results, takes_float64)
    read = [each for each in tensors if roles[each] is not Role.OUT]
    if integers := [each for each in read if not is_float(example[each].dtype) or fixed.floats[each].is_special]:
        yield replace(draft, stored=integers), "Only its floats vary, as other sizes or integers did not run."
    else:
        yield draft, "Only its values vary, as other sizes did not run."
    yield replace(draft, stored=read), "It has only the captured values, as no others ran."


def _results(request: Request, pattern: Pattern, returned: Outputs) -> dict[str, Result]:
    """An axis is a size if it has that size's length in the captured call, and in one with other sizes."""
    other_lengths = {
        size: pattern.lengths[size] + 1 + 2 * number for number, size in enumerate(list(pattern.sizes)[::-1])
    }
    with Pool() as pool:
        referee = Referee(request.selection.subjects()[0], pool, _SETTINGS.timeout)
        other = resized(referee, pattern, other_lengths)
        outputs = referee.run(other).outputs if other else {}
    sizes = [size for size in pattern.lengths if pattern.axis_of(size) or size in pattern.equals.values()]
    known = {(pattern.lengths[size], size_in(pattern, size, other)): size for size in sizes if other}
    results = {}
    for path, array in returned.items():
        pairs = list(zip(array.shape, outputs[path].shape if path in outputs else (), strict=False))
        axes = [str(before) if before == after else known.get((before, after), "") for before, after in pairs]
        results[path] = Result(array.dtype, axes if all(axes) and len(axes) == array.ndim else None)
    return results


def _problem_with(name: str, files: Mapping[str, bytes], op: Op) -> str | None:
    """Why the draft does not run. A wrong value does not count: it is a fault of the kernel."""
    assert op.capture is not None
    # The scratch folder is beside the draft's future one, so that relative paths lead to the same files.
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=".") as scratch:
        write_folder(Path(scratch), files)
        selection = Selection(op_paths=[Path(scratch)], targets=[str(op.capture.cpu)])
        try:
            plan = make_plan(Request(selection, settings=replace(_SETTINGS, level="standard", patience=1)))
        except UsageError as error:
            return str(error)
        results = results_of(plan)
    problems = [each.message for each in results.results if each.status == "error" or each.check in BREAKDOWNS]
    return next(iter([*problems, *(gap.message for run in results.runs for gap in run.gaps)]), None)
