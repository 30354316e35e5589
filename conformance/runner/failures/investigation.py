"""For each cause: shrink its failure, find the calls that it needs, write its bundle, and say what is known."""

import textwrap
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.comparison.picture import picture_of
from conformance.declaration.discovery import CATALOGUE
from conformance.declaration.sources import source_text
from conformance.model.argument import Role
from conformance.model.call import Call, Purpose
from conformance.model.case import Case
from conformance.model.errors import Unavailable, UsageError
from conformance.model.result import TIMEOUT, Result
from conformance.model.text import counted, short_hash
from conformance.runner.checks import Finding
from conformance.runner.environment import describe_environment
from conformance.runner.failures.causes import Failure, symptom
from conformance.runner.failures.separation import separate
from conformance.runner.failures.shrink import Shrinker
from conformance.runner.schedule import space_of
from conformance.runner.session import Session
from conformance.runner.settings import Subject
from conformance.runner.trial import Trial, make_trial, with_repeats
from conformance.stored.bundle import Bundle, Origin, write_bundle

SHRINK_SECONDS = 8.0
_MOST_INPUTS_SHOWN = 24


@dataclass(frozen=True)
class _Reproduction:
    trial: Trial  # its calls end with the failing one
    finding: Finding
    note: str | None = None

    @property
    def call(self) -> Call:
        """A failure among the added repeats counts as one of the call that they repeat."""
        return self.trial.calls[min(self.finding.call, len(self.trial.calls) - 1)]


class Investigation:
    """`history` holds the cases that the subject ran, in order."""

    def __init__(self, session: Session, subject: Subject, group: Sequence[Failure], history: Sequence[Case]) -> None:
        self._session, self._subject, self._group, self._history = session, subject, group, history
        self._lead = group[0]

    def explain(self, shrink_seconds: float = SHRINK_SECONDS, all_cases_ran: bool = True) -> list[Result]:
        """The group's results, all with the bundle, and the first with the whole message."""
        lead = self._lead.result
        reproduction = self._reproduce(shrink_seconds)
        finding, case = reproduction.finding, reproduction.trial.case
        shrunk = f"Shrunk to {case.id}, from {lead.case}." if case.id != lead.case else None
        across_cases = [self._other_outputs(), self._separation(case)] if all_cases_ran else []
        message = "\n".join(
            filter(None, [finding.message, reproduction.note, *across_cases, shrunk, _inputs_of(reproduction)])
        )
        bundle = str(write_bundle(self._bundle(reproduction, message), self._session.settings.out))
        shares = finding.verdict.shares if finding.verdict else None
        picture = {} if shares is None or not shares.size else picture_of(shares, finding.axes)
        cause = short_hash(lead.op, lead.impl, lead.target, lead.mode, lead.stage, self._symptom, lead.output)
        results = [failure.result._replace(cause=cause, bundle=bundle) for failure in self._group]
        return [results[0]._replace(message=message, picture=picture), *results[1:]]

    @property
    def _symptom(self) -> tuple[str, str]:
        return symptom(self._lead.result.check, self._lead.result.message)

    def _trial(self, case: Case) -> Trial:
        return make_trial(self._subject.op, case, self._session.settings)

    def _run(self, trial: Trial) -> Finding | None:
        """The same failure, if the kernel shows it on this trial."""
        lead = self._lead.result
        try:
            findings = self._session.findings(self._subject, trial)
        except (Unavailable, UsageError):
            return None
        failures = (finding for finding in findings if finding.status == "fail")
        same = (
            f
            for f in failures
            if (f.stage, f.output, symptom(f.check, f.message)) == (lead.stage, lead.output, self._symptom)
        )
        return min(same, key=lambda finding: finding.call, default=None)

    def _reproduce(self, shrink_seconds: float) -> _Reproduction:
        lead, settings = self._lead, self._session.settings
        recorded = Finding(lead.result.check, "fail", lead.result.output, message=lead.result.message)
        is_hang = lead.result.check == TIMEOUT
        if is_hang and settings.timeout > shrink_seconds / 2:
            return _Reproduction(self._trial(lead.case), recorded)
        seen: dict[str, Finding] = {}

        def fails(case: Case) -> bool:
            try:
                found = self._run(self._trial(case))
            except UsageError:
                return False
            seen.update({case.id: found} if found else {})
            return found is not None

        case = lead.case
        if case.path is None:
            deadline = time.monotonic() + shrink_seconds - (settings.timeout if is_hang else 0)
            case = Shrinker(space_of(self._subject, settings), fails, deadline).shrink(case)
        if case.id not in seen:
            fails(case)
        for trial, note in self._candidates(case, seen.get(case.id)):
            # A replay starts in a new worker, so only a new worker shows which earlier calls the failure needs.
            self._session.pool.group_for(self._subject).stop()
            repeated = replace(trial, calls=with_repeats(trial.calls, trial.data), expectations=trial.expectations)
            if finding := self._run(repeated):
                return _Reproduction(trial, finding, note if finding.call else None)
        note = "It did not happen again in a new worker, so the bundle may not show it."
        return _Reproduction(self._trial(case), seen.get(case.id, recorded)._replace(call=0), note)

    def _candidates(self, case: Case, finding: Finding | None) -> Iterator[tuple[Trial, str | None]]:
        """Sequences that may show the failure, the shortest first."""
        trial = self._trial(case)
        needs_state = "The same inputs pass as a first call, so the kernel keeps something from an earlier call."
        if finding is not None:
            failing = trial.calls[finding.call]
            yield _sequence([(trial, [replace(failing, purpose=Purpose.FIRST)])]), None
            if finding.call:
                yield _sequence([(trial, trial.calls[: finding.call + 1])]), needs_state
        yield trial, needs_state if finding else None
        original = trial if case is self._lead.case else self._trial(self._lead.case)
        if original is not trial:
            yield original, None
        earlier = self._history[: next((n for n, other in enumerate(self._history) if other.id == original.case.id), 0)]
        if earlier and not self._subject.is_staged:
            before = [self._trial(other) for other in {other.id: other for other in (earlier[0], earlier[-1])}.values()]
            note = "It passes in a new worker, and fails after other cases: the kernel keeps something from them."
            yield _sequence([*((other, other.calls[:1]) for other in before), (original, original.calls)]), note

    def _other_outputs(self) -> str | None:
        cases: dict[str | None, set[str]] = {}
        for failure in self._group:
            cases.setdefault(failure.result.output, set()).add(failure.case.id)
        others = [f"{output} ({counted(len(ids), 'case')})" for output, ids in list(cases.items())[1:]]
        return f"Fails together with {', '.join(others)}." if others else None

    def _separation(self, shrunk: Case) -> str | None:
        failing = {failure.case.id: failure.case for failure in self._group}
        passing = [case for case in self._history if case.id not in failing]
        return separate(self._subject.op, list(failing.values()), passing, shrunk)

    def _bundle(self, reproduction: _Reproduction, message: str) -> Bundle:
        subject, trial, finding = self._subject, reproduction.trial, reproduction.finding
        op, source = subject.op, subject.implementation.source
        failing = reproduction.call.data
        order = [failing, *(number for number in range(len(trial.data)) if number != failing)]
        expected = self._session.expected(subject, trial)
        outputs = [output.name for output in op.outputs if trial.data[0].get(output.name, ...) is not None]
        origin = Origin(
            op.name,
            None if op.file is None or op.file.is_relative_to(CATALOGUE) else str(op.file),
            subject.implementation.name,
            source_text(source),
            {name: text for name, own in subject.stages.items() if op.wiring and (text := source_text(own[0].source))},
            str(subject.target),
            subject.mode,
            self._session.settings.ranks if op.has_ranks else None,
            self._session.settings.timeout,
            trial.case.id,
            finding.check,
            finding.output,
            message,
        )
        return Bundle(
            origin,
            [trial.data[number] for number in order],
            [
                {name: expected[number].value(name) for name in outputs if expected[number].knows(name)}
                for number in order
            ],
            trial.given_by if trial.given else subject.reference_name,
            {} if finding.actual is None or finding.output is None else {finding.output: finding.actual},
            [replace(call, data=order.index(call.data)) for call in trial.calls],
            trial.setup,
            trial.longest,
            describe_environment({str(subject.target): self._session.pool.devices[str(subject.target)]}),
        )


def _inputs_of(reproduction: _Reproduction) -> str | None:
    """The failing call's inputs, where they are few enough to read."""
    trial = reproduction.trial
    arguments = trial.data[reproduction.call.data]
    shown = {each.name: np.asarray(arguments[each.name]) for each in trial.op.arguments if each.role is not Role.OUT}
    if sum(value.size for value in shown.values()) > _MOST_INPUTS_SHOWN:
        return None
    words = [f"{name}={np.array2string(value, separator=',', formatter={'all': str})}" for name, value in shown.items()]
    return textwrap.fill("Inputs: " + " ".join("".join(word.split()) for word in words), 100, subsequent_indent="  ")


def _sequence(parts: Sequence[tuple[Trial, Sequence[Call]]]) -> Trial:
    """One trial that makes some calls of several in turn, and holds only the inputs that they use."""
    used = list(dict.fromkeys((trial, call.data) for trial, calls in parts for call in calls))
    last = parts[-1][0]
    return replace(
        last,
        data=[trial.data[number] for trial, number in used],
        calls=[replace(call, data=used.index((trial, call.data))) for trial, calls in parts for call in calls],
        given=[trial.given[number] if trial.given else {} for trial, number in used] if last.given else (),
        longest=max(trial.longest for trial, _ in parts),
        expectations={},
    )
