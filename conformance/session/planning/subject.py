"""What is tested, and where its expected values come from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from conformance.backends.sanitizers import sees_bounds
from conformance.cases.constants import Constants
from conformance.files.recording import Recording
from conformance.session.planning.constants.sources import constants_of, constants_of_reference
from conformance.spec.comparisons import Allowance, Tolerance
from conformance.spec.implementation import Implementation
from conformance.spec.op import Op
from conformance.spec.result import Result, SubjectKey
from conformance.spec.target import Target
from conformance.workers.loading.sources import names_device_source, source_text

NUMPY = Target("numpy")
CAPTURED_OUTPUTS = "the captured outputs"


@dataclass(frozen=True)
class OwnReference:
    name: str = "numpy"


@dataclass(frozen=True)
class OtherSubject:
    name: str
    subject: Subject


@dataclass(frozen=True)
class Widened:
    """The callable that a call was captured from, on the CPU in float64. It may be the subject's own."""

    subject: Subject

    @property
    def name(self) -> str:
        return f"{self.subject.target} in float64"


@dataclass(frozen=True)
class CapturedOutputs:
    """What the program's own call gave. It is all there is for a callable that may have no code for the CPU."""

    name: str = CAPTURED_OUTPUTS


@dataclass(frozen=True)
class Recorded:
    recording: Recording

    @property
    def name(self) -> str:
        return f"a recording of {self.recording.manifest.target}"


@dataclass(frozen=True)
class IsTheReference:
    """The subject is the reference. Its own live run says nothing about its values."""

    name: str
    reason: str = "it is the reference, and is not compared with itself"


ExpectedFrom = OwnReference | OtherSubject | Widened | CapturedOutputs | Recorded | IsTheReference
OWN_REFERENCE = OwnReference()


@dataclass(frozen=True)
class StageChoices:
    """The user's implementations for the stages of a graph, by the name of each stage's op."""

    named: Mapping[str, Implementation] = field(default_factory=dict)  # these must run
    configured: Mapping[str, Sequence[Implementation]] = field(default_factory=dict)  # these come before the op's own

    def candidates(self, op: Op) -> list[Implementation]:
        if op.name in self.named:
            return [self.named[op.name]]
        return [*self.configured.get(op.name, ()), *op.implementations]


@dataclass(frozen=True, eq=False)
class Subject:
    """One implementation of one op, on one target and in one mode."""

    op: Op
    implementation: Implementation
    target: Target
    mode: str = "eager"
    expected_from: ExpectedFrom = OWN_REFERENCE
    stages: StageChoices = field(default_factory=StageChoices)
    is_sanitized: bool = False
    compiler_flags: tuple[str, ...] = ()  # for a device's sources

    @property
    def is_cpp(self) -> bool:
        source = self.implementation.source
        return isinstance(source, str) and source.rpartition(":")[0].endswith((".cc", ".cpp"))

    @property
    def has_guards(self) -> bool:
        """Whether its tensors get guard zones.

        They get none where a sanitizer sees more without them, or where the implementation asks for exact allocations.
        """
        is_watched = self.is_sanitized and sees_bounds(self.implementation.launcher, self.target)
        return not (is_watched or self.implementation.exact_allocations)

    @cached_property
    def is_emulated(self) -> bool:
        """Whether it runs in the emulator.

        On `paddle:cpu`, an op that is built from a device's sources runs its own code for the CPU.
        """
        return names_device_source(self.implementation.source) and self.target != Target("paddle", "cpu")

    @property
    def is_staged(self) -> bool:
        return self.op.wiring is not None and self.implementation.source is None

    @property
    def is_traceable(self) -> bool:
        """Whether its lines can be traced for coverage.

        A compiler runs Python only once, to record it. The stages of a graph have their own coverage, as ops.
        """
        return self.mode == "eager" and not self.is_staged

    @property
    def calibrating_kernel(self) -> Subject | None:
        """For an op with no reference: the CPU kernel that it is compared with, which can run in float64 instead."""
        source = self.expected_from
        if self.op.has_reference or self.op.has_ranks or not isinstance(source, OtherSubject):
            return None
        return source.subject if source.subject.target.is_host and source.subject.mode == "eager" else None

    @cached_property
    def vetting_kernel(self) -> Subject | None:
        """For an op with no reference function: the kernel that sees each input before this one does."""
        source = self.expected_from
        has_cpu_code = self.op.capture is not None and self.op.capture.only_on is None
        if isinstance(source, OtherSubject | Widened) and (source.subject.target.is_host or not has_cpu_code):
            return source.subject
        if self.op.capture:
            return (
                None if self.op.capture.only_on else Subject(self.op, self.op.implementations[0], self.op.capture.cpu)
            )
        return None if self.op.has_reference else self

    @property
    def vets_its_own_inputs(self) -> bool:
        return self.vetting_kernel is not None and self.runs_the_same_code_as(replace(self.vetting_kernel, op=self.op))

    @cached_property
    def key(self) -> SubjectKey:
        return SubjectKey(self.op.name, self.implementation.name, str(self.target), self.mode)

    @cached_property
    def source_text(self) -> str | None:
        return source_text(self.implementation.source)

    @cached_property
    def constants(self) -> tuple[Constants, ...]:
        """The constants of each source that cases are made for: its references, and its own kernel.

        Against a recording its own kernel is left out, as the recording holds none of the cases for it.
        """
        if not self.op.makes_cases:
            return ()
        other = (
            self.expected_from.subject.implementation.source if isinstance(self.expected_from, OtherSubject) else None
        )
        own = None if isinstance(self.expected_from, Recorded) else self.implementation.source
        return tuple(dict.fromkeys([constants_of_reference(self.op), constants_of(other), constants_of(own)]))

    @property
    def shared_variables(self) -> list[str]:
        """The environment variables that both the kernel and its reference read, and that the op does not declare."""
        source, theirs = self.expected_from, constants_of_reference(self.op)
        if isinstance(source, OtherSubject | Widened):
            theirs = constants_of(source.subject.implementation.source)
        own = constants_of(self.implementation.source).variables
        return [name for name in own if name in theirs.variables and name not in self.op.environment]

    @cached_property
    def allowances(self) -> dict[str, Allowance]:
        """The allowance of each output. Another subject's are added, as a difference may come from either side."""
        allowances = self.op.by_leaf(self.implementation.allowance)
        if isinstance(self.expected_from, OtherSubject):
            for output, allowance in self.expected_from.subject.allowances.items():
                allowances[output] = allowances.get(output, Allowance()) | allowance
        return allowances

    @cached_property
    def tolerances(self) -> dict[str, Tolerance]:
        return self.op.by_leaf(self.implementation.tolerance)

    def runs_the_same_code_as(self, other: Subject) -> bool:
        if (self.op, self.target, self.mode) != (other.op, other.target, other.mode):
            return False
        return self.implementation.source is other.implementation.source or (
            self.source_text is not None and self.source_text == other.source_text
        )

    def result(self, check: str, status: str, message: str, case: str | None = None) -> Result:
        return Result(*self.key, case=case, check=check, status=status, message=message)
