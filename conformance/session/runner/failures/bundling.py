"""What goes into the bundle of a failure."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance.declaration.discovery import CATALOGUE, own_file
from conformance.files.bundle import Bundle, Origin, write_bundle
from conformance.files.examples import stored_signature
from conformance.judge.checks.finding import Finding
from conformance.judge.comparison.storage import stored_rules
from conformance.judge.oracles.as_captured import AsCaptured
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.kinds import FromInputs, WithFollowers
from conformance.judge.oracles.stored_outputs import uses_stored_rules
from conformance.session.planning.request import Request
from conformance.session.planning.subject import Subject
from conformance.session.runner.failures.reproduction import Reproduction
from conformance.session.runner.session import Session
from conformance.spec.call import Outputs
from conformance.spec.case import Case
from conformance.spec.errors import DeviceLost, Unavailable, UsageError
from conformance.spec.implementation import Implementation
from conformance.spec.kind import Kind, Provenance
from conformance.spec.result import VALUES
from conformance.workers.loading.sources import join_source, source_text, split_source
from conformance.workers.serving.environment import describe_environment


def bundle_of(session: Session, subject: Subject, reproduction: Reproduction, message: str) -> Bundle:
    trial, finding, target = reproduction.trial, reproduction.finding, str(subject.target)
    order = list(dict.fromkeys([reproduction.call.input_set, *range(len(trial.inputs))]))
    expected: list[Outputs]
    rules, setup = [], trial.setup
    try:
        oracle = session.oracles.consult(subject, trial)
        if finding.contradicts_capture:
            oracle = session.oracles.as_captured(subject, trial, {}) or oracle
        expected_from, expected = oracle.provenance, oracle.values()
        if finding.kind is Kind.SHARED and uses_stored_rules(subject.op):
            pairs = session.oracles.shared_by_reference(subject, trial, reproduction.call.input_set)
            setup = replace(setup, may_share=None if pairs is None else sorted(pairs))
        oracle = oracle.others if isinstance(oracle, WithFollowers) else oracle
        if uses_stored_rules(subject.op) and isinstance(oracle, FromInputs | AsCaptured):
            rules = [stored_rules(oracle.at(Effort.MANY_RUNS).by_input_set[number][0]) for number in order]
    except (UsageError, Unavailable, DeviceLost):
        # A crash is worth keeping even where the reference breaks down too.
        expected_from, expected = Provenance(subject.expected_from.name), [{} for _ in trial.inputs]
    devices = session.executors.pool.devices
    return Bundle(
        origin=_origin(session.request, subject, reproduction, message),
        inputs=[trial.op.packed(trial.inputs[number].arguments) for number in order],
        expected=[trial.op.packed(expected[number]) for number in order],
        expected_from=expected_from,
        actual={} if finding.actual is None or finding.output is None else {finding.output: finding.actual},
        calls=[replace(call, input_set=order.index(call.input_set)) for call in trial.calls],
        setup=setup,
        sum_length=trial.sum_length,
        environment=describe_environment({target: devices[target]} if target in devices else {}),
        rules=rules,
        is_private=subject.op.capture is not None,
    )


def save_case(session: Session, subject: Subject, case: Case, folder: Path, message: str) -> Path:
    """Write a case that has not failed, so that another run can take it."""
    passed = Reproduction(session.trials.of(subject, case), Finding(VALUES, "pass"))
    return write_bundle(bundle_of(session, subject, passed, message), session.request.folder / folder)


def _origin(request: Request, subject: Subject, reproduction: Reproduction, message: str) -> Origin:
    op, implementation, project = subject.op, subject.implementation, request.project
    is_ops_own = implementation.source is None or implementation in op.implementations
    stages: dict[str, Implementation] = {}
    if subject.is_staged:
        for name, configured in subject.stages.configured.items():
            if first := next((each for each in configured if each.runs_on(subject.target)), None):
                stages[name] = first
        stages |= subject.stages.named
    stage_sources = {name: _portable_source(each, request) for name, each in stages.items()}
    out, op_file = (request.folder / request.settings.out).resolve(), own_file(op)
    return Origin(
        op=op.name,
        op_file=None if op_file is None else request.portable(op_file),
        impl=implementation.name,
        impl_source=_portable_source(implementation, request, leave_out=CATALOGUE if is_ops_own else None),
        stage_sources={name: source for name, source in stage_sources.items() if source},
        target=str(subject.target),
        mode=subject.mode,
        ranks=request.settings.ranks if op.has_ranks else None,
        timeout=request.settings.timeout,
        case=reproduction.trial.case.id,
        check=reproduction.finding.check,
        output=reproduction.finding.output,
        message=message,
        project=os.path.join(os.pardir, os.path.relpath(project, out)),  # noqa: PTH118
        is_ops_own=is_ops_own,
        compile_options=_as_json(implementation.compile_options),
        tolerance=implementation.tolerance,
        allowance=subject.allowances,
        sanitize=subject.is_sanitized,
        signature=stored_signature(reproduction.trial.op) if op.has_open_signature else (),
    )


def _portable_source(implementation: Implementation, request: Request, leave_out: Path | None = None) -> str | None:
    if (source := source_text(implementation.source)) is None:
        return None
    place, name = split_source(source)
    if not isinstance(place, Path):
        return source
    return None if leave_out and place.is_relative_to(leave_out) else join_source(place, request.portable(place), name)


def _as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options as JSON values. An object becomes the name of its type, which a replay cannot use."""
    parsed: dict[str, Any] = json.loads(json.dumps(dict(options), default=lambda value: f"<{type(value).__name__}>"))
    return parsed
