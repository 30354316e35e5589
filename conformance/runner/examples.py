"""From a callable and example calls to a run: the op is inferred, and then takes the usual path."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from conformance.declaration.inference import Inputs, examples_from, op_with_unknown_outputs, with_observed_outputs
from conformance.execution.pool import Pool
from conformance.inputs.generate import digest
from conformance.model.call import Arguments, Outcome, Setup
from conformance.model.case import Case
from conformance.model.errors import DeviceLost, Unavailable, UsageError
from conformance.model.implementation import Implementation
from conformance.model.op import Op
from conformance.planning.implementations import given_implementation
from conformance.planning.plan import make_plan
from conformance.planning.request import Request
from conformance.planning.selection import Selection
from conformance.planning.settings import Settings
from conformance.planning.subject import Subject
from conformance.planning.trial import InputSet, Trial, one_call_each
from conformance.runner.ledger import Ledger
from conformance.runner.run import run_plan
from conformance.runner.session import Session
from conformance.stored.results import Results
from conformance.worker.parcel import CannotBeSent, Parcel


def check_examples(
    fn: Callable[..., Any] | str, inputs: Inputs, targets: Sequence[str], host: Sequence[str], settings: Settings
) -> Results:
    """The first target is the reference of the others."""
    if not targets:
        raise UsageError("check needs targets: the reference, and those to compare with it")
    implementation = given_implementation(fn)
    name = implementation.name.rpartition(":")[2]
    op = op_with_unknown_outputs(name, _with_fingerprints(examples_from(inputs)), host)
    # The examples are few and alike, so one crash or hang says enough.
    settings = replace(settings, patience=1, in_process=settings.in_process or not _can_be_sent(implementation))

    def request_for(op: Op, targets: Sequence[str]) -> Request:
        return Request(Selection([op], [implementation], targets), settings=settings)

    ledger = Ledger()
    with Pool(settings.in_process) as pool:
        first_look = request_for(op, targets)
        subjects = first_look.selection.subjects()
        pool.announce(subjects)
        outcome = _call_with_each_example(Session(first_look, pool), subjects[0])
        op = with_observed_outputs(op, outcome.observations[0], host)
        # A reference that breaks down has nothing for the others to be compared with.
        run_plan(make_plan(request_for(op, targets[:1] if outcome.breakdown else targets)), ledger, pool)
    return ledger.close()


def _with_fingerprints(examples: Mapping[str, Arguments]) -> dict[str, Arguments]:
    """Many tests may check one function, and a case's id must stand for its inputs."""
    return {f"{name},{digest([arguments])[:8]}": arguments for name, arguments in examples.items()}


def _can_be_sent(implementation: Implementation) -> bool:
    try:
        Parcel.wrap(implementation.source)
    except CannotBeSent as error:
        warnings.warn(f"the callable runs in this process, as {error}", stacklevel=5)
        return False
    return True


def _call_with_each_example(session: Session, subject: Subject) -> Outcome:
    inputs = [InputSet(arguments) for arguments in subject.op.examples.values()]
    trial = Trial(subject.op, Case("examples"), inputs=inputs, calls=(), setup=Setup(), sum_length=1)
    try:
        (step,) = session.executors.of(subject).steps(replace(trial, calls=one_call_each(trial)))
        return step.run()
    except (Unavailable, DeviceLost) as error:
        raise UsageError(f"the target {subject.target} cannot run: {error}") from None
