"""Putting a stand-in kernel through an op's cases, with the runner's own comparisons."""

import resource
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from types import FrameType

import numpy as np
import psutil

from conformance.audit.faults import Outputs
from conformance.model.call import Arguments
from conformance.model.op import Op
from conformance.oracles.expected import Expected
from conformance.oracles.graph_expected import GraphExpected
from conformance.planning.trial import Trial
from conformance.worker.environment import variables
from conformance.worker.reference import reference_outputs

# A mutant gets this many times as long as the reference took, and at least the floor.
_PATIENCE, _LEAST_SECONDS = 30, 1.0
_SPARE_MEMORY = 4 << 30


class _Hung(BaseException):
    """Not an Exception, so that no handler in a mutant can swallow it."""


@dataclass(eq=False)
class Sample:
    """One call of one case."""

    trial: Trial
    arguments: Arguments
    expected: Expected
    seconds: float = 0.0

    @cached_property
    def outputs(self) -> Outputs:
        started = time.monotonic()
        outputs = self.run(self.trial.op, self.arguments)
        self.seconds = time.monotonic() - started
        return outputs

    def run(self, op: Op, arguments: Arguments) -> Outputs:
        if op.wiring is not None:
            graph = GraphExpected(op, arguments, self.trial.ranks, self.trial.longest)
            return {output.name: graph.value(output.name) for output in op.outputs}
        with variables(self.trial.setup.environment):
            return reference_outputs(op, arguments)

    def accepts(self, outputs: Outputs) -> bool:
        has_ranks = self.trial.op.has_ranks
        return all(
            (not has_ranks or len(array) == self.trial.ranks)
            and self.expected.judge(name, array[rank, ...] if has_ranks else array, rank).passed
            for name, array in outputs.items()
            for rank in range(self.trial.ranks)
        )


class Examiner:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.samples = []
        for trial in sorted(trials, key=lambda trial: trial.case.work):
            expected = trial.expect()
            calls = {(call.data, call.poison): call for call in trial.calls}.values()
            self.samples += [Sample(trial, trial.arguments_for(call), expected[call.data]) for call in calls]

    def catches(self, kernel: Callable[[Sample], Outputs]) -> bool:
        """A kernel that raises or hangs is caught too, as it would be in a run."""
        for position, sample in enumerate(self.samples):
            _ = sample.outputs
            try:
                with _bounded(max(_LEAST_SECONDS, _PATIENCE * sample.seconds)), np.errstate(all="ignore"):
                    outputs = kernel(sample)
            except (Exception, _Hung):
                return True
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
