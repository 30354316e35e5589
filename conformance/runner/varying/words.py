"""Saying what was inferred from the examples, what became of the varied inputs, and how one of them differs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from conformance.model.case import Case
from conformance.model.kind import Kind
from conformance.model.op import Op
from conformance.model.pattern import FLAG_SETTINGS, FLAGS, INTEGERS, ROWS, SCALARS, Pattern
from conformance.model.result import AVAILABLE, Result
from conformance.model.text import counted, listed
from conformance.planning.plan import Plan
from conformance.runner.failures.separation import what_tells_apart


def summaries(plan: Plan, results: Iterable[Result]) -> Iterator[str]:
    """One for each op that was to be varied."""
    ops = plan.request.selection.chosen_ops
    by_op: dict[str | None, list[Result]] = {op.name: [] for op in ops if op.pattern}
    if by_op:
        for result in results:
            if result.op in by_op:
                by_op[result.op].append(result)
    for op in ops:
        if op.pattern:
            yield summary(op, plan, by_op[op.name])


def summary(op: Op, plan: Plan, results: Sequence[Result]) -> str:
    pattern = op.pattern
    assert pattern is not None
    varied = [each for each in results if each.case is not None and each.case not in op.examples]
    ran = {each.case for each in varied if each.executed}
    reasons = Counter(
        message for _, message in {(each.case, each.message or "") for each in varied if each.check == AVAILABLE}
    )
    vetoed, refused = (
        len({each.case for each in varied if each.kind == kind}) for kind in (Kind.REJECTED, Kind.REFUSED)
    )
    varying = [f"{size} ({pattern.axis_of(size)})" if pattern.axis_of(size) else size for size in pattern.sizes]
    lines = [
        f"{op.name}: {counted(len(ran), 'varied case')} ran, {vetoed:,} were vetoed and {refused:,} were refused.",
        f"Varied: {', '.join([*varying, *op.choices, *(['float values'] if op.takes_floats else [])]) or 'nothing'}.",
        f"Inferred: {'; '.join(_inferred(pattern)) or 'no precondition'}.",
    ]
    lines += [f"{counted(count, 'case')}: {message}" for message, count in sorted(reasons.items())]
    return "\n".join(filter(None, [*lines, refusals(op, plan, results)]))


def refusals(op: Op, plan: Plan, results: Sequence[Result]) -> str | None:
    """Which varied inputs a kernel raised on. They are untested, and the user may not expect that."""
    refused = {each.case for each in results if each.kind == Kind.REFUSED}
    if not refused:
        return None
    taken = {each.case for each in results if each.executed} - refused
    cases = [task.case for task in plan.tasks if task.subjects[0].op.name == op.name]
    condition = what_tells_apart(op, *([case for case in cases if case.id in ids] for ids in (refused, taken)))
    which = f"when {condition}" if condition else f"on some inputs, such as {min(map(str, refused))}"
    return f"The kernel raises {which}. That is no failure, but those inputs are not tested."


def _inferred(pattern: Pattern) -> Iterator[str]:
    fixed = {size for size, expression in pattern.derived.items() if expression.isdigit()}
    for name, expression in {**pattern.derived, **pattern.measured, **pattern.equals}.items():
        # A scalar that stays as it is given says nothing.
        if not (pattern.axis_of(name) is None and fixed & {name, expression}):
            yield f"{name} = {expression}"
    yield from (f"{name} <= {size.max}" for name, size in pattern.sizes.items() if size.max)
    for name, form in {**pattern.integers, **pattern.formulas, **pattern.floats}.items():
        if str(form):
            yield f"{name}: {form}"
    if pattern.relations:
        yield f"in each slot, {listed([str(each) for each in pattern.relations])}"


def difference(op: Op, case: Case, still_fails: Callable[[dict[str, object]], bool]) -> str:
    """A change is left out where the case still fails with that parameter as it is in the example."""
    pattern = op.pattern
    assert pattern is not None
    changes = _changes(op, pattern, case)
    usual = {**pattern.lengths, "values": "ordinary", **{name: values[0] for name, values in op.choices.items()}}
    restored: dict[str, object] = {}
    for name in changes:
        if still_fails({**restored, name: usual[name]}):
            restored[name] = usual[name]
    needed = [change for name, change in changes.items() if name not in restored]
    integers = [name for name in pattern.integers if not any(name in names for _, names in needed)]
    new_values = f"\nThe values of {listed(integers)} may be new too, and `keep` can name them." if integers else ""
    if not needed:
        remedy = "" if op.capture else " `keep` leaves an argument as it is given."
        return f"It fails at the example's sizes too, with other values.{remedy}"
    keep = list(dict.fromkeys(name for _, names in needed for name in names))
    words = ", and ".join(text for text, _ in needed)
    remedy = f"If the kernel need not take that, pass keep={keep}.{new_values}"
    if op.capture:
        remedy = "If the kernel need not take that, declare the op: `conformance new --from` drafts it."
    return f"It differs from the examples in that {words}.\n{remedy}"


def _changes(op: Op, pattern: Pattern, case: Case) -> dict[str, tuple[str, list[str]]]:
    """By parameter: the change in words, and what to keep so that it is not made."""
    params, changes = case.params, {}
    for size in (size for size in pattern.sizes if params[size] != pattern.lengths[size]):
        shown = next(
            each
            for each in (size, *pattern.derived)
            if pattern.axis_of(each) and size in f"{each} {pattern.derived.get(each, '')}".split()
        )
        axis = pattern.axis_of(shown) or ""
        changes[size] = f"{axis} is {params[shown]:,} (not {pattern.lengths[shown]:,})", [axis]
    if params.get("values", "ordinary") != "ordinary":
        floats = [name for name, form in pattern.floats.items() if not form.is_special]
        changes["values"] = f"the floats are {params['values']}", floats
    for name in (name for name in op.choices if params[name] != op.choices[name][0]):
        if name == FLAGS:
            tensor, _, setting = str(params[name]).rpartition(":")
            changes[name] = f"{tensor} is {FLAG_SETTINGS[setting]}", [tensor]
        elif name == INTEGERS and params[name] != ROWS:
            _, _, tensor = str(params[name]).partition(":")
            if tensor:
                changes[name] = f"{tensor} has large values", [tensor]
            else:
                changes[name] = "the integers are new", list(pattern.integers)
        elif name == SCALARS:
            scalars = [each for each, value in pattern.examples[0].items() if type(value) is float]
            changes[name] = "the float scalars are smaller", scalars
        elif name in op.named:
            changes[name] = f"{name} is {params[name]}", [name]
    return changes
