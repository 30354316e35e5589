"""Reducing a program's own call, by dropping slots.

A smaller call is valid if it keeps the rules that the op's calls show, and if the reference gives the slots that are
left the same results as before.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from conformance.cases.states.joining import joined, results_by_slot
from conformance.cases.states.rules import Rules, rules_of
from conformance.judge.oracles.vetting import Query
from conformance.session.planning.trial import Trial
from conformance.session.runner.vetter import Vetter, are_close
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array
from conformance.spec.example import spread_of
from conformance.spec.placeholders import Window
from conformance.spec.text import counted, listed

_MOST_CALLS, _MOST_ELEMENTS = 100, 1 << 22


def with_fewer_slots(
    trial: Trial, vetter: Vetter, fails: Callable[[Trial], bool], deadline: float
) -> tuple[Trial, str] | None:
    """Return a smaller trial that fails, and a sentence about it."""
    inputs, call = trial.inputs[0], trial.inputs[0].arguments
    if inputs.unsteady or inputs.is_rejected or trial.op.gradients or any(isinstance(x, Window) for x in call.values()):
        return None
    others = (each.read() for each in spread_of(trial.op.examples, _MOST_CALLS, _MOST_ELEMENTS).values())
    if (rules := rules_of([call, *(each for each in others if _form(each) == _form(call))])) is None:
        return None

    def results(arguments: Arguments) -> dict[str, Array]:
        (answer,) = vetter.ask([Query(arguments, is_quick=True, tries_other_guards=True)])
        return {} if answer.rejection else results_by_slot(rules, arguments, answer.outputs)

    def failing(slots: Array) -> Trial | None:
        for arguments in _calls_of(rules, call, slots):
            own = results(arguments)
            if all(are_close(own.get(name), each[slots]) for name, each in whole.items()):
                calls = [each for each in trial.calls if not each.input_set]
                smaller = replace(trial, inputs=[replace(inputs, arguments=arguments, is_example=False)], calls=calls)
                return smaller if fails(smaller) else None
        return None

    whole, slots, smallest = results(call), np.arange(rules.slots_in(call)), None
    run = len(slots) // 2 if whole else 0
    while run and time.monotonic() < deadline:
        for start in reversed(range(0, len(slots), run)):
            rest = np.delete(slots, slice(start, start + run))
            if len(rest) and time.monotonic() < deadline and (found := failing(rest)):
                slots, smallest = rest, found
        run //= 2
    kept = f"{counted(len(slots), 'slot')} of {rules.slots_in(call):,}: {listed(list(map(str, slots)))}"
    return (smallest, f"Shrunk to {kept}. Slots are the rows of {rules.per_slot[0]}.") if smallest else None


def _calls_of(rules: Rules, call: Arguments, slots: Array) -> Iterator[Arguments]:
    yield joined(replace(rules, totals={**rules.totals, **rules.doubtful_totals}), [call], slots)
    if rules.doubtful_totals:
        yield joined(rules, [call], slots)


def _form(call: Arguments) -> list[object]:
    return [(each.ndim, each.dtype) if isinstance(each, np.ndarray) else type(each) for each in call.values()]
