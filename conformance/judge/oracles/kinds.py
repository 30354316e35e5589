"""The kinds of oracle. Each serves one trial, and starts its work when it is made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from conformance.declaration.tracing import trace
from conformance.judge.comparison.rules import Expectation, Expectations, Unknown, UsersOwn
from conformance.judge.oracles.answers import expectations_for, values_for
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.question import Question
from conformance.session.planning.trial import Trial
from conformance.spec.call import Observation, Outcome, Outputs
from conformance.spec.dtypes import same_bits
from conformance.spec.kind import Provenance
from conformance.spec.op import Op
from conformance.workers.serving.reference import call_by_name

#: Starts `function(op, questions)` where the op's code may run, and returns a function that waits for the answer.
Ask = Callable[[Callable[[Op, Any], Any], Sequence[Question]], Callable[[], Any]]


class Oracle(Protocol):
    @property
    def provenance(self) -> Provenance: ...

    def expectations(self, outcome: Outcome) -> list[Expectations]:
        """Return the expectations for each call that finished."""

    def values(self) -> list[Outputs]:
        """Return the expected outputs for each set of inputs."""

    def require_answer(self) -> None:
        """Raise now, before any kernel is called, if the reference does not take these inputs."""

    def at(self, effort: Effort) -> "Oracle":
        """The same oracle, with limits that rest on that much calibration."""


class FromInputs:
    """Expected values that depend on the inputs alone: a reference's, another subject's, or stored ones."""

    def __init__(self, provenance: Provenance, trial: Trial, questions: Sequence[Question], ask: Ask) -> None:
        self.provenance, self._trial, self._questions, self._ask = provenance, trial, questions, ask
        self._at_other_efforts: dict[Effort, FromInputs] = {}
        # The reference works while the kernel does.
        self._wait = ask(expectations_for, questions)

    def expectations(self, outcome: Outcome) -> list[Expectations]:
        return [self.by_input_set[call.input_set] for call in self._trial.calls[: outcome.finished_calls]]

    def values(self) -> list[Outputs]:
        if all(question.reference_is_kernel and not question.seeks_truth for question in self._questions):
            return [question.given for question in self._questions]
        return list(self._ask(values_for, self._questions)())

    def require_answer(self) -> None:
        self._wait()

    @property
    def given(self) -> Outputs:
        """For the first set of inputs, what another kernel or a file gave."""
        return self._questions[0].given

    def at(self, effort: Effort) -> "FromInputs":
        if effort is self._questions[0].effort:
            return self
        if effort not in self._at_other_efforts:
            self._at_other_efforts[effort] = FromInputs(
                self.provenance, self._trial, _at(effort, self._questions), self._ask
            )
        return self._at_other_efforts[effort]

    @cached_property
    def by_input_set(self) -> list[Expectations]:
        return with_comparisons(self._trial.op, self._questions, self._wait())


@dataclass(frozen=True)
class FromOutcome:
    """Expected values that are worked out from what the call itself gave: a graph's, and those that follow others."""

    provenance: Provenance
    trial: Trial
    questions: Sequence[Question]
    ask: Ask

    def expectations(self, outcome: Outcome) -> list[Expectations]:
        # Calls that saw the same values on the same inputs share one question.
        questions: list[Question] = []
        numbers = []
        for position, call in enumerate(self.trial.calls[: outcome.finished_calls]):
            observed = self._stacked([seen[position] for seen in outcome.observations.values()], call.input_set)
            question = replace(self.questions[call.input_set], observed=observed)
            number = next((n for n, earlier in enumerate(questions) if _is_same(earlier, question)), len(questions))
            if number == len(questions):
                questions.append(question)
            numbers.append(number)
        answers = with_comparisons(self.trial.op, questions, self.ask(expectations_for, questions)())
        return [answers[number] for number in numbers]

    def values(self) -> list[Outputs]:
        return list(self.ask(values_for, self.questions)())

    def require_answer(self) -> None:
        self.values()

    def at(self, effort: Effort) -> Oracle:
        return replace(self, questions=_at(effort, self.questions))

    def _stacked(self, by_rank: Sequence[Observation], input_set: int) -> Outputs:
        """Return one call's outputs and inner values, stacked by rank, without those of the wrong form.

        A value of the wrong form fails by itself, and nothing is worked out from it.
        """
        op, stacked = self.trial.op, {}
        for name in (*by_rank[0].outputs, *by_rank[0].inner):
            arrays = [seen.outputs.get(name, seen.inner.get(name)) for seen in by_rank]
            usable = [array for array in arrays if array is not None]
            if len(usable) < len(arrays) or len({(array.shape, array.dtype) for array in usable}) > 1:
                continue
            if name not in op.named or self.trial.has_declared_form(op.named[name], usable[0], input_set):
                stacked[name] = np.stack(usable)
        return stacked


@dataclass(frozen=True)
class WithFollowers:
    """Joins two oracles: most outputs depend on the inputs alone, and only the followers wait for the call."""

    others: Oracle
    followers: Oracle

    @property
    def provenance(self) -> Provenance:
        return self.others.provenance

    def expectations(self, outcome: Outcome) -> list[Expectations]:
        pairs = zip(self.others.expectations(outcome), self.followers.expectations(outcome), strict=True)
        return [[{**others, **followers}] for (others,), (followers,) in pairs]

    def values(self) -> list[Outputs]:
        return self.others.values()

    def require_answer(self) -> None:
        self.others.require_answer()

    def at(self, effort: Effort) -> Oracle:
        return WithFollowers(self.others.at(effort), self.followers.at(effort))


@dataclass(frozen=True)
class NoValues:
    """An oracle with no expected values, for a subject that only the other checks apply to."""

    provenance: Provenance
    trial: Trial
    reason: str

    def expectations(self, outcome: Outcome) -> list[Expectations]:
        unknown = {output.name: Unknown(self.reason) for output in self.trial.op.outputs}
        return [[unknown] * self.trial.ranks] * outcome.finished_calls

    def values(self) -> list[Outputs]:
        return [{} for _ in self.trial.inputs]

    def require_answer(self) -> None:
        """There is no reference to ask."""

    def at(self, effort: Effort) -> Oracle:
        return self


def _at(effort: Effort, questions: Sequence[Question]) -> list[Question]:
    return [replace(question, effort=effort) for question in questions]


def _is_same(one: Question, other: Question) -> bool:
    if one.arguments is not other.arguments or one.observed.keys() != other.observed.keys():
        return False
    return all(same_bits(array, other.observed[name]) for name, array in one.observed.items())


def with_comparisons(op: Op, questions: Sequence[Question], answers: Sequence[Expectations]) -> list[Expectations]:
    """Give each rule that is a user's own function that function."""
    return [
        [_of_rank_with_comparisons(op, question, of_rank) for of_rank in answer]
        for question, answer in zip(questions, answers, strict=True)
    ]


def _of_rank_with_comparisons(
    op: Op, question: Question, expectations: Mapping[str, Expectation | Unknown]
) -> Mapping[str, Expectation | Unknown]:
    result = dict(expectations)
    for name, expectation in expectations.items():
        if isinstance(expectation, Expectation) and isinstance(rule := expectation.rule, UsersOwn):
            stages = trace(op, question.arguments).stages if op.wiring else {}
            owner = next(each for each in (op, *(stage.op for stage in stages)) if each and each.name == rule.op)
            function = owner.compare[rule.output]
            assert callable(function)
            result[name] = replace(expectation, rule=replace(rule, compare=partial(call_by_name, function)))
    return result
