"""The rules of an op's slots: those that its calls show, and those that only its reference can settle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.cases.states.joining import joined, results_by_slot
from conformance.cases.states.rules import Rules, rules_of
from conformance.judge.comparison.stated import are_close
from conformance.judge.oracles.vetting import Query
from conformance.session.runner.vetter import Vetter
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array


def slot_rules(vetter: Vetter, calls: Sequence[Arguments], asked: Sequence[Arguments]) -> Rules | None:
    """Return the rules that `calls` show, with the doubtful totals that the reference confirms.

    The reference runs only on the calls in `asked`.
    """
    if (rules := rules_of(calls)) is None or not rules.doubtful_totals:
        return rules
    plain = _agreement(vetter, rules, asked)
    with_count = {name: replace(rules, totals={**rules.totals, name: x}) for name, x in rules.doubtful_totals.items()}
    counts = [name for name, tried in with_count.items() if _agreement(vetter, tried, asked) >= plain]
    return replace(rules, totals={**rules.totals, **{name: rules.doubtful_totals[name] for name in counts}})


def _agreement(vetter: Vetter, rules: Rules, calls: Sequence[Arguments]) -> int:
    """Count the results that stay the same for a copy of a call, when the two are joined into one batch.

    The copy's slots get their results only if a count of slots grows too.
    """
    count = 0
    for call in calls:
        slots, alone = rules.slots_in(call), results_of_slots(vetter, rules, call)
        both = results_of_slots(vetter, rules, joined(rules, [call, call], np.arange(2 * slots)))
        count += sum(are_close(each, both[name][slots:]) for name, each in alone.items() if name in both)
    return count


def results_of_slots(vetter: Vetter, rules: Rules, call: Arguments) -> dict[str, Array]:
    """Return the reference's results, slot by slot. There are none if it rejects the call."""
    (answer,) = vetter.ask([Query(call, is_quick=True, tries_other_guards=True)])
    return {} if answer.rejection else results_by_slot(rules, call, answer.outputs)
