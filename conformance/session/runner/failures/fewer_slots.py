"""Reducing a program's own call, by dropping slots.

A smaller call is valid if it keeps the rules that the op's calls show, and if the reference gives the slots that are
left the same results as before.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.cases.states.joining import joined
from conformance.judge.comparison.stated import are_close
from conformance.session.planning.trial import Trial
from conformance.session.runner.slot_rules import results_of_slots, slot_rules
from conformance.session.runner.vetter import Vetter
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array
from conformance.spec.example import spread_of
from conformance.spec.placeholders import Window
from conformance.spec.text import counted, listed

_MOST_CALLS, _CALLS_ASKED_ABOUT, _MOST_ELEMENTS = 100, 8, 1 << 22


def with_fewer_slots(
    trial: Trial, vetter: Vetter, fails: Callable[[Trial], bool], deadline: float
) -> tuple[Trial, str] | None:
    """Return a smaller trial that fails, and a sentence about it."""
    inputs, call = trial.inputs[0], trial.inputs[0].arguments
    if inputs.unsteady or inputs.is_rejected or trial.op.gradients or any(isinstance(x, Window) for x in call.values()):
        return None
    others, asked = (
        [
            call,
            *(
                x
                for each in spread_of(trial.op.examples, most, _MOST_ELEMENTS).values()
                if _form(x := each.read()) == _form(call)
            ),
        ]
        for most in (_MOST_CALLS, _CALLS_ASKED_ABOUT)
    )
    if (rules := slot_rules(vetter, others, asked)) is None:
        return None

    def failing(slots: Array) -> Trial | None:
        arguments = joined(rules, [call], slots)
        own = results_of_slots(vetter, rules, arguments)
        calls = [each for each in trial.calls if not each.input_set]
        smaller = replace(trial, inputs=[replace(inputs, arguments=arguments, is_example=False)], calls=calls)
        is_valid = all(are_close(own.get(name), each[slots]) for name, each in whole.items())
        return smaller if is_valid and fails(smaller) else None

    whole, slots, smallest = results_of_slots(vetter, rules, call), np.arange(rules.slots_in(call)), None
    run = len(slots) // 2 if whole else 0
    while run and time.monotonic() < deadline:
        for start in reversed(range(0, len(slots), run)):
            rest = np.delete(slots, slice(start, start + run))
            if len(rest) and time.monotonic() < deadline and (found := failing(rest)):
                slots, smallest = rest, found
        run //= 2
    kept = f"{counted(len(slots), 'slot')} of {rules.slots_in(call):,}: {listed(list(map(str, slots)))}"
    return (smallest, f"Shrunk to {kept}. Slots are the rows of {rules.per_slot[0]}.") if smallest else None


def _form(call: Arguments) -> list[object]:
    return [(each.ndim, each.dtype) if isinstance(each, np.ndarray) else type(each) for each in call.values()]
