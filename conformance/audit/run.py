"""The audit of one op."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from conformance.audit.examiner import AuditCall, Examiner
from conformance.audit.faults import SeededFault, generic_faults
from conformance.audit.idle import idle_inputs, idle_outputs
from conformance.audit.mutants import Mutant, ReferenceSource
from conformance.cases.plan import plan_cases
from conformance.cases.probing import kinds_left_to_probe
from conformance.cases.space import Space
from conformance.judge.oracles.choice import Oracles
from conformance.session.planning.constants.sources import constants_of_reference
from conformance.session.planning.settings import Settings
from conformance.session.planning.stored_cases import stored_cases
from conformance.session.planning.subject import NUMPY, Subject
from conformance.session.planning.trial import Trial
from conformance.session.runner.progress import Progress
from conformance.session.runner.trials import Trials
from conformance.spec.call import Outputs
from conformance.spec.case import Case
from conformance.spec.errors import Rejected, UsageError
from conformance.spec.implementation import REFERENCE, Implementation
from conformance.spec.op import Op
from conformance.workers.execution.executors import Executors
from conformance.workers.execution.pool import Pool

FORMAT = 1


@dataclass(frozen=True)
class AuditFinding:
    kind: str  # unexercised, constant, irrelevant, mutant or fault
    message: str
    argument: str | None
    file: str
    line: int


@dataclass
class Audit:
    cases: int
    faults: int = 0
    caught: int = 0
    findings: list[AuditFinding] = field(default_factory=list)
    equivalent: list[AuditFinding] = field(default_factory=list)
    not_tried: list[str] = field(default_factory=list)  # the kinds of input that only `--probe` adds


def audit_op(op: Op, files: Sequence[Path], settings: Settings, progress: Progress) -> Audit:
    body = op.reference or op.wiring
    if body is None:
        raise UsageError(f"{op.name} has no NumPy reference to audit")
    if op.has_ranks and not files and settings.ranks is None:
        settings = replace(settings, ranks=2)
    cases = (
        stored_cases(files)
        if files
        else plan_cases(Space(op, ranks=settings.ranks or 1), settings.level, sources=[constants_of_reference(op)])
    )
    examiner = Examiner(list(_trials(op, cases, settings)), settings.timeout)
    # The reference has no backward pass of its own to mutate.
    op = op.forward
    source = ReferenceSource(body)
    audit = Audit(len(cases), not_tried=[] if files else kinds_left_to_probe(op))

    def finding(kind: str, message: str, argument: str | None, line: int) -> AuditFinding:
        place = f"{op.file}:{line}: {source.lines[line - 1].strip()}"
        return AuditFinding(kind, f"{message}\n  {place}", argument, str(op.file), line)

    for kind, message, argument in (*idle_outputs(op, examiner.samples), *idle_inputs(op, examiner)):
        audit.findings.append(finding(kind, message, argument, source.line_of(argument)))
    # A graph's stages are ops, each with an audit of its own.
    faults = [*(source.mutants() if op.reference else ()), *generic_faults(op)]
    for number, fault in enumerate(faults):
        progress(f"auditing {op.name}", number, len(faults))
        if isinstance(fault, Mutant):
            kernel, reason = _mutated(op, fault), source.reason_for_mutant(fault)
            message = f"No case tells `{fault.original}` from `{fault.replacement}`"
            missed = finding("mutant", message + (f": {fault.meaning}." if fault.meaning else "."), None, fault.line)
        else:
            kernel, reason = partial(_with_fault, fault), source.reason_for_fault(fault.name)
            message = f"No case catches a kernel that {fault.description} ({fault.name})."
            missed = finding("fault", message, fault.argument, source.line_of(fault.argument))
        audit.faults += 1
        if reason:
            audit.equivalent.append(replace(missed, message=reason))
        elif examiner.catches(kernel, is_mutant=isinstance(fault, Mutant)):
            audit.caught += 1
        else:
            audit.findings.append(missed)
    return audit


def _trials(op: Op, cases: Sequence[Case], settings: Settings) -> Iterator[Trial]:
    """Yield the trial of each case. One that the op does not promise counts only if its reference takes it."""
    with Pool(in_process=True) as pool:
        trials = Trials(pool, Oracles(Executors(pool, settings), settings), settings)
        subject = Subject(op, Implementation(REFERENCE), NUMPY)
        for case in cases:
            with suppress(Rejected):
                yield trials.of(subject, case)


def _mutated(op: Op, mutant: Mutant) -> Callable[[AuditCall], Outputs]:
    mutated = replace(op, reference=mutant.build())
    return lambda sample: sample.run(mutated, sample.arguments)


def _with_fault(fault: SeededFault, sample: AuditCall) -> Outputs:
    outputs = sample.run(sample.trial.op, fault.on_inputs(sample.arguments)) if fault.on_inputs else sample.outputs
    return fault.on_outputs(sample.arguments, outputs) if fault.on_outputs else outputs
