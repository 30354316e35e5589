"""A draft's `op.py`."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from conformance.capture.drafting.draft import Draft
from conformance.capture.drafting.inputs_text import inputs_function
from conformance.capture.drafting.python_text import call_lines, indented, quoted
from conformance.model.argument import Role
from conformance.model.dtypes import DType, is_float

_ROLES = {Role.IN: "In", Role.IN_OUT: "InOut", Role.OUT: "Out"}
_API_NAMES = re.compile(r"\b(Host|Implementation|In|InOut|Out|Returned|Scalar|Size|op|bool_|u?int\d+|b?float\d\w*)\b")


def declaration_lines(draft: Draft, on_host: Sequence[str]) -> list[str]:
    inputs = inputs_function(draft)
    parameters = [f"{word}: {_annotation(draft, name, name in on_host)}," for name, word in draft.parameters.items()]
    op = [
        "@op(",
        *indented(_options(draft, has_inputs=bool(inputs))),
        ")",
        f"def {draft.name}(",
        *indented(parameters),
        *_return_annotation(draft, on_host),
        '    """Drafted from captured calls. The reference is the kernel itself, on the CPU."""',
        *indented(_body(draft)),
    ]
    lines = ["# ruff: noqa: F722, F821  (shapes are strings, which ruff reads as forward references)"]
    lines += _imports(draft, inputs, op)
    if inputs:
        lines += ["", "", *inputs]
    return [*lines, "", "", *op]


def _imports(draft: Draft, inputs: Sequence[str], op: Sequence[str]) -> list[str]:
    lines = []
    if draft.stored:
        lines += ["from pathlib import Path", ""]
    if "np." in "".join(inputs):
        lines.append("import numpy as np")
    if draft.stored:
        lines.append("from safetensors.numpy import load_file")
    if lines:
        lines.append("")
    outside_strings = re.sub(r'"[^"]*"', "", "\n".join(op))
    names = sorted(set(_API_NAMES.findall(outside_strings)))
    return [*lines, f"from conformance import {', '.join(names)}"]


def _options(draft: Draft, has_inputs: bool) -> Iterator[str]:
    if draft.letters:
        yield from ["sizes={", *indented(_sizes(draft)), "},"]
    if has_inputs:
        yield "inputs=inputs,"
    if draft.framework != "numpy":
        yield f'reference_target="{draft.framework}:cpu",'
    yield f'implementations=[Implementation("captured", "kernel.py:{draft.name}", targets=["{draft.framework}"])],'


def _sizes(draft: Draft) -> Iterator[str]:
    pattern = draft.pattern
    for name, letter in draft.letters.items():
        if size := pattern.sizes.get(name):
            ends = [str(size.min)]
            if size.max:
                ends.append(quoted(draft.spelled(str(size.max))))
            text = f"Size({', '.join(ends)})".replace("Size(1)", "Size()")
        else:
            text = quoted(draft.spelled({**pattern.derived, **pattern.measured}[name]))
        yield f'"{letter}": {text},  # {pattern.lengths[name]} in the capture'


def _tensor(role: str, dtype: DType, words: Sequence[str], is_on_host: bool) -> str:
    items = ["bool_" if dtype.kind == "b" else dtype.name]
    items += [each if each.isdigit() else quoted(each) for each in words]
    if is_on_host:
        items.append("Host")
    return f"{role}[{', '.join(items)}]"


def _annotation(draft: Draft, name: str, is_on_host: bool) -> str:
    value, equals = draft.example[name], draft.pattern.equals.get(name)
    if isinstance(value, np.ndarray):
        return _tensor(_ROLES[draft.roles[name]], value.dtype, draft.shape_of(name), is_on_host)
    if equals and equals in draft.pattern.lengths:
        return f"Scalar[int, {quoted(draft.spelled(equals))}]"
    return type(value).__name__


def _return_annotation(draft: Draft, on_host: Sequence[str]) -> list[str]:
    parts = []
    for number, (path, result) in enumerate(draft.results.items()):
        axes = ["..."] if result.axes is None else map(draft.spelled, result.axes)
        name = f"result_{number}" if len(draft.results) > 1 else "result"
        parts.append(_tensor("Returned", result.dtype, [name, *axes], path in on_host))
    if len(parts) > 1:
        return [") -> tuple[", *indented(f"{part}," for part in parts), "]:"]
    return [f") -> {parts[0] if parts else None}:"]


def _body(draft: Draft) -> Iterator[str]:
    floats = [name for name in draft.roles if is_float(draft.example[name].dtype) and not draft.takes_float64]
    if floats and draft.framework == "torch":
        yield from ["import torch", ""]
    yield from [f"from .kernel import {draft.name} as kernel", ""]
    words = {**draft.parameters, **{name: f"{draft.parameters[name]}_as_captured" for name in floats}}
    if floats:
        yield "# A reference gets its floats widened, and this kernel does not take those."
    for name in floats:
        dtype = draft.example[name].dtype.name
        cast = f"to(torch.{dtype})" if draft.framework == "torch" else f"astype({quoted(dtype)})"
        yield f"{words[name]} = {draft.parameters[name]}.{cast}"
    written = [name for name in floats if draft.roles[name] is not Role.IN]
    yield from call_lines("result = kernel" if written else "return kernel", list(words.values()))
    for name in written:
        yield f"{draft.parameters[name]}[...] = {words[name]}"
    if written:
        yield "return result"
