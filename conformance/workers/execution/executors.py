"""The one way to make a trial's calls on a subject."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

from conformance.cases.probing import kind_of
from conformance.session.planning.settings import Settings
from conformance.session.planning.subject import Subject
from conformance.session.planning.trial import Trial, one_call_each
from conformance.spec.call import Outcome, Outputs
from conformance.spec.case import OFFSET, STRIDED
from conformance.spec.errors import BrokenReference, UsageError
from conformance.spec.result import EXCEPTION
from conformance.spec.text import first_line
from conformance.workers.execution.direct import CallSequence, DirectExecutor, Tracker, first_outputs
from conformance.workers.execution.pool import Pool
from conformance.workers.execution.staged import StagedExecutor


class Executor(Protocol):
    def load(self) -> str | None:
        """Load the kernel, and return what identifies its function, where that is known.

        Raises `Unavailable` where the subject cannot run here, and `UsageError` where it is broken.
        """

    def steps(self, trial: Trial) -> Iterator[CallSequence]:
        """Yield the steps of a trial. The last one holds the op's own outputs."""

    def restart(self) -> None:
        """Make the next calls in new workers."""


class Executors:
    """`meanwhile` is work for the runner to do while a kernel runs."""

    def __init__(
        self, pool: Pool, settings: Settings, tracker: Tracker | None = None, meanwhile: Callable[[], object] = tuple
    ) -> None:
        self.pool, self._settings, self.tracker, self._meanwhile = pool, settings, tracker, meanwhile
        self._executors: dict[Subject, Executor] = {}

    def of(self, subject: Subject) -> Executor:
        if subject not in self._executors:
            worker_key = self.pool.worker_key_for(subject, self._settings.ranks)
            if subject.is_staged:
                self._executors[subject] = StagedExecutor(subject, self.pool, worker_key, self._settings)
            else:
                self._executors[subject] = DirectExecutor(
                    subject, self.pool, worker_key, self._settings, self.tracker, self._meanwhile
                )
        return self._executors[subject]

    def outputs(self, subject: Subject, trial: Trial) -> list[Outputs]:
        """What a subject gives for each set of inputs, to serve as a reference."""
        if kind_of(trial.case) in (STRIDED, OFFSET):
            # The layout is a test of the other kernel, and changes no value.
            trial = replace(trial, setup=replace(trial.setup, layouts={}))
        for step in self.of(subject).steps(replace(trial, calls=one_call_each(trial))):
            outcome = step.run()
            _require_usable(subject, outcome)
        return [first_outputs(step.trial, outcome, number) for number in range(len(trial.inputs))]


def cannot_be_the_reference(subject: Subject, reason: str) -> str:
    return f"the reference ({subject.implementation.name} on {subject.target}) cannot run: {first_line(reason)}"


def _require_usable(subject: Subject, outcome: Outcome) -> None:
    if outcome.breakdown:
        kind = UsageError if outcome.breakdown.check == EXCEPTION else BrokenReference
        raise kind(cannot_be_the_reference(subject, outcome.breakdown.message))
    for observations in outcome.observations.values():
        for problem in (problem for observation in observations for problem in observation.problems.values()):
            raise UsageError(cannot_be_the_reference(subject, problem))
