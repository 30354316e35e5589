"""Cases whose calls have the same tensors, and differ in one scalar. They show a cache whose key leaves it out."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from conformance.cases.probing import parts_of
from conformance.cases.space import Space
from conformance.spec.case import THEN, VARIANT, Case, edge_param, is_edge_param
from conformance.spec.expressions import names_in
from conformance.spec.op import Op

_MOST_VALUES = 2


def steps_with_the_same_tensors(space: Space) -> Iterator[dict[str, Any]]:
    op = space.op
    in_shapes = {name for each in op.named.values() for name in each.size_names}
    in_shapes.update(name for each in (*op.derived.values(), *op.measured.values()) for name in names_in(each))
    for scalar in (each for each in op.arguments if not (each.is_tensor or each.equals or each.name in in_shapes)):
        if (param := scalar.name if scalar.name in op.choices else edge_param(scalar.name)) in space.choices:
            first, *others = space.choices[param]
            # A cache may be filled by only one of the two.
            pairs = [pair for other in others[:_MOST_VALUES] for pair in ((first, other), (other, first))]
            yield from ({param: before, VARIANT: f"{THEN}={param}={after}"} for before, after in pairs[:3])
        elif op.around is None and scalar.scalar_type in (int, float):
            yield {VARIANT: f"{THEN}={scalar.name}"}


def changing_scalar(params: Mapping[str, Any]) -> str | None:
    word, change = parts_of(params)
    return change.partition("=")[0].removesuffix(":") if word == THEN else None


def as_in_call(op: Op, case: Case, input_set: int) -> Case:
    """Return the case with the choice that its scalar has in this set of inputs."""
    word, change = parts_of(case.params)
    param, _, text = change.partition("=")
    if word != THEN or not text or input_set != 1:
        return case
    value = text if is_edge_param(param) else next(each for each in op.choices[param] if str(each) == text)
    return replace(case, params={**case.params, param: value})
