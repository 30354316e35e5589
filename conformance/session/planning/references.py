"""Where the expected values of an op's subjects come from."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from conformance.session.planning.subject import (
    NUMPY,
    OWN_REFERENCE,
    CapturedOutputs,
    ExpectedFrom,
    IsTheReference,
    OtherSubject,
    Subject,
    Widened,
)
from conformance.spec.op import Op


def with_references(subjects: Sequence[Subject], named_reference: Callable[[Subject], Subject] | None) -> list[Subject]:
    """Return the subjects of one op, each with its `expected_from` set.

    `named_reference` gives the reference that the user named for each, if any.
    """
    references: list[Subject] = []

    def as_captured(op: Op) -> Widened | CapturedOutputs:
        assert op.capture is not None
        on_cpu = Subject(op, op.implementations[0], op.capture.cpu)
        # A device's kernel may take whatever address it is given, and a host's address could fault the card.
        if op.capture.only_on and not any(map(on_cpu.runs_the_same_code_as, subjects)):
            return CapturedOutputs()
        return Widened(_shared(on_cpu, references))

    def expected_from(subject: Subject) -> ExpectedFrom:
        op = subject.op
        if named_reference:
            wanted = named_reference(subject)
        elif op.has_reference:
            return OWN_REFERENCE
        elif op.capture:
            return as_captured(op)
        else:
            wanted = subjects[0]
        reference = _shared(wanted, references)
        name = _name_of(reference, subject)
        if not subject.runs_the_same_code_as(reference):
            return OtherSubject(name, reference)
        if op.capture:
            return as_captured(op)
        return OWN_REFERENCE if op.has_reference else IsTheReference(name)

    return [replace(subject, expected_from=expected_from(subject)) for subject in subjects]


def has_usable_reference(subject: Subject) -> bool:
    source = subject.expected_from
    return not isinstance(source, OtherSubject) or source.subject.implementation.runs_on(source.subject.target)


def _shared(wanted: Subject, references: list[Subject]) -> Subject:
    """Return the known reference that runs the same code, or else add `wanted` to them.

    Subjects with the same reference then get the same object, and share its outputs.
    """
    for known in references:
        if known.runs_the_same_code_as(wanted):
            return known
    references.append(wanted)
    return wanted


def _name_of(reference: Subject, subject: Subject) -> str:
    # A bare `numpy` is the name of the op's own reference.
    if reference.implementation.name != subject.implementation.name or reference.target == NUMPY:
        return f"{reference.target} ({reference.implementation.name})"
    return str(reference.target)
