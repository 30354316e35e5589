"""From a callable and example calls to a run: the op is inferred, and then takes the usual path."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from conformance.backends.lookup import resolve_target
from conformance.declaration.comparisons import validate_allowances, validate_comparison
from conformance.declaration.decorators import reference_target
from conformance.declaration.given_calls import Inputs, Reading, read_calls
from conformance.declaration.open_signature import op_with_unknown_outputs, with_gradients_of, with_observed_outputs
from conformance.files.config import Config
from conformance.files.files import write_file
from conformance.files.results import Results
from conformance.infer.declaration_text import guess_files
from conformance.infer.hints import hints_of
from conformance.infer.inference import Inferred, Stated, infer
from conformance.infer.outputs import with_floats_that_it_takes, with_what_the_reference_shows
from conformance.infer.refusals import VetterWithRefusals
from conformance.infer.weakness import only_a_status, weak_examples
from conformance.session.planning.implementations import given_implementation
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Settings
from conformance.session.planning.subject import NUMPY, Subject
from conformance.session.planning.trial import InputSet, Trial
from conformance.session.runner.ledger import Ledger
from conformance.session.runner.progress import Progress, no_progress
from conformance.session.runner.run import run_plan, summaries
from conformance.session.runner.session import Session
from conformance.session.runner.summary import refusals
from conformance.session.runner.vetter import Vetter
from conformance.spec.argument import Role
from conformance.spec.call import Call, Observation, Outcome, Purpose
from conformance.spec.case import Case
from conformance.spec.comparisons import Allowance, Comparison
from conformance.spec.domain import Domain
from conformance.spec.dtypes import BFLOAT16, is_float
from conformance.spec.errors import CannotBeSent, DeviceLost, Inconclusive, Unavailable, UsageError, unknown_name
from conformance.spec.leaves import Leaf, covers, flatten, for_each_leaf
from conformance.spec.op import Op
from conformance.spec.placeholders import PAIRS, Window
from conformance.spec.result import KNOWN, Result
from conformance.spec.text import file_name, listed
from conformance.workers.execution.pool import Pool
from conformance.workers.serving.binding import Binding, positional_names, signature_of
from conformance.workers.serving.layers import framework_of_layer, in_the_floats_of_its_inputs


@dataclass(frozen=True)
class Check:
    """The arguments of `conformance.check`."""

    fn: Callable[..., Any] | str
    inputs: Inputs
    targets: Sequence[str]
    host: Sequence[str] = ()
    scratch: Sequence[str] = ()
    reference: Callable[..., Any] | None = None
    reference_target: str = "numpy"
    vary: bool = False
    keep: Sequence[str] = ()
    domains: Mapping[str, Domain] = field(default_factory=dict)
    trust_refusals: bool = False
    allowance: Mapping[str, Allowance] = field(default_factory=dict)
    compare: Mapping[str, Comparison] = field(default_factory=dict)
    config: Config = field(default_factory=Config)  # only what a build of a device's sources needs


@dataclass(frozen=True)
class Learned:
    op: Op
    targets: Sequence[str]  # those that are worth running
    weaknesses: Sequence[str] = ()  # of the examples
    shortfalls: Sequence[str] = ()  # what the examples ask for, and cannot be tested
    is_interpreted: bool = False


@dataclass(frozen=True)
class Checked:
    results: Results
    summary: str | None  # of what was varied
    warnings: Sequence[str]
    guess: str | None = None  # where the guessed declaration is, if the verdict may rest on it


def check_examples(check: Check, settings: Settings, progress: Progress = no_progress) -> Checked:
    """Run one `check`. With no reference function, the first target is the reference of the others."""
    if not check.vary:
        # The examples are few and alike, so one crash or hang says enough.
        settings = replace(settings, patience=1)
    try:
        return _checked(check, settings, progress)
    except CannotBeSent as error:
        checked = _checked(check, replace(settings, in_process=True), progress)
        return replace(checked, warnings=[f"the check runs in this process, as {error}", *checked.warnings])


def _checked(check: Check, settings: Settings, progress: Progress) -> Checked:
    ledger = Ledger()
    with Pool(settings.in_process, mirrors=True) as pool:
        learned = learn(check, settings, pool)
        if check.vary and _only_reads_shared_memory(learned.op):
            # Varied cases give such tensors values and memory of their own. The examples run as they are, too.
            run_plan(make_plan(_request(check, settings, learned.op, learned.targets)), ledger, pool)
            ledger, as_given = Ledger(), ledger.close()
            ledger.absorb(as_given)
            learned = learn(check, settings, pool, keeps_sharing=False)
        op, inferred = learned.op, None
        if check.vary and len(learned.targets) == len(check.targets):
            progress(f"inferring {op.name}", 0, None)
            inferred = inferred_for(check, settings, pool, learned)
            op = inferred.op
        plan = make_plan(_request(check, settings, op, learned.targets))
        run_plan(plan, ledger, pool, progress)
    verdicts = list(ledger.results)
    for shortfall in (*learned.shortfalls, *_unchecked_gradients(op, verdicts)):
        ledger.add_shortfall(shortfall)
    for weakness in learned.weaknesses:
        ledger.add_notice(weakness)
    # pytest hides what a passing test prints, and shows its warnings.
    warned = learned.weaknesses or list(filter(None, [refusals(op, [task.case for task in plan.tasks], verdicts)]))
    results = _without_stale_entries(ledger.close())
    is_in_question = ledger.has_failure or any(run.gaps for run in results.runs)
    guess = _saved(inferred, plan.request) if inferred and is_in_question else None
    return Checked(results, next(summaries(plan, verdicts), None), warned, guess)


def inferred_for(check: Check, settings: Settings, pool: Pool, learned: Learned) -> Inferred:
    has_a_framework = any(resolve_target(each) != NUMPY for each in check.targets)
    stated = Stated(check.keep, check.domains, missing_dtypes=() if has_a_framework else [BFLOAT16])
    op = replace(learned.op, shown=replace(learned.op.shown, includes_refusals=check.trust_refusals))
    subjects, timeout = _request(check, settings, op, check.targets).selection.subjects(), settings.timeout
    vetter = VetterWithRefusals(subjects, pool, timeout) if check.trust_refusals else Vetter(subjects[0], pool, timeout)
    interpreted = Vetter(subjects[0], pool, timeout, kernel=subjects[0]) if learned.is_interpreted else None
    return infer(vetter, stated, hints_of(check.reference, check.fn), interpreted)


def _saved(inferred: Inferred, request: Request) -> str | None:
    folder = request.folder / request.settings.out / "guesses" / file_name(inferred.op.name)
    try:
        for name, contents in guess_files(inferred).items():
            write_file(folder / name, contents)
    except UsageError:  # the verdict does not need it
        return None
    return f"The guessed contract is in {request.shown(folder / 'op.py')}."


def learn(check: Check, settings: Settings, pool: Pool, keeps_sharing: bool = True) -> Learned:
    op = _first_guess(check, settings, keeps_sharing)
    request = _request(check, settings, op, check.targets)
    subjects = request.selection.subjects()
    pool.announce(subjects)
    outcome = _call_with_each_example(Session(request, pool), subjects[0])
    op = with_observed_outputs(op, outcome.observations[0], check.host)
    if outcome.breakdown and not op.has_reference:
        # A reference that breaks down has nothing for the others to be compared with.
        return Learned(op, check.targets[:1])
    is_plain = not (check.vary or outcome.breakdown)
    weaknesses = list(weak_examples(op, outcome, _marked(pool, subjects[0]))) if is_plain else []
    shortfalls = list(filter(None, [only_a_status(op, outcome)])) if is_plain else []
    vetter_of = partial(_vetter, check, settings, pool)
    op = replace(op, compare=for_each_leaf(check.compare, op.named))
    op = with_floats_that_it_takes(op, vetter_of) if op.has_reference else op
    op, untracked = _with_gradients(with_what_the_reference_shows(vetter_of(op)), outcome)
    if untracked:
        shortfalls.append(
            f"the gradient of {listed(untracked)} cannot be checked, as the op works in place, "
            "or it is complex or overlaps another argument. Pass it detached."
        )
    op = replace(
        _with_comparisons(op, check.compare), allowance=for_each_leaf(check.allowance, op.named) or check.allowance
    )
    validate_allowances(
        replace(op, arguments=tuple(replace(each, role=Role.IN_OUT) for each in op.tensors)), op.allowance
    )
    is_interpreted = any(each.was_interpreted for each in outcome.observations[0])
    return Learned(op, check.targets, weaknesses, shortfalls, is_interpreted)


def _request(check: Check, settings: Settings, op: Op, targets: Sequence[str]) -> Request:
    return Request(Selection([op], [given_implementation(check.fn)], targets, config=check.config), settings=settings)


def _vetter(check: Check, settings: Settings, pool: Pool, op: Op) -> Vetter:
    return Vetter(_request(check, settings, op, check.targets).selection.subjects()[0], pool, settings.timeout)


def _first_guess(check: Check, settings: Settings, keeps_sharing: bool) -> Op:
    if not check.targets:
        raise UsageError("check needs targets: the reference, and those to compare with it")
    if check.reference is None and check.reference_target != "numpy":
        raise UsageError("reference_target says whose tensors `reference` takes, and there is no reference")
    if (check.keep or check.domains or check.trust_refusals) and not check.vary:
        raise UsageError("keep, domains and trust_refusals say what vary=True may change, and vary is not set")
    if check.vary and check.reference is None and not resolve_target(check.targets[0]).is_host:
        raise UsageError("vary needs a reference, or a CPU as the first target, to try each input before a device does")
    if not (check.reference is None or callable(check.reference)):
        raise UsageError(f"reference must be a function, and is {type(check.reference).__name__}")
    names = max((positional_names(each) for each in (check.reference, check.fn) if callable(each)), key=len, default=[])
    defaults = _shared_defaults(check.fn, check.reference) if check.vary else {}
    given = read_calls(check.inputs, Reading(names, check.host, settings.most_input_bytes, keeps_sharing, defaults))
    name = given_implementation(check.fn).name.rpartition(":")[2]
    op = op_with_unknown_outputs(name, given, check.host, check.scratch)
    if check.reference is None:
        return op
    try:
        binding = Binding(check.reference, op.name, op.arguments, has_open_signature=True)
    except UsageError as error:
        raise UsageError(f"the reference does not take the example: {error}") from None
    function, target = check.reference, check.reference_target
    if framework := framework_of_layer(function):
        function, target = in_the_floats_of_its_inputs(function), framework if target == "numpy" else target
    return replace(op, reference=partial(binding.call, function), reference_target=reference_target(target))


def _shared_defaults(kernel: object, reference: object) -> dict[str, Any]:
    """Return the defaults that the kernel and the reference share.

    An example that leaves an argument out is no evidence that it must keep its default.
    """
    if not (callable(kernel) and callable(reference)):
        return {}
    ours, theirs = (
        {
            name: each.default
            for name, each in signature_of(function).parameters.items()
            if each.kind != each.POSITIONAL_ONLY
        }
        for function in (kernel, reference)
    )
    plain = {
        name: value
        for name, value in theirs.items()
        if all(isinstance(each, int | float | str | None) for each in flatten(name, value).values())
    }
    return {name: value for name, value in plain.items() if repr(ours.get(name)) == repr(value)}


def _with_gradients(op: Op, outcome: Outcome) -> tuple[Op, list[str]]:
    """Return the op with the gradients that its examples require, and the tensors whose gradient cannot be had."""
    tracked = dict.fromkeys(name for example in op.examples.values() for name in example.tracked)
    plain = [
        name for name in tracked if name in op.named and op.named[name].role is Role.IN and not name.endswith(PAIRS)
    ]
    numbers = {name for seen in outcome.observations[0] for name in seen.numbers}
    results = {name: dtype for each in op.shown.returned_dtypes.values() for name, dtype in each.items()}
    floats = [name for name, dtype in results.items() if is_float(dtype) and name not in numbers]
    if not floats and any(each.is_output for each in op.tensors):
        plain = []
    return with_gradients_of(op, plain, floats), [name for name in tracked if name not in plain]


def _unchecked_gradients(op: Op, results: Sequence[Result]) -> Iterator[str]:
    checked = {each.output for each in results if each.executed}
    if names := [each.gradient_of or "" for each in op.gradients if each.name not in checked]:
        yield f"no gradient of {listed(names)} was compared. Name a target that has autograd, or pass it detached."


def _with_comparisons(op: Op, by_name: Mapping[str, Comparison]) -> Op:
    outputs = [*(each.name for each in op.outputs), *op.shown.overwritten]
    for name in by_name:
        if not any(covers(name, output) for output in outputs):
            raise unknown_name("output to compare", name, outputs)
    op = replace(op, compare=for_each_leaf(by_name, outputs))
    for name, comparison in op.compare.items():
        validate_comparison(op, op.named[name], comparison)
    return op


def _only_reads_shared_memory(op: Op) -> bool:
    shared = set()
    for arguments in (example.read() for example in op.examples.values()):
        for path, part in (each for name, value in arguments.items() for each in flatten(name, value).items()):
            if isinstance(part, Window) or (isinstance(part, Leaf) and part.name != path):
                shared.add(part.base if isinstance(part, Window) else part.name)
    return bool(shared) and not any(op.named[name].is_output for name in shared)


def _without_stale_entries(results: Results) -> Results:
    """Return the results without the reports on known failures.

    One check cannot tell that a known failure is gone, as another check of the same kernel may still have it.
    """
    runs = [replace(run, known_failures=()) for run in results.runs]
    return Results(runs, [each for each in results.results if each.check != KNOWN])


def _marked(pool: Pool, subject: Subject) -> Sequence[str]:
    group, key = pool.load(subject, pool.worker_key_for(subject, None))
    mutated: Sequence[str] = group.loaded[key].mutated
    return mutated


def _call_with_each_example(session: Session, subject: Subject) -> Outcome:
    observations: list[Observation] = []
    for example in subject.op.examples.values():
        calls = [Call(0, Purpose.FIRST)]
        trial = Trial(subject.op, Case("examples"), [InputSet(example.read())], calls, example.setup, sum_length=1)
        try:
            (step,) = session.executors.of(subject).steps(trial)
            outcome = step.run()
        except (Unavailable, DeviceLost) as error:
            raise Inconclusive(f"the target {subject.target} cannot run: {error}") from None
        observations += outcome.observations[0]
        if outcome.breakdown:
            break
    return Outcome({0: observations}, outcome.breakdown)
