"""Making the trials of a session, and keeping the one in use."""

from conformance.execution.pool import Pool
from conformance.model.case import GIANT, Case
from conformance.model.op import Op
from conformance.oracles.choice import Oracles
from conformance.planning.settings import Settings
from conformance.planning.subject import Subject
from conformance.planning.trial import Trial, make_trial, with_first_inputs_only
from conformance.runner.giant import giant_trial
from conformance.runner.varying.referee import Referee
from conformance.runner.varying.trials import inferred_trial, integers_that_are_read


class Trials:
    def __init__(self, pool: Pool, oracles: Oracles, settings: Settings) -> None:
        self._pool, self._oracles, self._settings = pool, oracles, settings
        # An inferred op's trial may have an op and a case of its own, so the key holds those that were asked for.
        self._latest: tuple[object, Trial] | None = None
        self._integers_read: dict[Op, set[str]] = {}
        self._as_given_only: set[tuple[Subject, str]] = set()

    def of(self, subject: Subject, case: Case) -> Trial:
        """The latest trial is kept, so subjects that take a case in turn share its inputs and expected values."""
        if GIANT in case.tags:
            return giant_trial(subject, case, self._oracles, self._settings)
        key = (subject.op, case, subject.op.varies_an_example(case) and subject.vets_its_own_inputs)
        if self._latest is None or self._latest[0] != key:
            self.forget()
            self._latest = key, self._made(subject, case)
        trial = self._latest[1]
        return with_first_inputs_only(trial, self._settings) if (subject, case.id) in self._as_given_only else trial

    def leave_out_new_data(self, subject: Subject, case: Case) -> None:
        self._as_given_only.add((subject, case.id))

    def forget(self) -> None:
        self._latest = None
        self._oracles.forget()

    def _made(self, subject: Subject, case: Case) -> Trial:
        op = subject.op
        if not op.is_inferred or case.path is not None:
            return make_trial(op, case, self._settings)
        referee = Referee(subject, self._pool, self._settings.timeout)
        if op not in self._integers_read:
            self._integers_read[op] = integers_that_are_read(referee)
        return inferred_trial(referee, case, self._settings, self._integers_read[op])
