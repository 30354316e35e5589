"""Making the trials of a session, and keeping the one in use."""

from contextlib import suppress
from dataclasses import dataclass

from conformance.execution.pool import Pool
from conformance.model.case import GIANT, Case
from conformance.model.errors import UsageError
from conformance.model.op import Op
from conformance.oracles.choice import Oracles
from conformance.planning.settings import Settings
from conformance.planning.subject import Subject
from conformance.planning.trial import Trial, make_trial
from conformance.runner.giant import giant_trial
from conformance.runner.varying.referee import Referee
from conformance.runner.varying.trials import inferred_trial

# A trial that is made ahead is in memory together with the one in use.
_MOST_WORK_AHEAD = 1 << 23


@dataclass(frozen=True)
class _Kept:
    """An inferred op's trial may have an op and a case of its own, so these are the ones that were asked for."""

    op: Op
    case: Case
    trial: Trial

    def is_of(self, op: Op, case: Case) -> bool:
        return (self.op, self.case) == (op, case)


class Trials:
    def __init__(self, pool: Pool, oracles: Oracles, settings: Settings) -> None:
        self._pool, self._oracles, self._settings = pool, oracles, settings
        self._latest: _Kept | None = None
        self._ahead: _Kept | None = None
        self._expected: tuple[Op, Case] | None = None

    def of(self, subject: Subject, case: Case) -> Trial:
        """The latest trial is kept, so subjects that take a case in turn share its inputs and expected values."""
        if GIANT in case.tags:
            return giant_trial(subject, case, self._oracles, self._settings)
        if self._ahead is not None and self._ahead.is_of(subject.op, case):
            self.forget()
            self._latest, self._ahead = self._ahead, None
        if self._latest is None or not self._latest.is_of(subject.op, case):
            self.forget()
            self._latest = _Kept(subject.op, case, self._made(subject, case))
        return self._latest.trial

    def forget(self) -> None:
        self._latest = None
        self._oracles.forget()

    def expect(self, op: Op, case: Case) -> None:
        """Say which case comes after the one that is about to run."""
        is_generated = not op.is_inferred and case.path is None and GIANT not in case.tags
        self._expected = (op, case) if is_generated and case.work <= _MOST_WORK_AHEAD else None

    def make_ahead(self) -> None:
        """For when the runner would only wait. A trial that cannot be made raises again when its turn comes."""
        expected, self._expected = self._expected, None
        if expected is not None:
            with suppress(UsageError):
                self._ahead = _Kept(*expected, make_trial(*expected, self._settings))

    def _made(self, subject: Subject, case: Case) -> Trial:
        if subject.op.is_inferred and case.path is None:
            return inferred_trial(Referee(subject, self._pool, self._settings.timeout), case, self._settings)
        return make_trial(subject.op, case, self._settings)
