"""Trying the reference on copies of the first example at other sizes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conformance.inputs.draw import Draw
from conformance.inputs.varying import varied_arguments
from conformance.model.case import Case
from conformance.model.errors import Rejected
from conformance.model.expressions import evaluate
from conformance.model.pattern import Pattern
from conformance.oracles.vetting import Answer, Veto
from conformance.runner.varying.referee import Referee


def resized(referee: Referee, pattern: Pattern, lengths: Mapping[str, int]) -> dict[str, Any] | None:
    """Rows of the first example, at other sizes. None where what the examples show has no room in them."""
    params = {**pattern.lengths, **lengths}
    for size, expression in pattern.derived.items():
        params[size] = evaluate(expression, params)
    try:
        return varied_arguments(pattern, Draw(referee.op, Case("probe", params), 0, 0, 1))
    except Rejected:
        return None


def answer_at(referee: Referee, pattern: Pattern, lengths: Mapping[str, int]) -> Answer:
    """Only the shapes are in question, so integers need not be distinct where there is no room for that."""
    integers = {
        name: replace(form, is_distinct=False, has_distinct_rows=False, apart_from=None)
        for name, form in pattern.integers.items()
    }
    arguments = resized(referee, pattern, lengths) or resized(referee, replace(pattern, integers=integers), lengths)
    return Answer(Veto.NO_ROOM) if arguments is None else referee.run(arguments)
