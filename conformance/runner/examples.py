"""From a callable and example calls to a run: the op is inferred, and then takes the usual path."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from conformance.backends.host_arrays import array_if_tensor, host_tensors
from conformance.backends.lookup import resolve_target
from conformance.declaration.comparisons import validate_comparison
from conformance.declaration.decorators import reference_target
from conformance.declaration.inference import Inputs, examples_from, op_with_unknown_outputs, with_observed_outputs
from conformance.execution.pool import Pool
from conformance.inputs.generate import digest
from conformance.model.call import Arguments, Outcome, Setup
from conformance.model.case import Case
from conformance.model.comparisons import Comparison
from conformance.model.errors import DeviceLost, Unavailable, UsageError, unknown_name
from conformance.model.implementation import Implementation
from conformance.model.leaves import covers, for_each_leaf, is_leaf_name
from conformance.model.op import Op
from conformance.model.result import notice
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
from conformance.runner.varying.learning import with_varied_cases, with_what_the_reference_shows
from conformance.runner.varying.referee import Referee
from conformance.runner.varying.weakness import weak_examples
from conformance.runner.varying.words import refusals, summary
from conformance.stored.results import Results
from conformance.worker.kernel import by_keyword
from conformance.worker.parcel import CannotBeSent, Parcel


@dataclass(frozen=True)
class Check:
    """The arguments of `conformance.check`."""

    fn: Callable[..., Any] | str
    inputs: Inputs
    targets: Sequence[str]
    host: Sequence[str] = ()
    reference: Callable[..., Any] | None = None
    reference_target: str = "numpy"
    vary: bool = False
    keep: Sequence[Any] = ()
    compare: Mapping[str, Comparison] = field(default_factory=dict)


@dataclass(frozen=True)
class Learned:
    op: Op
    targets: Sequence[str]  # those that are worth running
    weaknesses: Sequence[str] = ()  # of the examples


@dataclass(frozen=True)
class Checked:
    results: Results
    summary: str | None  # of what was varied
    warnings: Sequence[str]


def check_examples(check: Check, settings: Settings) -> Checked:
    """With no reference function, the first target is the reference of the others."""
    implementation = given_implementation(check.fn)
    if not check.vary:
        # The examples are few and alike, so one crash or hang says enough.
        settings = replace(settings, patience=1)
    settings = replace(settings, in_process=settings.in_process or not _can_be_sent(implementation))

    ledger = Ledger()
    with Pool(settings.in_process) as pool:
        learned = learn(check, settings, pool)
        op = learned.op
        plan = make_plan(_request(check, settings, op, learned.targets))
        run_plan(plan, ledger, pool)
    results = ledger.close()
    weaknesses = list(learned.weaknesses)
    verdicts = list(results.results)
    words = summary(op, plan, verdicts) if op.pattern else None
    if words and not any(each.executed and each.case not in op.examples for each in verdicts):
        weaknesses.append(f"no varied input was compared, so only the examples were tested\n{words}")
    notices = [notice(text) for text in weaknesses]
    # pytest hides what a passing test prints, and shows its warnings.
    warned = weaknesses or list(filter(None, [refusals(op, plan, verdicts)]))
    return Checked(replace(results, results=[*verdicts, *notices]), words, warned)


def learn(check: Check, settings: Settings, pool: Pool) -> Learned:
    def first_subject(op: Op) -> Subject:
        return _request(check, settings, op, check.targets).selection.subjects()[0]

    op = _first_guess(check, given_implementation(check.fn).name.rpartition(":")[2])
    request = _request(check, settings, op, check.targets)
    subjects = request.selection.subjects()
    pool.announce(subjects)
    outcome = _call_with_each_example(Session(request, pool), subjects[0])
    op = with_observed_outputs(op, outcome.observations[0], check.host)
    if outcome.breakdown and not op.has_reference:
        # A reference that breaks down has nothing for the others to be compared with.
        return Learned(op, check.targets[:1])
    weaknesses = [] if check.vary or outcome.breakdown else list(weak_examples(op, outcome, _marked(pool, subjects[0])))
    op = _with_reference_asked(op, check, lambda op: Referee(first_subject(op), pool, settings.timeout))
    return Learned(op, check.targets, weaknesses)


def _request(check: Check, settings: Settings, op: Op, targets: Sequence[str]) -> Request:
    return Request(Selection([op], [given_implementation(check.fn)], targets), settings=settings)


def _first_guess(check: Check, name: str) -> Op:
    if not check.targets:
        raise UsageError("check needs targets: the reference, and those to compare with it")
    if check.reference is None and check.reference_target != "numpy":
        raise UsageError("reference_target says whose tensors `reference` takes, and there is no reference")
    if check.keep and not check.vary:
        raise UsageError("keep says what vary=True must leave alone, and vary is not set")
    if check.vary and check.reference is None and not resolve_target(check.targets[0]).is_host:
        raise UsageError("vary needs a reference, or a CPU as the first target, to try each input before a device does")
    examples = _with_fingerprints(examples_from(check.inputs, array_if_tensor))
    op = op_with_unknown_outputs(name, examples, [*check.host, *host_tensors(check.inputs)])
    if check.reference is None:
        return op
    if not callable(check.reference):
        raise UsageError(f"reference must be a function, and is {type(check.reference).__name__}")
    names = [each.name for each in op.arguments if not is_leaf_name(each.name)]
    return replace(
        op, reference=by_keyword(check.reference, names), reference_target=reference_target(check.reference_target)
    )


def _with_reference_asked(op: Op, check: Check, referee_of: Callable[[Op], Referee]) -> Op:
    compare = for_each_leaf(check.compare, op.named)
    op = with_what_the_reference_shows(referee_of(replace(op, compare=compare)))
    outputs = [*(each.name for each in op.outputs), *op.shown.overwritten]
    for name in check.compare:
        if not any(covers(name, output) for output in outputs):
            raise unknown_name("output to compare", name, outputs)
    for name, comparison in compare.items():
        validate_comparison(op, op.named[name], comparison)
    return with_varied_cases(referee_of(op), check.keep) if check.vary else op


def _marked(pool: Pool, subject: Subject) -> Sequence[str]:
    group, key = pool.load(subject, pool.seat_for(subject, None))
    mutated: Sequence[str] = group.loaded[key].mutated
    return mutated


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
    inputs = [InputSet(example.read()) for example in subject.op.examples.values()]
    trial = Trial(subject.op, Case("examples"), inputs=inputs, calls=(), setup=Setup(), sum_length=1)
    try:
        (step,) = session.executors.of(subject).steps(replace(trial, calls=one_call_each(trial)))
        return step.run()
    except (Unavailable, DeviceLost) as error:
        raise UsageError(f"the target {subject.target} cannot run: {error}") from None
