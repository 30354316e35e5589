"""Which oracle serves a subject on a trial."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conformance.judge.oracles.as_captured import AsCaptured
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.kinds import Ask, FromInputs, FromOutcome, NoValues, Oracle, WithFollowers
from conformance.judge.oracles.question import Question
from conformance.judge.oracles.stored_outputs import stored_outputs
from conformance.session.planning.settings import Settings
from conformance.session.planning.subject import (
    CAPTURED_OUTPUTS,
    OWN_REFERENCE,
    CapturedOutputs,
    IsTheReference,
    OtherSubject,
    Recorded,
    Subject,
    Widened,
)
from conformance.session.planning.trial import InputSet, Trial
from conformance.spec.call import Outputs
from conformance.spec.case import EXTREME
from conformance.spec.dtypes import DType, same_bits
from conformance.spec.errors import BrokenReference, Unavailable
from conformance.spec.kind import Basis, Provenance
from conformance.spec.op import Op
from conformance.workers.execution.executors import Executors
from conformance.workers.serving.foreign import shared_by_reference
from conformance.workers.serving.tracing import with_reach


class Oracles:
    """Makes oracles, and keeps the latest trial's. So subjects that take a case in turn share its expected values."""

    def __init__(self, executors: Executors, settings: Settings) -> None:
        self._executors, self._settings = executors, settings
        self._trial: Trial | None = None
        self._oracles: dict[object, Oracle] = {}
        self._spared: set[Subject] = set()

    def consult(self, subject: Subject, trial: Trial) -> Oracle:
        """Return the subject's oracle for a trial. Raises `Unavailable` where a recording lacks the trial's inputs."""
        if trial is not self._trial:
            self._trial, self._oracles = trial, {}
        key = (subject.expected_from, *subject.tolerances.items(), *subject.allowances.items())
        if key not in self._oracles:
            oracle = self._oracle(subject, trial)
            self._oracles[key] = _with_followers(oracle, trial, subject, partial(self._ask, subject.op))
        return self._oracles[key]

    def as_captured(self, subject: Subject, trial: Trial, seen: Outputs) -> AsCaptured | None:
        """Return a second oracle for a captured call. None where it could add nothing to the first.

        `seen` is what the subject gave in its first call.
        """
        example, usual = trial.op.examples.get(trial.case.id), self.consult(subject, trial)
        if not (example and example.captured and trial.inputs[0].is_example and isinstance(usual, FromInputs)):
            return None
        arguments = trial.inputs[0].arguments
        unchanged = {each.name: arguments[each.name] for each in trial.present(trial.op.tensors) if each.is_output}
        captured = {**unchanged, **example.captured.read_outputs()}
        # A reference that still gives these very outputs has not changed, and its truth is the better judge.
        for outputs in (seen, {**unchanged, **usual.given} if usual.given else {}):
            own = outputs.keys() - {each.name for each in trial.op.gradients}
            if own == captured.keys() and all(same_bits(outputs[name], captured[name]) for name in own):
                return None
        return AsCaptured(usual, trial, captured)

    def shared_by_reference(self, subject: Subject, trial: Trial, input_set: int) -> Collection[tuple[str, str]] | None:
        """Return the results that share memory in the reference's call. None where no reference can be asked."""
        op, source = subject.op, subject.expected_from
        kernel = source.subject if isinstance(source, OtherSubject | Widened) and not op.has_reference else None
        if op.wiring is not None or op.has_ranks:
            return ()
        if (op.reference is None and kernel is None) or trial.inputs[input_set].is_rejected:
            return trial.setup.may_share
        call = trial.inputs[input_set].arguments, trial.setup
        wait = self._executors.pool.evaluate(op, shared_by_reference, call, self._settings.timeout, kernel)
        return frozenset(wait())

    def forget(self) -> None:
        """Free the latest trial's arrays before the next trial's are made."""
        self._trial, self._oracles = None, {}

    def _oracle(self, subject: Subject, trial: Trial) -> Oracle:
        source, ask = subject.expected_from, partial(self._ask, subject.op)
        questions = questions_about(trial, subject, first_effort(trial.op))
        if stored := stored_outputs(trial, self._settings.memory_limit):
            questions = _given(questions, stored.outputs, is_truth=stored.provenance.basis is Basis.TRUTH)
            if stored.rules:
                questions = [replace(each, rules=rules) for each, rules in zip(questions, stored.rules, strict=True)]
            return FromInputs(stored.provenance, trial, questions, ask)
        match source:
            case IsTheReference():
                return NoValues(Provenance(source.name), trial, source.reason)
            case OtherSubject():
                given = self._executors.outputs(source.subject, trial)
                if kernel := subject.calibrating_kernel:
                    questions = [replace(question, reference_is_kernel=True) for question in questions]
                    ask = partial(self._ask_beside, kernel)
                return FromInputs(Provenance(source.name), trial, _given(questions, given), ask)
            case Widened() | CapturedOutputs():
                return self._of_captured_call(subject, trial, questions)
            case Recorded():
                questions = _given(questions, self._recorded(source, trial))
                return FromInputs(Provenance(source.name), trial, questions, ask)
        return _of_own_reference(trial, questions, ask)

    def _of_captured_call(self, subject: Subject, trial: Trial, questions: Sequence[Question]) -> Oracle:
        source, example = subject.expected_from, trial.op.examples.get(trial.case.id)
        captured = example.captured if example else None
        # A failure may be tried again on a part of its trial, which starts with other inputs.
        owners = [captured if inputs.is_example else None for inputs in trial.inputs]
        if isinstance(source, Widened) and not any(inputs.is_rejected for inputs in trial.inputs):
            given = self._executors.outputs(source.subject, trial)
            questions = [
                replace(
                    question,
                    reference_is_kernel=True,
                    seeks_truth=True,
                    captured=owner.read_outputs() if owner and owner.was_on_host else {},
                )
                for question, owner in zip(questions, owners, strict=True)
            ]
            ask = partial(self._ask_beside, source.subject)
            return FromInputs(Provenance(source.name), trial, _given(questions, given), ask)
        if captured is None:
            return NoValues(
                Provenance(source.name), trial, "it broke down on these inputs when it was first given them"
            )
        questions = [replace(each, given=captured.read_outputs()) for each in questions]
        return FromInputs(
            Provenance(CAPTURED_OUTPUTS, Basis.CAPTURED), trial, questions, partial(self._ask, subject.op)
        )

    def _recorded(self, source: Recorded, trial: Trial) -> list[Outputs]:
        recording, recorded = source.recording, list[Outputs]()
        for number in range(len(trial.inputs)):
            outputs = recording.outputs(trial.op.name, trial.digest_of(number), self._settings.memory_limit)
            if outputs is None:
                manifest = recording.manifest
                made = f"seed {manifest.seed}, level {manifest.level} and generator {manifest.generator}"
                raise Unavailable(f"the recording {recording.folder} lacks these inputs; it was made with {made}")
            recorded.append(outputs)
        return recorded

    def _ask(self, op: Op, function: Callable[[Op, Any], Any], questions: Sequence[Question]) -> Callable[[], Any]:
        if (tracker := self._executors.tracker) and tracker.wants(op):
            wait = self._executors.pool.evaluate(op, partial(with_reach, function), questions, self._settings.timeout)

            def answer() -> Any:
                value, reach = wait()
                if reach:  # stored outputs need no run of the reference
                    tracker.add(op, reach)
                return value

            return answer
        if op.has_reference or op.compare or op.unspecified:
            return self._executors.pool.evaluate(op, function, questions, self._settings.timeout)
        # The op has no code of its own to isolate.
        return partial(function, op, questions)

    def _ask_beside(
        self, kernel: Subject, function: Callable[[Op, Any], Any], questions: Sequence[Question]
    ) -> Callable[[], Any]:
        """Like `_ask`, in the worker of a kernel that serves as the reference.

        Calibration gives the kernel values that it was not written for. After one crash or hang, it is not asked again.
        """
        if kernel in self._spared:
            return self._ask(kernel.op, function, questions)
        wait = self._executors.pool.evaluate(kernel.op, function, questions, self._settings.timeout, kernel)

        def answer() -> Any:
            try:
                return wait()
            except BrokenReference:
                self._spared.add(kernel)
                return self._ask(kernel.op, function, questions)()

        return answer


def oracle_in_this_process(trial: Trial) -> Oracle:
    """Return an oracle that runs the op's own reference, with no worker to isolate it."""

    def ask(function: Callable[[Op, Any], Any], questions: Sequence[Question]) -> Callable[[], Any]:
        return partial(function, trial.op, questions)

    oracle = _of_own_reference(trial, questions_about(trial, effort=first_effort(trial.op)), ask)
    return _with_followers(oracle, trial, None, ask)


def _of_own_reference(trial: Trial, questions: Sequence[Question], ask: Ask) -> Oracle:
    kind = FromInputs if trial.op.wiring is None else FromOutcome
    return kind(Provenance(OWN_REFERENCE.name, Basis.REFERENCE), trial, questions, ask)


def _with_followers(oracle: Oracle, trial: Trial, subject: Subject | None, ask: Ask) -> Oracle:
    if not trial.op.followers or isinstance(oracle, NoValues):
        return oracle
    questions = [
        replace(each, about_followers=True) for each in questions_about(trial, subject, first_effort(trial.op))
    ]
    return WithFollowers(oracle, FromOutcome(oracle.provenance, trial, questions, ask))


def first_effort(op: Op) -> Effort:
    """Return how much calibration to start with.

    Most kernels are well within their limits, and one run shows that. With no floats, nothing is calibrated.
    """
    return Effort.ONE_RUN if op.takes_floats or op.has_open_signature else Effort.USUAL


def questions_about(trial: Trial, subject: Subject | None = None, effort: Effort = Effort.USUAL) -> list[Question]:
    """Return a question for each of the trial's sets of inputs."""
    return [
        Question(
            arguments=inputs.arguments,
            environment=trial.setup.environment,
            sum_length=trial.sum_length,
            ranks=trial.ranks,
            has_nonfinite=trial.setup.has_nonfinite,
            output_dtypes=_output_dtypes(trial, inputs),
            unsteady={**inputs.ambiguous, **inputs.unsteady},
            is_extreme=EXTREME in trial.case.tags,
            tolerances={} if subject is None else subject.tolerances,
            allowances={} if subject is None else subject.allowances,
            effort=effort,
        )
        for inputs in trial.inputs
    ]


def _output_dtypes(trial: Trial, inputs: InputSet) -> dict[str, DType]:
    """Return the outputs' dtypes for an open signature. A tensor that one set of inputs changes is an output of all."""
    if not trial.op.has_open_signature:
        return {}
    written = [each.name for each in trial.op.tensors if each.is_output]
    arrays = {name: inputs.arguments.get(name) for name in written}
    tracked = {each: inputs.arguments.get(each.gradient_of or "") for each in trial.op.gradients}
    return {
        **{each.name: array.dtype for each, array in tracked.items() if inputs.path and isinstance(array, np.ndarray)},
        **inputs.output_dtypes,
        **{name: each.dtype for name, each in arrays.items() if isinstance(each, np.ndarray)},
    }


def _given(questions: Sequence[Question], outputs: Sequence[Outputs], is_truth: bool = False) -> list[Question]:
    return [
        replace(question, given=given, given_is_truth=is_truth)
        for question, given in zip(questions, outputs, strict=True)
    ]
