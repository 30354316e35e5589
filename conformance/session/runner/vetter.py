"""Asking an op's reference whether it takes some inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from conformance.judge.comparison.stated import are_close
from conformance.judge.oracles.vetting import Answer, Query, Rejection, most_lines_after, vet
from conformance.session.planning.subject import OtherSubject, Subject
from conformance.spec.call import Arguments
from conformance.spec.dtypes import DType
from conformance.spec.errors import BrokenReference, HungReference, UsageError
from conformance.spec.op import Op
from conformance.workers.execution.pool import Pool


class Vetter:
    """Asks whether inputs are valid.

    Unless it is given a `kernel`, it asks the op's reference function, or else the kernel on the first target.
    """

    def __init__(self, subject: Subject, pool: Pool, timeout: float, kernel: Subject | None = None) -> None:
        self.op: Op = subject.op
        self._kernel = kernel or subject.vetting_kernel
        self.is_kernel = self._kernel is not None
        self.is_named = isinstance(subject.expected_from, OtherSubject)
        self.is_tested = subject.vets_its_own_inputs
        self._pool, self._timeout = pool, timeout
        #: A call that is known to be valid, and what the reference does on it. It may do the same on any other.
        self.valid_call: Arguments = {}
        self.usual = Answer()
        self._watched = Query({})

    def learn_from(self, valid_call: Arguments) -> None:
        self.valid_call = valid_call
        counted = Query(valid_call, self.returned_dtypes(valid_call), is_quick=True, most_lines=2.0**62)
        (self.usual,), (watched,) = self.ask([counted]), self.ask([replace(counted, excused=frozenset())])
        # Some code takes only plain arrays.
        (excused,) = self.ask([replace(counted, excused=watched.strays)]) if watched.strays else (watched,)
        can_be_watched = not excused.rejection and same_results(valid_call, self.usual, valid_call, excused)
        most_lines = most_lines_after(self.usual.work)
        self._watched = Query({}, excused=watched.strays if can_be_watched else None, most_lines=most_lines)

    def query(self, arguments: Arguments) -> Query:
        """Return the question whether a new input is as valid as the known one."""
        return replace(self._watched, arguments=arguments, returned_dtypes=self.returned_dtypes(arguments))

    def returned_dtypes(self, arguments: Arguments) -> Mapping[str, DType]:
        op = self.op
        stated = {each.name: op.output_dtype(each, arguments) for each in op.forward.returns if each.dtypes}
        return {**next(iter(op.shown.returned_dtypes.values()), {}), **stated}

    def with_rejection(self, answer: Answer) -> Answer:
        """Return the answer, rejected if it overflows, resizes or is empty where the valid call's does not."""
        sizes = {name: math.prod(shape) for name, shape in answer.shapes.items()}
        if answer.rejection:
            return answer
        if answer.not_finite - self.usual.not_finite - self.op.shown.unsteady:
            return replace(answer, rejection=Rejection.OVERFLOWS)
        if answer.resized - self.usual.resized:
            return replace(answer, rejection=Rejection.RESIZES)
        if sizes and not any(sizes.values()) and any(map(math.prod, self.usual.shapes.values())):
            return replace(answer, rejection=Rejection.GIVES_NOTHING)
        return answer

    def has_fault(self, answer: Answer) -> bool:
        """Return whether a kernel broke down. That is no refusal, so it shows nothing about what the op takes."""
        is_accident = (
            answer.rejection is Rejection.RAISES and not answer.is_on_purpose
        ) or answer.rejection is Rejection.READS_OUTSIDE
        return (self.is_kernel and answer.has_crashed) or (self.is_tested and is_accident)

    def ask(self, queries: Sequence[Query]) -> list[Answer]:
        if not (self.is_kernel or self.op.has_reference):
            return [Answer(Rejection.NOT_LOADED)] * len(queries)
        try:
            answers: list[Answer] = self._pool.evaluate(self.op, vet, queries, self._timeout, self._kernel)()
        except BrokenReference as error:
            return [Answer(Rejection.HANGS if isinstance(error, HungReference) else Rejection.BREAKS_DOWN)] * len(
                queries
            )
        except UsageError:
            # A captured call still has its outputs, on a machine that lacks its callable.
            if self.op.capture is None:
                raise
            return [Answer(Rejection.NOT_LOADED)] * len(queries)
        if any(answer.rejection is Rejection.OVERRUNS for answer in answers):
            self._pool.restart_reference(self.op, self._kernel)
        return answers

    def run(self, arguments: Arguments) -> Answer:
        """Run the reference on the arguments, and return its answer.

        Native code checks no index, so only other guard values show a read past the end.
        """
        query = replace(self.query(arguments), is_quick=True, tries_other_guards=not self.op.shown.unsteady)
        return self.with_rejection(self.ask([query])[0])


def same_results(arguments: Arguments, answer: Answer, other_arguments: Arguments, other: Answer) -> bool:
    """Return whether two runs changed and returned the same. An argument that neither changed does not count."""
    one, two = {**arguments, **answer.outputs}, {**other_arguments, **other.outputs}
    names = {*answer.outputs, *other.outputs}
    return not (answer.rejection or other.rejection) and all(are_close(one.get(name), two.get(name)) for name in names)
