"""Learning from a kernel's own checks, where the user says that they state what is valid."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from conformance.judge.oracles.vetting import Answer, Query, Rejection
from conformance.session.planning.subject import Subject
from conformance.session.runner.vetter import Vetter
from conformance.spec.call import Arguments
from conformance.spec.errors import UsageError
from conformance.workers.execution.pool import Pool


class VetterWithRefusals(Vetter):
    """A call that the kernel refuses on any target counts as one that the reference rejects.

    The kernel gets only the calls that the reference has taken. Its crashes and accidents teach nothing.
    """

    def __init__(self, subjects: Sequence[Subject], pool: Pool, timeout: float) -> None:
        super().__init__(subjects[0], pool, timeout)
        self._of_each_target = [Vetter(each, pool, timeout, kernel=each) for each in subjects]
        self._answering: list[Vetter] = []

    def learn_from(self, valid_call: Arguments) -> None:
        super().learn_from(valid_call)
        for kernel in self._of_each_target:
            with suppress(UsageError):  # the run reports a target that cannot be had
                self._answering += [] if _answer_of(kernel, valid_call).rejection else [kernel]

    def ask(self, queries: Sequence[Query]) -> list[Answer]:
        return [
            answer if self.with_rejection(answer).rejection else self._refusal_of(query.arguments) or answer
            for query, answer in zip(queries, super().ask(queries), strict=True)
        ]

    def _refusal_of(self, arguments: Arguments) -> Answer | None:
        for kernel in list(self._answering):
            answer = _answer_of(kernel, arguments)
            if answer.rejection is Rejection.RAISES and answer.is_on_purpose:
                return replace(answer, is_stated=True)
            if answer.rejection is Rejection.HANGS:  # each further hang would cost a whole timeout
                self._answering.remove(kernel)
        return None


def _answer_of(kernel: Vetter, arguments: Arguments) -> Answer:
    return kernel.ask([Query(arguments, is_native=True)])[0]
