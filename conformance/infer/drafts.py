"""`conformance new --from`: the inferred declaration of a captured op, with a wrapper around its callable."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from conformance.files.capture import CaptureFolder
from conformance.infer.captures import inferred_from_calls
from conformance.infer.declaration_text import Declaration, returned_paths
from conformance.infer.inference import Inferred
from conformance.infer.python_text import call_lines
from conformance.infer.wrapper_text import wrapper_lines
from conformance.session.planning.captured_ops import calls_by_op
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Settings
from conformance.session.runner.run import results_of
from conformance.session.runner.summary import what_varies
from conformance.spec.argument import Role, Trait
from conformance.spec.dtypes import is_float
from conformance.spec.errors import UsageError
from conformance.spec.placeholders import Window
from conformance.spec.result import VALUES
from conformance.workers.execution.pool import Pool

_SETTINGS = Settings(explain=False)


def drafted_files(name: str, folder: Path) -> tuple[dict[str, bytes], str]:
    """Return the files, and some lines on what the draft varies."""
    request, capture = _request_for(name, folder), CaptureFolder.read(folder)
    (subject,) = request.selection.subjects()
    takes_float64 = _takes_float64(request)
    with Pool() as pool:
        inferred = inferred_from_calls(subject, pool, _SETTINGS.timeout, most_elements=math.inf)
    if inferred is None:
        raise UsageError(
            f"{subject.op.name} does not run on the CPU with its captured arguments, so nothing can be guessed"
        )
    op = inferred.op if takes_float64 else (inferred := _with_captured_floats(inferred)).op
    call = dict(zip(op.examples, calls_by_op(capture)[op.name], strict=True))[op.usual_example or ""]
    results = [path for path in returned_paths(op) if path not in {*call.numbers, *op.shown.unsteady}]
    on_host = () if call.was_on_host else op.examples[op.usual_example or ""].setup.on_host
    draft = Declaration(name, inferred, results, on_host)
    if any(isinstance(value, Window) for value in draft.example.values()):
        raise UsageError(f"the arguments of {op.name} overlap, which a declaration cannot state")
    options = [f'reference_target="{call.framework}:cpu",'] * (call.framework != "numpy")
    options.append(f'implementations=[Implementation("captured", "kernel.py:{name}", targets=["{call.framework}"])],')
    docstring = "Drafted from captured calls. The reference is the kernel itself, on the CPU."
    files = draft.files(options, docstring, list(_body(draft, call.framework, takes_float64)))
    start = folder / capture.manifest.project if capture.manifest.project else Path()
    return {**files, "kernel.py": "\n".join([*wrapper_lines(draft, call, start), ""]).encode()}, what_varies(op)


def _request_for(name: str, folder: Path) -> Request:
    """Return a request to replay the captured op that `name` picks.

    The name may be new, where the folder holds one op.
    """
    ops = list(Selection(op_paths=[folder]).own_ops.values())
    if not ops[0].capture:
        raise UsageError(f"{folder} is not a capture folder")
    by_whole_name = [op for op in ops if name in (op.name, op.name.replace(".", "_"))]
    by_part_of_name = [op for op in ops if name in op.name.split(".")]
    chosen = by_whole_name or by_part_of_name or ops
    if len(chosen) > 1:
        names = ", ".join(op.name.replace(".", "_") for op in chosen)
        raise UsageError(f"{name} does not name one op of {folder}; choose from {names}")
    if any(Trait.LAYER in each.traits for each in chosen[0].arguments):
        raise UsageError(f"{chosen[0].name} is a layer. Declare it as a function that takes its weights too")
    if chosen[0].capture and (device := chosen[0].capture.only_on):
        problem = f"{chosen[0].name} was captured only on {device}, and a draft runs it on the CPU"
        raise UsageError(f"{problem}; if it has code for the CPU, capture it there")
    return Request(
        Selection(chosen, targets=[str(each.capture.cpu) for each in chosen if each.capture]), settings=_SETTINGS
    )


def _takes_float64(request: Request) -> bool:
    """Return whether the callable gave a truth in float64 in a replay.

    Where it gave none, a verdict names another reference.
    """
    replayed = list(results_of(make_plan(request)).results)
    if errors := [each for each in replayed if each.status == "error"]:
        raise UsageError(errors[0].message)
    in_float64 = request.selection.subjects()[0].expected_from.name
    return all(each.reference == in_float64 for each in replayed if each.check == VALUES and each.executed)


def _with_captured_floats(inferred: Inferred) -> Inferred:
    """Return the declaration with only the captured float dtypes.

    Its reference casts its floats to those, so it cannot stand for any others.
    """
    op = inferred.op
    arguments, returns = (
        tuple(replace(each, dtypes=each.dtypes[:1]) if any(map(is_float, each.dtypes)) else each for each in part)
        for part in (op.arguments, op.returns)
    )
    around = {name: value for name, value in (op.around or {}).items() if name not in op.dtype_params.values()}
    return replace(inferred, op=replace(op, arguments=arguments, returns=returns, around=around))


def _body(draft: Declaration, framework: str, takes_float64: bool) -> Iterator[str]:
    tensors = [each for each in draft.op.tensors if each.name in draft.parameters and each.dtypes]
    floats = [each for each in tensors if is_float(each.dtypes[0]) and not takes_float64]
    if floats and framework == "torch":
        yield from ["import torch", ""]
    yield from [f"from .kernel import {draft.name} as kernel", ""]
    words = {**draft.parameters, **{each.name: f"{draft.parameters[each.name]}_as_captured" for each in floats}}
    if floats:
        yield "# A reference gets its floats widened, and this kernel does not take those."
    for each in floats:
        cast = f"to(torch.{each.dtypes[0]})" if framework == "torch" else f'astype("{each.dtypes[0]}")'
        yield f"{words[each.name]} = {draft.parameters[each.name]}.{cast}"
    written = [each.name for each in floats if each.role is not Role.IN]
    yield from call_lines("result = kernel" if written else "return kernel", list(words.values()))
    for name in written:
        yield f"{draft.parameters[name]}[...] = {words[name]}"
    if written:
        yield "return result"
