"""The `inputs` function of a draft, which keeps what the captured values show."""

import ast
import graphlib
from collections.abc import Iterator

import numpy as np

from conformance.capture.drafting.draft import Draft
from conformance.capture.drafting.python_text import indented, literal, quoted
from conformance.model.argument import Role
from conformance.model.dtypes import FLOAT64, Array
from conformance.model.pattern import Floats, Integers, Norm, Owners, RunningSum

STORED_FILE = "captured.safetensors"
_MOST_CHOICES = 4


def inputs_function(draft: Draft) -> list[str]:
    """No lines, where the usual values will do for every argument."""
    pattern = draft.pattern
    values = {name: text for name in draft.parameters if (text := _value(draft, name))}
    if not values:
        return []
    if draft.stored:
        lines = [f'captured = load_file(Path(__file__).parent / "{STORED_FILE}")']
    else:
        lines = [f"# Not kept here: in each captured slot, {draft.spelled(str(each))}." for each in pattern.relations]
    texts = {draft.parameters[name]: text for name, text in values.items()}
    texts |= {draft.letters[size]: f"int({draft.spelled(each)})" for size, each in pattern.measured.items()}
    used = {word for text in texts.values() for word in _words(text)}
    if letters := [each for each in draft.letters.values() if each in used and each not in texts]:
        unpacked = ", ".join(letters) if len(letters) > 1 else f"({letters[0]},)"
        lines.append(f"{unpacked} = draw.sizes({', '.join(map(quoted, letters))})")
    names = [draft.parameters[name] for name in values]
    lines += [f"{name} = {texts[name]}" for name in _in_order(names, texts)]
    lines += ["return {", *indented(f"{quoted(name)}: {name}," for name in names), "}"]
    return ["def inputs(draw):", *indented(lines)]


def _words(text: str) -> list[str]:
    return [node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)]


def _in_order(names: list[str], texts: dict[str, str]) -> Iterator[str]:
    """Each comes after those that it is made from."""
    needs = {name: [word for word in _words(text) if word in texts and word != name] for name, text in texts.items()}
    wanted = {*names, *(word for name in names for word in needs[name])}
    return (name for name in graphlib.TopologicalSorter(needs).static_order() if name in wanted)


def _value(draft: Draft, name: str) -> str | None:
    pattern, given = draft.pattern, draft.example[name]
    if not isinstance(given, np.ndarray):
        return None if name in pattern.equals and pattern.equals[name] in pattern.lengths else _scalar(draft, name)
    if draft.roles[name] is Role.OUT:
        return None
    if name in draft.stored:
        return f"captured[{quoted(draft.parameters[name])}]"
    source = f"draw[{quoted(draft.parameters[name])}]"
    if any(size in pattern.measured for size in pattern.axes[name]):
        source += f".shaped({', '.join(draft.shape_of(name))})"
    if name in pattern.equals:
        return draft.spelled(pattern.equals[name])
    if name in pattern.formulas:
        return _formula(draft, name, pattern.formulas[name])
    if name in pattern.integers:
        return _integers(draft, name, source, pattern.integers[name])
    return _floats(source, pattern.floats[name], given) if name in pattern.floats else None


def _scalar(draft: Draft, name: str) -> str:
    equals = draft.pattern.equals
    return f"int({draft.spelled(equals[name])})" if name in equals else literal(draft.example[name])


def _formula(draft: Draft, name: str, formula: RunningSum | Owners) -> str:
    lengths, shape = f"{draft.parameters[formula.lengths]}.reshape(-1)", ", ".join(draft.shape_of(name))
    if isinstance(formula, Owners):
        return f"np.repeat(np.arange({lengths}.size), {lengths}).reshape({shape})"
    terms = f"{draft.spelled(formula.total)} - {lengths}" if formula.total else lengths
    sums = f"np.cumsum({terms})"
    if formula.starts_at_zero:
        sums = f"np.append(0, {sums})"
    return f"np.resize({sums}, [{shape}])"


def _integers(draft: Draft, name: str, source: str, form: Integers) -> str:
    pattern, shape = draft.pattern, draft.shape_of(name)
    if f"{name}[-1]" in (*pattern.measured.values(), *pattern.equals.values()):
        gaps = np.diff(draft.example[name].reshape(-1))
        longest = draft.spelled(form.longest_gap) if form.longest_gap else gaps.max()
        return f"np.append(0, {source}.shaped({shape[0]} - 1).integers({min(gaps.min(), 1)}, {longest}).cumsum())"
    bounds = [draft.spelled(each) for each in form.bounds]
    low, high = _integer_range(draft, form, bounds)
    if bounds and (form.is_distinct or form.has_distinct_rows):
        text = f"{source}.distinct({low}, {high}{'' if form.is_distinct else ', by_row=True'})"
    else:
        is_tight = low != 0 and any(" - " in each for each in bounds)
        text = f"{source}.integers({low}, {f'max({low}, {high})' if is_tight else high})"
    if form.filled_by:
        lengths, block = draft.parameters[form.filled_by[0]], draft.spelled(form.filled_by[1])
        return f"np.where(np.arange({shape[1]}) * {block} < {lengths}.reshape(-1, 1), {text}, {form.sentinel})"
    return f"np.sort({text})" if form.is_sorted else text


def _integer_range(draft: Draft, form: Integers, bounds: list[str]) -> tuple[str | int, str]:
    if form.is_threshold:
        first_axes = [draft.shape_of(tensor)[0] for tensor, axes in draft.pattern.axes.items() if axes]
        return 0, max(first_axes, key=len)
    low: str | int = form.low
    if form.least:
        low = draft.spelled(form.least)
    elif form.is_index or (bounds and form.is_distinct):
        low = 0
    elif bounds:
        low = min(form.low, 1)
    if len(bounds) > 1:
        return low, f"min({', '.join(bounds)})"
    return low, bounds[0] if bounds else str(form.high)


def _floats(source: str, form: Floats, given: Array) -> str | None:
    values = np.unique(given.astype(FLOAT64))
    if len(values) == 1:
        return literal(float(values[0]))
    if form.is_special and 0 < len(values) <= _MOST_CHOICES:
        return f"{source}.choice([{', '.join(literal(float(each)) for each in values)}])"
    if form.norm is Norm.SUM:
        return f"(weights := {source}.uniform(0.01, 1)) / weights.sum(axis=-1, keepdims=True)"
    if form.is_special or (form.is_symmetric and form.high > 1):
        return None
    text = f"{source}.uniform({values[0]:.3g}, {values[-1]:.3g})"
    return f"np.sort({text})" if form.is_sorted else text
