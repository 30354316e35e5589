"""The summary of a varied run: what changed, what stayed fixed, and which inputs were turned down."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from conformance.cases.domains.base import source_of
from conformance.cases.domains.integers import Ints, Offsets
from conformance.cases.domains.listed import Equals, OneOf, RowsOf
from conformance.cases.space import Space
from conformance.session.runner.failures.separation import what_tells_apart
from conformance.spec.argument import Argument, Role
from conformance.spec.case import Case
from conformance.spec.expressions import names_in
from conformance.spec.form import Change
from conformance.spec.kind import Kind
from conformance.spec.op import Op
from conformance.spec.result import AVAILABLE, Result
from conformance.spec.text import counted, listed

_MOST_NAMES, _MOST_REASONS = 30, 6


def summary(op: Op, cases: Sequence[Case], results: Sequence[Result]) -> str:
    """Say what became of the steps, what they changed, and what they never did."""
    ids = {case.id for case in cases if op.is_a_step(case)}
    own = [each for each in results if each.case in ids]
    reasons = Counter(message for _, message in {(each.case, each.message) for each in own if each.check == AVAILABLE})
    commonest = sorted(reasons.items(), key=lambda each: (-each[1], str(each[0])))[:_MOST_REASONS]
    rejected, refused = (
        len({each.case for each in own if each.kind == kind}) for kind in (Kind.REJECTED, Kind.REFUSED)
    )
    ran = counted(len({each.case for each in own if each.executed}), "varied case")
    lines = [
        f"{op.name}: {ran} ran. The reference rejected {rejected:,}, and the kernel refused {refused:,}.",
        what_varies(op),
        *(f"{counted(count, 'case')}: {message}" for message, count in commonest),
        f"{counted(rare, 'case')}: other reasons"
        if (rare := reasons.total() - sum(dict(commonest).values()))
        else None,
        refusals(op, cases, own),
    ]
    return "\n".join(filter(None, lines))


def what_varies(op: Op) -> str:
    sizes = [op.place_of(name) or name for name, size in op.sizes.items() if len(size.only) != 1]
    choices = [name for name, values in Space(op).choices.items() if len(values) > 1]
    others = ["the kind of floats" if name == "values" else name.strip("():") for name in choices]
    # Distinct indices and sorted rows have no edges, and are new in each case all the same.
    drawn = [x for x, domain in op.domains.items() if op.named[x].is_tensor and not isinstance(domain, RowsOf | Equals)]
    forms = [
        f"the broadcasting of {x.tensors[0]}" if x.change is Change.ONE else x.keep for x in op.shown.forms.values()
    ]
    varied, fixed = (
        listed(list(dict.fromkeys(each)), _MOST_NAMES) or "nothing"
        for each in ([*sizes, *others, *drawn, *forms], _fixed(op))
    )
    return f"Varied: {varied}.\nFixed: {fixed}."


def _fixed(op: Op) -> Iterator[str]:
    modes = [each.mode[0] for each in op.shown.forms.values() if each.mode]
    for name, size in op.sizes.items():
        if len(size.only) == 1:
            places = {place for each in op.arguments for place in (*(each.shape or ()), each.equals)}
            is_of_offsets = name not in places and f"{name} + 1" in places
            yield f"{op.place_of(name) or name} = {size.only[0] + is_of_offsets}"
    for each in op.forward.arguments:
        domain: Any = op.domains.get(each.name)
        yield from (f"{each.name}.shape[{axis}] = 1" for axis, length in enumerate(each.shape or ()) if length == "1")
        if isinstance(domain, OneOf) and len(domain.values) == 1 and each.name not in modes:
            is_plain = isinstance(domain.values[0], int | float | str | None)
            yield f"{each.name} = {source_of(domain.values[0])}" if is_plain else each.name
        elif isinstance(domain, RowsOf) and each.role is not Role.OUT:
            yield f"the rows of {each.name}"
        elif isinstance(domain, Equals):
            yield f"{each.name} = {domain.expression}"
        yield from _ties(op, each)
    if op.inputs and op.examples:
        yield "the values within each slot, which are those of the captured calls"
    if op.tensors and not op.dtype_params:
        yield "the dtypes"
    if op.tensors and not any(each.changes_the_rank for each in op.shown.forms.values()):
        yield "the number of axes"


def _ties(op: Op, argument: Argument) -> Iterator[str]:
    """Yield how an argument stays tied to another, or one of its axes to another. That may be by chance."""
    name, shape = argument.name, argument.shape or ()
    first = next(each for each in op.arguments if each.equals == argument.equals)
    if argument.equals and first.name != name:
        yield f"{name} = {first.name}"
    domain = op.domains.get(name)
    if isinstance(domain, Ints | Offsets) and isinstance(high := domain.high, str) and ".shape" not in high:
        bounded = f"diff({name})" if isinstance(domain, Offsets) else name
        yield from [f"{bounded} <= {high}"] if any(each.name in names_in(high) for each in op.tensors) else []
    for axis, size in enumerate(shape):
        if shape.index(size) < axis and not size.isdigit():
            yield f"{name}.shape[{axis}] = {name}.shape[{shape.index(size)}]"


def refusals(op: Op, cases: Sequence[Case], results: Sequence[Result]) -> str | None:
    """Say which inputs a kernel refused. They are untested, and the user may not expect that."""
    refused = {each.case for each in results if each.kind == Kind.REFUSED}
    if not refused:
        return None
    taken = {each.case for each in results if each.executed} - refused
    condition = what_tells_apart(op, *([case for case in cases if case.id in ids] for ids in (refused, taken)))
    which = f"inputs when {condition}" if condition else f"some inputs, such as {min(map(str, refused))}"
    return f"The kernel refuses {which}. That is no failure, but those inputs are not tested."
