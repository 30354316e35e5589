"""The files of a draft: the declaration, and a wrapper around the captured callable."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from conformance.capture.drafting.draft import Draft
from conformance.capture.drafting.inputs_text import STORED_FILE, inputs_function, literal, quoted
from conformance.model.argument import Role
from conformance.model.dtypes import DType, is_float
from conformance.model.leaves import Leaf
from conformance.model.placeholders import ON_HOST, Constant
from conformance.stored.capture import CapturedCall

_ROLES = {Role.IN: "In", Role.IN_OUT: "InOut", Role.OUT: "Out"}
_WORDS = re.compile(r"\b(Host|Implementation|In|InOut|Out|Returned|Scalar|Size|op|bool_|u?int\d+|b?float\d\w*)\b")
_LONGEST_LINE = 120


def draft_files(draft: Draft, call: CapturedCall, on_host: Sequence[str], start: Path) -> dict[str, bytes]:
    """`start` is where the captured command ran."""
    files = {"op.py": _declaration(draft, on_host), "kernel.py": _wrapper(draft, call, start)}
    encoded = {name: ("\n".join(lines) + "\n").encode() for name, lines in files.items()}
    stored = {draft.parameters[name]: np.asarray(draft.example[name], order="C") for name in draft.stored}
    return encoded | ({STORED_FILE: bytes(safetensors.numpy.save(stored))} if stored else {})


def _declaration(draft: Draft, on_host: Sequence[str]) -> list[str]:
    inputs = inputs_function(draft)
    options = [
        *(["sizes={", *(f"    {line}" for line in _sizes(draft)), "},"] if draft.letters else []),
        *(["inputs=inputs,"] if inputs else []),
        *([f'reference_target="{draft.framework}:cpu",'] if draft.framework != "numpy" else []),
        f'implementations=[Implementation("captured", "kernel.py:{draft.name}", targets=["{draft.framework}"])],',
    ]
    op = [
        "@op(",
        *(f"    {line}" for line in options),
        ")",
        f"def {draft.name}(",
        *(f"    {word}: {_annotation(draft, name, name in on_host)}," for name, word in draft.parameters.items()),
        *_return_annotation(draft, on_host),
        '    """Drafted from captured calls. The reference is the kernel itself, on the CPU."""',
        *(f"    {line}".rstrip() for line in _body(draft)),
    ]
    words = sorted(set(_WORDS.findall(re.sub(r'"[^"]*"', "", "\n".join(op)))))
    imports = [
        *(["from pathlib import Path", ""] if draft.stored else []),
        *(["import numpy as np"] if "np." in "".join(inputs) else []),
        *(["from safetensors.numpy import load_file"] if draft.stored else []),
    ]
    head = ["# ruff: noqa: F722, F821  (shapes are strings, which ruff reads as forward references)"]
    head += [*imports, *([""] if imports else []), f"from conformance import {', '.join(words)}"]
    return [*head, *(["", "", *inputs] if inputs else []), "", "", *op]


def _sizes(draft: Draft) -> Iterator[str]:
    pattern = draft.pattern
    for name, letter in draft.letters.items():
        if size := pattern.sizes.get(name):
            ends = [str(size.min), *([quoted(draft.spelled(str(size.max)))] if size.max else [])]
            text = f"Size({', '.join(ends)})".replace("Size(1)", "Size()")
        else:
            text = quoted(draft.spelled({**pattern.derived, **pattern.measured}[name]))
        yield f'"{letter}": {text},  # {pattern.lengths[name]} in the capture'


def _tensor(role: str, dtype: DType, words: Sequence[str], is_on_host: bool) -> str:
    items = [
        "bool_" if dtype.kind == "b" else dtype.name,
        *(each if each.isdigit() else quoted(each) for each in words),
    ]
    return f"{role}[{', '.join([*items, 'Host'] if is_on_host else items)}]"


def _annotation(draft: Draft, name: str, is_on_host: bool) -> str:
    value, equals = draft.example[name], draft.pattern.equals.get(name)
    if isinstance(value, np.ndarray):
        return _tensor(_ROLES[draft.roles[name]], value.dtype, draft.shape_of(name), is_on_host)
    return (
        f"Scalar[int, {quoted(draft.spelled(equals))}]"
        if equals and equals in draft.pattern.lengths
        else type(value).__name__
    )


def _return_annotation(draft: Draft, on_host: Sequence[str]) -> list[str]:
    parts = []
    for number, (path, result) in enumerate(draft.results.items()):
        axes = ["..."] if result.axes is None else map(draft.spelled, result.axes)
        name = f"result_{number}" if len(draft.results) > 1 else "result"
        parts.append(_tensor("Returned", result.dtype, [name, *axes], path in on_host))
    if len(parts) > 1:
        return [") -> tuple[", *(f"    {part}," for part in parts), "]:"]
    return [f") -> {parts[0] if parts else None}:"]


def _body(draft: Draft) -> Iterator[str]:
    floats = [name for name in draft.roles if is_float(draft.example[name].dtype) and not draft.takes_float64]
    yield from ["import torch", ""] if floats and draft.framework == "torch" else []
    yield from [f"from .kernel import {draft.name} as kernel", ""]
    words = {**draft.parameters, **{name: f"{draft.parameters[name]}_as_captured" for name in floats}}
    if floats:
        yield "# A reference gets its floats widened, and this kernel does not take those."
    for name in floats:
        dtype = draft.example[name].dtype.name
        cast = f"to(torch.{dtype})" if draft.framework == "torch" else f"astype({quoted(dtype)})"
        yield f"{words[name]} = {draft.parameters[name]}.{cast}"
    written = [name for name in floats if draft.roles[name] is not Role.IN]
    yield from _called("result = kernel" if written else "return kernel", list(words.values()))
    yield from (f"{draft.parameters[name]}[...] = {words[name]}" for name in written)
    yield from ["return result"] if written else []


def _called(head: str, arguments: Sequence[str], tail: str = "") -> list[str]:
    line = f"{head}({', '.join(arguments)}){tail}"
    return (
        [line] if len(line) + 4 <= _LONGEST_LINE else [f"{head}(", *(f"    {each}," for each in arguments), f"){tail}"]
    )


def _wrapper(draft: Draft, call: CapturedCall, start: Path) -> list[str]:
    module, _, path = call.source.partition(":")
    values = {name: _source_of(draft, name, draft.example[name]) for name in (*call.positional, *call.keywords)}
    arguments = [f"{name}={text}" if name in call.keywords else text for name, text in values.items()]
    body = _called(f"result = {module}.{path}" if draft.results else f"{module}.{path}", arguments)
    results = [re.sub(r"\[([^\W\d][^\]]*)\]", r'["\1"]', path.replace("return", "result", 1)) for path in draft.results]
    body += [f"return {', '.join(results)}"] if results else []
    homes = {
        each.module or Path(each.script or "").stem: each.root or Path(each.script or "").parent for each in call.homes
    }
    roots = dict.fromkeys(os.path.relpath(start / root, draft.name) for root in homes.values() if root)
    text = "".join(body)
    modules = [*(each for each in ("numpy", draft.framework) if f"{each}." in text), *homes, module]
    head = ["# ruff: noqa: E402, F401", "import sys", "from pathlib import Path", ""] if roots else []
    head += [f"sys.path.insert(0, str(Path(__file__).parent / {quoted(root)}))" for root in roots] + (
        [""] if roots else []
    )
    head += [f"import {each}" for each in dict.fromkeys(modules)]
    return [
        *head,
        "",
        "",
        *_called(f"def {draft.name}", list(draft.parameters.values()), ":"),
        *(f"    {line}" for line in body),
    ]


def _source_of(draft: Draft, name: str, value: Any) -> str:
    """Python for an argument of the captured call."""
    if name in draft.parameters or isinstance(value, Leaf):
        return draft.parameters[value.name if isinstance(value, Leaf) else name]
    if isinstance(value, Mapping):
        return "{" + ", ".join(literal(key) + ": " + _source_of(draft, "", each) for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(_source_of(draft, "", each) for each in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
    return _constant(draft, value) if isinstance(value, Constant) else literal(value)


def _constant(draft: Draft, constant: Constant) -> str:
    match constant.kind, constant.value:
        case "ellipsis", _:
            return "..."
        case "slice", ends:
            return f"slice{ends}"
        case "array", (dtype, shape, items):
            return f"numpy.array({items}, {quoted(dtype)}).reshape({shape})"
        case "numpy dtype", name:
            return f"numpy.dtype({quoted(name)})"
        case "device", place:
            tensor = next((draft.parameters[name] for name in draft.roles), None)
            if place == ON_HOST or tensor is None:
                return '"cpu"' if draft.framework == "torch" else "paddle.CPUPlace()"
            return f"{tensor}.{'device' if draft.framework == 'torch' else 'place'}"
    return f"{draft.framework}.{constant.value}"
