"""For each cause: one message that says what is known, and one bundle."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.comparison.picture import picture_of
from conformance.declaration.discovery import own_file
from conformance.declaration.sources import source_text
from conformance.model.argument import Role
from conformance.model.case import Case
from conformance.model.result import Result
from conformance.model.text import counted, short_hash
from conformance.planning.settings import Subject
from conformance.runner.failures.causes import Failure, symptom
from conformance.runner.failures.reproduction import Reproducer, Reproduction
from conformance.runner.failures.separation import separate
from conformance.runner.session import Session
from conformance.stored.bundle import Bundle, Origin, write_bundle
from conformance.worker.environment import describe_environment

SHRINK_SECONDS = 8.0
_MOST_INPUTS_SHOWN = 24


def explain(
    session: Session,
    subject: Subject,
    group: Sequence[Failure],
    history: Sequence[Case],
    seconds: float = SHRINK_SECONDS,
    all_cases_ran: bool = True,
) -> list[Result]:
    """The group's results, all with the bundle, and the first with the whole message."""
    lead = group[0].result
    reproduction = Reproducer(session, subject, group[0], history).reproduce(seconds)
    finding, case = reproduction.finding, reproduction.trial.case
    lines = [finding.message, reproduction.note]
    if all_cases_ran:
        failing = {failure.case.id: failure.case for failure in group}
        passing = [other for other in history if other.id not in failing]
        lines += [_other_outputs(group), separate(subject.op, list(failing.values()), passing, case)]
    lines += [f"Shrunk to {case.id}, from {lead.case}." if case.id != lead.case else None, _inputs(reproduction)]
    message = "\n".join(filter(None, lines))
    bundle = str(write_bundle(_bundle(session, subject, reproduction, message), session.settings.out))
    shares = finding.verdict.shares if finding.verdict else None
    picture = {} if shares is None or not shares.size else picture_of(shares, finding.axes)
    cause = short_hash(tuple(lead.subject), symptom(lead), lead.output)
    results = [failure.result._replace(cause=cause, bundle=bundle) for failure in group]
    return [results[0]._replace(message=message, picture=picture), *results[1:]]


def _other_outputs(group: Sequence[Failure]) -> str | None:
    cases: dict[str | None, set[str]] = {}
    for failure in group:
        cases.setdefault(failure.result.output, set()).add(failure.case.id)
    others = [f"{output} ({counted(len(ids), 'case')})" for output, ids in list(cases.items())[1:]]
    return f"Fails together with {', '.join(others)}." if others else None


def _inputs(reproduction: Reproduction) -> str | None:
    """The failing call's inputs, where they are few enough to read."""
    trial = reproduction.trial
    arguments = trial.data[reproduction.call.data]
    shown = {each.name: np.asarray(arguments[each.name]) for each in trial.op.arguments if each.role is not Role.OUT}
    if sum(value.size for value in shown.values()) > _MOST_INPUTS_SHOWN:
        return None
    words = [f"{name}={np.array2string(value, separator=',', formatter={'all': str})}" for name, value in shown.items()]
    return textwrap.fill("Inputs: " + " ".join("".join(word.split()) for word in words), 100, subsequent_indent="  ")


def _bundle(session: Session, subject: Subject, reproduction: Reproduction, message: str) -> Bundle:
    op, trial, finding, target = subject.op, reproduction.trial, reproduction.finding, str(subject.target)
    order = list(dict.fromkeys([reproduction.call.data, *range(len(trial.data))]))
    expected = [session.expected(subject, trial)[number] for number in order]
    outputs = [output.name for output in trial.present(op.outputs)]
    stages = {name: source_text(own[0].source) for name, own in subject.stages.items() if subject.is_staged}
    origin = Origin(
        op=op.name,
        op_file=own_file(op),
        impl=subject.implementation.name,
        impl_source=source_text(subject.implementation.source),
        stage_sources={name: source for name, source in stages.items() if source},
        target=target,
        mode=subject.mode,
        ranks=session.settings.ranks if op.has_ranks else None,
        timeout=session.settings.timeout,
        case=trial.case.id,
        check=finding.check,
        output=finding.output,
        message=message,
    )
    return Bundle(
        origin,
        data=[trial.data[number] for number in order],
        expected=[{name: each.value(name) for name in outputs if each.knows(name)} for each in expected],
        expected_from=trial.given_by if trial.given else subject.reference_name,
        actual={} if finding.actual is None or finding.output is None else {finding.output: finding.actual},
        calls=[replace(call, data=order.index(call.data)) for call in trial.calls],
        setup=trial.setup,
        longest=trial.longest,
        environment=describe_environment({target: session.pool.devices[target]}),
    )
