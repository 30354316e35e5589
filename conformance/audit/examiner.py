"""Putting a stand-in kernel through an op's cases, with the runner's own comparisons."""

import resource
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from types import FrameType

import numpy as np
import psutil

from conformance.comparison.rules import Expectation, Expectations
from conformance.comparison.verdict import Verdict
from conformance.inputs.poison import refilled
from conformance.model.call import Arguments, Outputs
from conformance.model.errors import BrokenReference, DefinitionError
from conformance.model.leaves import with_lists
from conformance.model.op import Op
from conformance.oracles.answers import expectations_for, values_for
from conformance.oracles.choice import questions_about
from conformance.oracles.kinds import with_comparisons
from conformance.oracles.looks import Look, are_near_misses
from conformance.oracles.question import Question
from conformance.planning.trial import Trial
from conformance.worker.environment import variables
from conformance.worker.reference import reference_outputs

# A mutant gets this many times as long as the reference took, and at least `_LEAST_SECONDS`.
_PATIENCE = 30
_LEAST_SECONDS = 1.0
_SPARE_MEMORY = 4 << 30


class _Hung(BaseException):
    """Not an Exception, so that no handler in a mutant can swallow it."""


@dataclass(eq=False)
class Asked:
    """One set of inputs. The calls that share it share its expected values."""

    op: Op
    question: Question

    @cached_property
    def expectations(self) -> Expectations:
        return with_comparisons(self.op, [self.question], expectations_for(self.op, [self.question]))[0]

    @cached_property
    def closer(self) -> "Asked":
        return Asked(self.op, replace(self.question, look=Look.CLOSER))

    def failures(self, outputs: Outputs) -> list[Verdict]:
        """The outputs that follow others are judged only if the rest hold."""
        failures = self._failures(self.expectations, outputs)
        if failures or not self.op.followers:
            return failures
        observed = {name: array[None] for name, array in outputs.items()}
        about_followers = replace(self.question, about_followers=True, observed=observed)
        return self._failures(expectations_for(self.op, [about_followers])[0], outputs)

    def _failures(self, expectations: Expectations, outputs: Outputs) -> list[Verdict]:
        verdicts = []
        for rank, by_name in enumerate(expectations):
            of_rank = {name: array[rank, ...] for name, array in outputs.items()} if self.op.has_ranks else outputs
            for name, array in of_rank.items():
                if isinstance(expectation := by_name.get(name), Expectation):
                    verdicts.append(expectation.seeing(with_lists(self.op.outputs, of_rank)).judge(name, array))
        return [verdict for verdict in verdicts if not verdict.passed]


@dataclass(eq=False)
class Sample:
    """One call of one case."""

    trial: Trial
    arguments: Arguments
    asked: Asked
    timeout: float
    seconds: float = 0.0

    @cached_property
    def outputs(self) -> Outputs:
        started = time.monotonic()
        try:
            with _bounded(self.timeout):
                outputs = self.run(self.trial.op, self.arguments)
        except _Hung:
            raise BrokenReference(
                f"the reference of {self.trial.op.name} did not return within {self.timeout:g} s"
            ) from None
        self.seconds = time.monotonic() - started
        return outputs

    def run(self, op: Op, arguments: Arguments) -> Outputs:
        if op.wiring is not None:
            return values_for(op, [replace(self.asked.question, arguments=arguments)])[0]
        with variables(self.trial.setup.environment):
            return reference_outputs(op, arguments)

    def accepts(self, outputs: Outputs) -> bool:
        if self.trial.op.has_ranks and any(len(array) != self.trial.ranks for array in outputs.values()):
            return False
        failures = self.asked.failures(outputs)
        if are_near_misses(verdict.share for verdict in failures):
            failures = self.asked.closer.failures(outputs)
        return not failures


class Examiner:
    def __init__(self, trials: Sequence[Trial], timeout: float) -> None:
        self.samples = []
        for trial in sorted(trials, key=lambda trial: trial.case.work):
            asked = [Asked(trial.op.forward, question) for question in questions_about(trial)]
            for call in {(call.input_set, call.fill): call for call in trial.calls}.values():
                arguments = refilled(trial.op, trial.inputs[call.input_set].arguments, call.fill)
                self.samples.append(Sample(trial, arguments, asked[call.input_set], timeout))

    def catches(self, kernel: Callable[[Sample], Outputs], is_mutant: bool = False) -> bool:
        """A kernel that raises or hangs is caught too, as it would be in a run.

        An error in simulating a generic fault is not a catch: it only shows that the fault does not fit the case.
        """
        for position, sample in enumerate(self.samples):
            _ = sample.outputs  # runs the reference, which sets `sample.seconds`
            try:
                with _bounded(max(_LEAST_SECONDS, _PATIENCE * sample.seconds)), np.errstate(all="ignore"):
                    outputs = kernel(sample)
            except (Exception, _Hung) as error:
                if is_mutant or isinstance(error, DefinitionError | _Hung):
                    return True
                continue
            if not sample.accepts(outputs):
                # A case that caught one fault is a good bet for the next.
                self.samples.insert(0, self.samples.pop(position))
                return True
        return False


@contextmanager
def _bounded(seconds: float) -> Iterator[None]:
    """Mutants are Python, so a timer can stop them, and a cap on memory turns a runaway allocation into an error."""

    def interrupt(signal_number: int, frame: FrameType | None) -> None:
        raise _Hung

    handler, (soft, hard) = signal.signal(signal.SIGALRM, interrupt), resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _SPARE_MEMORY, hard))
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, 0.1)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
