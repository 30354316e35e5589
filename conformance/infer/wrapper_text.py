"""A draft's `kernel.py`, which gives the captured callable the signature of the declaration."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conformance.cases.domains.base import source_of
from conformance.files.capture import CapturedCall
from conformance.infer.declaration_text import Declaration
from conformance.infer.python_text import call_lines, indented
from conformance.spec.leaves import Leaf
from conformance.spec.placeholders import ON_HOST, Constant

_DICT_KEY = re.compile(r"\[([^\W\d][^\]]*)\]")


def wrapper_lines(draft: Declaration, call: CapturedCall, start: Path) -> list[str]:
    """Return the lines of `kernel.py`. `start` is where the captured command ran."""
    body = _body(draft, call)
    signature = call_lines(f"def {draft.name}", list(draft.parameters.values()), ":")
    return [*_imports(draft, call, start, "".join(body)), "", "", *signature, *indented(body)]


def _imports(draft: Declaration, call: CapturedCall, start: Path, body: str) -> list[str]:
    folder_by_module = {}
    for home in call.homes:
        script = Path(home.script or "")
        folder_by_module[home.module or script.stem] = home.root or script.parent
    roots = dict.fromkeys(os.path.relpath(start / folder, draft.name) for folder in folder_by_module.values())
    lines = []
    if roots:
        lines += ["# ruff: noqa: E402, F401", "import sys", "from pathlib import Path", ""]
        lines += [f"sys.path.insert(0, str(Path(__file__).parent / {source_of(root)}))" for root in roots]
        lines.append("")
    frameworks = [each for each in ("numpy", call.framework) if f"{each}." in body]
    modules = [*frameworks, *folder_by_module, call.source.partition(":")[0]]
    return lines + [f"import {each}" for each in dict.fromkeys(modules)]


def _body(draft: Declaration, call: CapturedCall) -> list[str]:
    module, _, attribute = call.source.partition(":")
    values = {name: _argument(draft, name, draft.example[name]) for name in (*call.positional, *call.keywords)}
    arguments = [f"{name}={text}" if name in call.keywords else text for name, text in values.items()]
    if not draft.results:
        return call_lines(f"{module}.{attribute}", arguments)
    # The path `return[0][key]` becomes `result[0]["key"]`.
    results = [_DICT_KEY.sub(r'["\1"]', path.replace("return", "result", 1)) for path in draft.results]
    return [*call_lines(f"result = {module}.{attribute}", arguments), f"return {', '.join(results)}"]


def _argument(draft: Declaration, name: str, value: Any) -> str:
    """Python for an argument of the captured call."""
    if isinstance(value, Leaf):
        return draft.parameters[value.name]
    if name in draft.parameters:
        return draft.parameters[name]
    if isinstance(value, Mapping):
        return "{" + ", ".join(source_of(key) + ": " + _argument(draft, "", each) for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(_argument(draft, "", each) for each in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
    return _constant(draft, value) if isinstance(value, Constant) else source_of(value)


def _constant(draft: Declaration, constant: Constant) -> str:
    assert draft.op.capture is not None
    framework = draft.op.capture.cpu.backend
    match constant.kind, constant.value:
        case "ellipsis", _:
            return "..."
        case "slice", ends:
            return f"slice{ends}"
        case "array", (dtype, shape, items):
            return f"numpy.array([{', '.join(map(source_of, items))}], {source_of(dtype)}).reshape({shape})"
        case "numpy dtype", name:
            return f"numpy.dtype({source_of(name)})"
        case "device", place:
            tensor = next((draft.parameters[name] for name in draft.parameters if draft.op.named[name].dtypes), None)
            if place == ON_HOST or tensor is None:
                return '"cpu"' if framework == "torch" else "paddle.CPUPlace()"
            return f"{tensor}.{'device' if framework == 'torch' else 'place'}"
    return f"{framework}.{constant.value}"
