"""The reference of an inferred op, which we ask whether it takes some inputs."""

from collections.abc import Sequence

from conformance.execution.pool import Pool
from conformance.model.call import Arguments
from conformance.model.errors import BrokenReference, UsageError
from conformance.model.op import Op
from conformance.oracles.vetting import Answer, Query, Veto, find_flip, vet
from conformance.planning.subject import OtherSubject, Subject

# Some varied inputs make a reference hang, and each hang costs this long.
_MOST_SECONDS = 5.0


class Referee:
    """It is the op's reference function, or else the kernel on the first target."""

    def __init__(self, subject: Subject, pool: Pool, timeout: float) -> None:
        self.op: Op = subject.op
        self._kernel = subject.vetting_kernel
        self.is_kernel = self._kernel is not None
        self.is_named = isinstance(subject.expected_from, OtherSubject)
        self.is_tested = subject.vets_its_own_inputs
        self._pool, self._timeout = pool, timeout
        # Until an example has been timed, the reference gets the whole timeout.
        if self.op.shown.seconds:
            self._timeout = min(timeout, max(_MOST_SECONDS, 20 * self.op.shown.seconds))

    def has_fault(self, answer: Answer) -> bool:
        """Return whether a kernel broke down. That is no refusal, so it shows nothing about what the op takes."""
        is_accident = answer.veto is Veto.RAISES and not answer.is_on_purpose
        return (self.is_kernel and answer.has_crashed) or (self.is_tested and is_accident)

    def ask(self, queries: Sequence[Query]) -> list[Answer]:
        if not (self.is_kernel or self.op.has_reference):
            return [Answer(Veto.NOT_LOADED)] * len(queries)
        try:
            answers: list[Answer] = self._pool.evaluate(self.op, vet, queries, self._timeout, self._kernel)()
        except BrokenReference:
            return [Answer(Veto.BREAKS_DOWN)] * len(queries)
        except UsageError:
            # A captured call still has its outputs, on a machine that lacks its callable.
            if self.op.capture is None:
                raise
            return [Answer(Veto.NOT_LOADED)] * len(queries)
        if any(answer.veto is Veto.OVERRUNS for answer in answers):
            self._pool.restart_reference(self.op, self._kernel)
        return answers

    def flip_of(self, arguments: Arguments, threshold: str) -> int | None:
        try:
            wait = self._pool.evaluate(self.op, find_flip, (arguments, threshold), self._timeout, self._kernel)
            flip: int | None = wait()
        except BrokenReference:
            return None
        return flip

    def run(self, arguments: Arguments) -> Answer:
        return self.ask([Query(arguments, is_quick=True)])[0]

    def takes(self, arguments: Arguments) -> bool:
        return self.ask([Query(arguments)])[0].veto is None
