"""For each cause of failure: one message that says what is known, and one bundle."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from conformance.files.bundle import read_origin, write_bundle
from conformance.judge.comparison.picture import picture_of
from conformance.session.planning.schedule import space_of
from conformance.session.planning.subject import Subject
from conformance.session.runner.entry import Entry, Slot
from conformance.session.runner.failures.bundling import bundle_of
from conformance.session.runner.failures.causes import Failure, group_by_cause, symptom
from conformance.session.runner.failures.departure import departure
from conformance.session.runner.failures.remedies import remedies, worst_case
from conformance.session.runner.failures.reproduction import Reproducer, Reproduction
from conformance.session.runner.failures.separation import separate
from conformance.session.runner.labels import message_of, tf32_hint
from conformance.session.runner.progress import Progress, no_progress
from conformance.session.runner.session import Session
from conformance.session.runner.vetted_trials import origin_of
from conformance.spec.argument import Role
from conformance.spec.call import Fill
from conformance.spec.case import GIVEN, RECORDED, Case
from conformance.spec.errors import Rejected, UsageError
from conformance.spec.kind import Kind
from conformance.spec.leaves import Leaf, is_leaf_name
from conformance.spec.placeholders import Window, is_omitted
from conformance.spec.result import TIMEOUT, VALUES, Result
from conformance.spec.text import counted, listed, short_hash

_SHRINK_SECONDS, _SHRINK_SECONDS_IN_ALL = 8.0, 60.0
_MOST_INPUTS_SHOWN = 24


class Explainer:
    """Groups, shrinks and bundles the failures among the cases that it is told of.

    The command line asks it to explain at the end, and pytest after each case.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._history: dict[Subject, list[Case]] = {}
        self._failures: dict[Subject, list[Failure]] = {}
        self._entries: dict[Slot, Entry] = {}
        self._explained: dict[tuple[object, ...], Result] = {}
        #: The folders that have been written, the latest last.
        self.bundles: list[Path] = []

    def note(self, subject: Subject, case: Case, entry: Entry) -> None:
        case = entry.case or case
        if any(result.executed for result in entry.results):
            self._history.setdefault(subject, []).append(case)
        for position, result in enumerate(entry.results):
            if result.status == "fail":
                self._failures.setdefault(subject, []).append(Failure(result, case, position))
                self._entries[Slot(subject.key, case.id)] = entry

    def explain(self, all_cases_ran: bool, progress: Progress = no_progress) -> Iterator[Entry]:
        """Yield the entries that have failed since the last call, with their causes and bundles added."""
        causes = [
            (subject, group) for subject, found in self._failures.items() for group in group_by_cause(subject.op, found)
        ]
        entries, self._entries, self._failures = self._entries, {}, {}
        for number, (subject, group) in enumerate(causes):
            progress(f"shrinking a failure of {subject.op.name}", number, len(causes))
            seconds = min(_SHRINK_SECONDS, _SHRINK_SECONDS_IN_ALL / len(causes))
            changed = {}
            for failure, result in zip(group, self._results(subject, group, seconds, all_cases_ran), strict=True):
                slot = Slot(subject.key, failure.case.id)
                results = list(entries[slot].results)
                results[failure.position] = result
                changed[slot] = entries[slot] = replace(entries[slot], results=results)
            yield from changed.values()

    def _results(self, subject: Subject, group: Sequence[Failure], seconds: float, all_cases_ran: bool) -> list[Result]:
        """Return the results of one cause. The first gets the whole message, and the others point to its bundle."""
        results = [failure.result for failure in group]
        keys = [(subject, symptom(result), result.output) for result in results]
        lead = next((self._explained[key] for key in keys if key in self._explained), None)
        if lead is None or all_cases_ran:
            lead = results[0] = self._explained_lead(subject, group, seconds, all_cases_ran)
        self._explained |= dict.fromkeys(keys, lead)
        return [result._replace(cause=lead.cause, bundle=lead.bundle) for result in results]

    def _explained_lead(
        self, subject: Subject, group: Sequence[Failure], seconds: float, all_cases_ran: bool
    ) -> Result:
        lead, history = group[0].result, self._history[subject]
        reproducer = Reproducer(self._session, subject, group[0], history)
        try:
            reproduction = reproducer.reproduce(seconds)
        except Rejected as error:  # a reference that reads stray memory may take an input only once
            return lead._replace(message=f"{lead.message}\nThere is no bundle: on a second try, {error}.")
        finding, case = reproduction.whole or reproduction.finding, reproduction.trial.case
        described = message_of(self._session.request, subject, case, finding) if finding.message else lead.message
        lines = [described, None if finding.kind is Kind.TF32 else _about_tf32(subject, group), reproduction.note]
        if all_cases_ran:
            failing = {failure.case.id: failure.case for failure in group}
            passing = [other for other in history if other.id not in failing]
            lines += [_other_outputs(group), separate(subject.op, list(failing.values()), passing, case)]
        if case.id != lead.case:
            lines.append(f"Shrunk to {case.id}, from {lead.case}.")
        if origin := origin_of(subject.op, case):
            is_as_made = GIVEN in case.tags and not _our_change(reproduction)
            lines.append(f"The program made {'this call' if is_as_made else 'a call like this'} {origin}.")
        if GIVEN in case.tags:
            lines.append(_our_change(reproduction))
        lines += [worst_case(group, finding), _inputs(reproduction)]
        if any(GIVEN in failure.case.tags for failure in group) and subject.op.is_a_step(case):
            lines.append("An example fails too, as it was given.")
        elif subject.op.is_a_step(case):
            space = space_of(subject, self._session.settings)
            fails = (lambda _: True) if lead.check == TIMEOUT else partial(reproducer.fails_on, case)
            lines.append(departure(space, reproduction.trial, fails, self._session.settings.seed))
        elif RECORDED in case.tags and case.path:
            lines.append(read_origin(case.path).message)
        lines += remedies(self._session, subject, group, finding, all_cases_ran)
        message, bundle = "\n".join(filter(None, lines)), None
        try:
            contents = bundle_of(self._session, subject, reproduction, message)
            self.bundles.append(write_bundle(contents, self._session.request.folder / self._session.settings.out))
            bundle = self._session.request.shown(self.bundles[-1])
        except UsageError as error:
            message += f"\nThere is no bundle: {error}."
        shares = finding.verdict.shares if finding.verdict else None
        return lead._replace(
            message=message,
            cause=short_hash(tuple(lead.subject), *symptom(lead), lead.output),
            bundle=bundle,
            picture={} if shares is None or not shares.size else picture_of(shares, finding.axes),
        )


def _about_tf32(subject: Subject, group: Sequence[Failure]) -> str | None:
    """Return the hint about TF32, if most failures look like it. One that is shrunk to a few elements cannot tell."""
    alike = [each.result for each in group if (each.result.check, each.result.kind) == (VALUES, Kind.TF32)]
    return tf32_hint(subject.target, alike[0].reduced_precision or ()) if 2 * len(alike) > len(group) else None


def _our_change(reproduction: Reproduction) -> str | None:
    """How the failing call of a given case differs from the call that was given."""
    trial, call = reproduction.trial, reproduction.call
    is_as_given = trial.inputs[call.input_set].is_example or reproduction.whole
    changes = [] if is_as_given else ["its data is another example's, or moved by one place"]
    if call.fill is not Fill.AS_GIVEN and (outs := [each.name for each in trial.op.tensors if each.role is Role.OUT]):
        filling = "zeros" if call.fill is Fill.ZEROS else "poison"
        changes.append(f"{listed(outs)} held {filling}, as the reference does not read the old values")
    return f"We changed the call: {'; '.join(changes)}." if changes else None


def _other_outputs(group: Sequence[Failure]) -> str | None:
    cases: dict[str | None, set[str]] = {}
    for failure in group:
        cases.setdefault(failure.result.output, set()).add(failure.case.id)
    others = [f"{output} ({counted(len(ids), 'case')})" for output, ids in list(cases.items())[1:]]
    return f"Fails together with {', '.join(others)}." if others else None


def _inputs(reproduction: Reproduction) -> str | None:
    """The failing call's inputs, where they are few enough to read."""
    trial = reproduction.trial
    arguments = trial.inputs[reproduction.call.input_set].arguments
    names = [each.name for each in trial.op.arguments if each.role is not Role.OUT and each.name in arguments]
    names = [name for name in names if arguments[name] is not None or not is_leaf_name(name)]
    # A program's strings may be secrets, and reports are shared.
    names = [name for name in names if not (trial.op.capture and isinstance(arguments[name], str))]
    shown = {name: np.asarray(arguments[name]) for name in names if _is_plain(arguments[name])}
    if sum(value.size for value in shown.values()) > _MOST_INPUTS_SHOWN:
        return None
    words = [f"{name}={np.array2string(value, separator=',', formatter={'all': str})}" for name, value in shown.items()]
    return textwrap.fill("Inputs: " + " ".join("".join(word.split()) for word in words), 100, subsequent_indent="  ")


def _is_plain(value: object) -> bool:
    if isinstance(value, Leaf | Window) or is_omitted(value):
        return False
    if isinstance(value, list | tuple):
        return all(isinstance(item, int | float) for item in value)
    return not isinstance(value, dict)
