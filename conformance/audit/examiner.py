"""Putting a stand-in kernel through an op's cases, and judging it as a run would."""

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

from conformance.cases.poison import refilled
from conformance.judge.checks.judge import judge
from conformance.judge.oracles.answers import values_for
from conformance.judge.oracles.choice import oracle_in_this_process, questions_about
from conformance.judge.oracles.kinds import Oracle
from conformance.session.planning.trial import Trial
from conformance.spec.call import Arguments, Call, Observation, Outcome, Outputs, Purpose
from conformance.spec.errors import BrokenReference, DefinitionError
from conformance.spec.op import Op
from conformance.spec.result import GUARDS, READONLY
from conformance.workers.loading.surroundings import variables
from conformance.workers.serving.reference import reference_outputs

# A mutant gets this many times as long as the reference took, and at least `_LEAST_SECONDS`.
_PATIENCE = 30
_LEAST_SECONDS = 1.0
_SPARE_MEMORY = 4 << 30


class _Hung(BaseException):
    """Not an Exception, so that no handler in a mutant can swallow it."""


@dataclass(eq=False)
class AuditCall:
    """One call of one case. The samples of one set of inputs share a trial of that set alone, and its oracle."""

    trial: Trial
    oracle: Oracle
    arguments: Arguments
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
            return values_for(op, [replace(questions_about(self.trial)[0], arguments=arguments)])[0]
        with variables(self.trial.setup.environment):
            return reference_outputs(op, arguments)

    def accepts(self, outputs: Outputs) -> bool:
        trial, by_rank = self.trial, [dict(outputs)]
        if trial.op.has_ranks:
            if any(len(array) != trial.ranks for array in outputs.values()):
                return False
            by_rank = [{name: array[rank, ...] for name, array in outputs.items()} for rank in range(trial.ranks)]
        outcome = Outcome({rank: [Observation(each)] for rank, each in enumerate(by_rank)})
        return all(finding.status != "fail" for finding in judge(trial, outcome, self.oracle, (READONLY, GUARDS)))


class Examiner:
    def __init__(self, trials: Sequence[Trial], timeout: float) -> None:
        by_work = sorted(trials, key=lambda trial: trial.case.work)
        self.samples = [sample for trial in by_work for sample in _samples_of(trial, timeout)]

    def catches(self, kernel: Callable[[AuditCall], Outputs], is_mutant: bool = False) -> bool:
        """Return whether some case fails the kernel. One that raises or hangs is caught too, as it would be in a run.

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


def _samples_of(trial: Trial, timeout: float) -> Iterator[AuditCall]:
    first_call = Call(0, Purpose.FIRST)
    alone = [replace(trial, op=trial.op.forward, inputs=[inputs], calls=[first_call]) for inputs in trial.inputs]
    oracles = list(map(oracle_in_this_process, alone))
    for number, fill in dict.fromkeys((call.input_set, call.fill) for call in trial.calls):
        yield AuditCall(
            alone[number], oracles[number], refilled(trial.op, trial.inputs[number].arguments, fill), timeout
        )


@contextmanager
def _bounded(seconds: float) -> Iterator[None]:
    """Limit the time and the memory of the block.

    Mutants are Python, so a timer can stop them, and a cap on memory turns a runaway allocation into an error.
    """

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
