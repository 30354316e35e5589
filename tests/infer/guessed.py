"""What is guessed from one example and a reference, with no kernel to judge."""

import numpy as np

from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.infer.declaration_text import guess_files
from conformance.infer.examples import Check, inferred_for, learn
from conformance.session.planning.settings import Settings
from conformance.session.runner.vetted_trials import drawn_sets
from conformance.spec.errors import Rejected
from conformance.workers.execution.pool import Pool
from tests.infer.examples import RNG


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def add_rows(out, idx, v):
    np.add.at(out, idx, v)


class Guessed:
    def __init__(self, reference, options=None, kernel=None, **example):
        check = Check(kernel or reference, example, ["numpy"], reference=reference, vary=True, **options or {})
        self._settings = Settings(in_process=True)
        with Pool(in_process=True) as pool:
            inferred = inferred_for(check, self._settings, pool, learn(check, self._settings, pool))
        self.op, self.source = inferred.op, guess_files(inferred)["op.py"].decode()

    @property
    def calls(self):
        calls = []
        for case in plan_cases(Space(self.op), "quick"):
            try:
                calls += drawn_sets(self.op, case, self._settings)
            except Rejected:
                continue
        return calls

    def always(self, holds):
        return all(holds(**each) for each in self.calls)

    def sometimes(self, holds):
        return any(holds(**each) for each in self.calls)

    def domain(self, name):
        return repr(self.op.domains[name])
