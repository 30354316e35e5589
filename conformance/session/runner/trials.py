"""Making the trials of a session, and keeping the one in use and the next."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from conformance.cases.generate import generate
from conformance.cases.space import Space
from conformance.judge.oracles.choice import Oracles
from conformance.session.planning.settings import Settings
from conformance.session.planning.subject import Subject
from conformance.session.planning.trial import Trial, make_trial, with_first_inputs_only
from conformance.session.runner.giant import giant_trial
from conformance.session.runner.vetted_trials import (
    drawn_sets,
    example_behind,
    given_trial,
    integers_that_are_read,
    routine_trial,
    vetted_trial,
)
from conformance.session.runner.vetter import Vetter
from conformance.spec.call import Arguments
from conformance.spec.case import GIANT, GIVEN, SEARCH, Case
from conformance.spec.errors import DefinitionError, UsageError
from conformance.spec.op import Op
from conformance.workers.execution.pool import Pool

# Up to this size, the inputs of two cases may be in memory at once.
_MOST_WORK_AHEAD = 1 << 18


class Trials:
    def __init__(self, pool: Pool, oracles: Oracles, settings: Settings) -> None:
        self._pool, self._oracles, self._settings = pool, oracles, settings
        # A vetted trial may have an op of its own, so the key holds the one that was asked for.
        self._latest: tuple[object, Trial] | None = None
        #: The case that will be asked for next, where that is known.
        self.upcoming: tuple[Op, Case] | None = None
        self._ahead: Trial | None = None
        self._integers_read: dict[Op, set[str]] = {}
        self._as_given_only: set[tuple[Subject, str]] = set()
        self._thorough: set[tuple[Subject, str]] = set()
        #: Subjects whose reference has failed on a call that was not vetted.
        self.never_routine: set[Subject] = set()
        self._vetter_of = cache(self._new_vetter)

    def of(self, subject: Subject, case: Case) -> Trial:
        """Return the trial of a case.

        The latest is kept, so subjects that take a case in turn share its inputs and expected values.
        """
        if GIANT in case.tags:
            return giant_trial(subject, case, partial(self._made, subject), self._oracles, self._settings)
        is_own = subject.op.is_a_step(case) and subject.vets_its_own_inputs
        key = (subject.op, case, is_own, (subject, case.id) in self._thorough, self.is_routine(subject, case))
        if self._latest is None or self._latest[0] != key:
            self.forget()
            self._latest = key, self._made(subject, case)
        trial = self._latest[1]
        return with_first_inputs_only(trial, self._settings) if (subject, case.id) in self._as_given_only else trial

    def make_ahead(self) -> None:
        """Make the upcoming trial now, if it is small and needs no worker. The runner has time while a kernel runs."""
        if self.upcoming is None:
            return
        (op, case), self.upcoming = self.upcoming, None
        is_generated = case.path is None and not op.is_a_step(case) and case.tags.isdisjoint((GIVEN, GIANT, SEARCH))
        if is_generated and case.work <= _MOST_WORK_AHEAD:
            with suppress(UsageError):  # it is raised again in the case's own turn
                self._ahead = make_trial(op, case, self._settings)

    def with_inputs(self, subject: Subject, case: Case, sets: Sequence[Arguments]) -> Trial:
        return vetted_trial(self._vetter_of(subject), case, sets, self._settings, self._read(subject), is_thorough=True)

    def leave_out_new_data(self, subject: Subject, case: Case) -> None:
        self._as_given_only.add((subject, case.id))

    def vet_thoroughly(self, subject: Subject, case: Case) -> bool:
        """From now on, look for ambiguity in this case too. Return whether that is new."""
        has_more_to_ask = subject.op.is_a_step(case) or self.is_routine(subject, case)
        is_new = has_more_to_ask and (subject, case.id) not in self._thorough
        self._thorough.add((subject, case.id))
        return is_new

    def is_routine(self, subject: Subject, case: Case) -> bool:
        captured = subject.op.captured_as(case)
        return captured is not None and captured.is_routine and subject not in self.never_routine

    def forget(self) -> None:
        self._latest = None
        self._oracles.forget()

    def _made(self, subject: Subject, case: Case) -> Trial:
        op, settings = subject.op, self._settings
        if self._ahead and self._ahead.op is op and self._ahead.case is case:
            trial, self._ahead = self._ahead, None
            return trial
        if op.is_a_step(case):
            sets, is_thorough = drawn_sets(op, case, settings), (subject, case.id) in self._thorough
            return vetted_trial(self._vetter_of(subject), case, sets, settings, self._read(subject), is_thorough)
        if GIVEN not in case.tags:
            return make_trial(op, case, settings)
        if self.is_routine(subject, case) and (subject, case.id) not in self._thorough:
            return routine_trial(op, case, settings)
        return given_trial(Vetter(subject, self._pool, settings.timeout), case, settings, self._read(subject))

    def _read(self, subject: Subject) -> set[str]:
        if subject.op not in self._integers_read:
            vetter = Vetter(subject, self._pool, self._settings.timeout)
            self._integers_read[subject.op] = integers_that_are_read(vetter)
        return self._integers_read[subject.op]

    def _new_vetter(self, subject: Subject) -> Vetter:
        op, vetter = subject.op, Vetter(subject, self._pool, self._settings.timeout)
        if op.examples:
            vetter.learn_from(example_behind(op).read())
            return vetter
        space = Space(op)
        if (case := space.case(space.usual)) is not None:
            vetter.learn_from(generate(op, case, seed=0))
        if case is None or (vetter.usual.rejection and not vetter.has_fault(vetter.usual)):
            reason = vetter.usual.error or "it is outside the contract"
            raise DefinitionError(
                f"the reference of {op.name} does not take the call that `around` describes: {reason}"
            )
        return vetter
