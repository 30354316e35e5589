"""A usual test, as a baseline: twelve shapes of ordinary values, one call each, and torch's default tolerances.

It borrows our inputs and our reference, so it is stronger than most such tests.
"""

from dataclasses import replace

import numpy as np
import torch

from conformance import TopK
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.judge.oracles.answers import values_for
from conformance.judge.oracles.choice import questions_about
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.runner.session import Session
from conformance.spec.call import Call, Fill, Purpose
from conformance.spec.dtypes import is_float
from conformance.workers.execution.pool import Pool

SHAPES = 12
MOST_WORK = 1 << 18


def first_failure(subject):
    """Return the check and the case that the kernel fails first, or None. Its outputs start as zeros."""
    cases = [case for case in plan_cases(Space(subject.op), "standard") if case.tags == {"ordinary"}]
    cases = [case for case in cases if case.work <= MOST_WORK]
    step = len(cases) // SHAPES
    with Pool() as pool:
        session = Session(Request(Selection()), pool)
        for case in cases[::step][:SHAPES]:
            trial = session.trials.of(subject, case)
            trial = replace(trial, inputs=trial.inputs[:1], calls=[Call(0, Purpose.FIRST, Fill.ZEROS)])
            (only_step,) = session.executors.of(subject).steps(trial)
            outcome = only_step.run()
            if outcome.breakdown or outcome.observations[0][0].problems:
                return "call", case.id
            (expected,) = values_for(subject.op, questions_about(trial))
            for name, actual in outcome.observations[0][0].outputs.items():
                pair = [actual, expected[name]]
                if isinstance(subject.op.compare.get(name), TopK):
                    pair = [np.sort(array) for array in pair]
                try:
                    torch.testing.assert_close(*map(as_torch, pair))
                except AssertionError:
                    return "values", case.id
    return None


def as_torch(array):
    carried = array.astype(np.float32) if is_float(array.dtype) else array
    return torch.tensor(carried).to(getattr(torch, array.dtype.name))
