"""From the names that the user typed to subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from conformance.backends.lookup import resolve_target, spelling_hint
from conformance.declaration.discovery import catalogue, forms_in_catalogue, own_file, pick_op
from conformance.declaration.validation import validate_implementation
from conformance.files.config import Config
from conformance.files.recording import Recording
from conformance.session.planning.captured_ops import ops_at
from conformance.session.planning.implementations import (
    ImplementationRef,
    anywhere,
    configured_implementations,
    default_targets,
    given_implementation,
    implementation_in,
    is_name,
    is_place_of_ops,
    is_stage_override,
    with_distinct_names,
)
from conformance.session.planning.references import has_usable_reference, with_references
from conformance.session.planning.subject import NUMPY, Recorded, StageChoices, Subject
from conformance.spec.errors import Inconclusive, UsageError, one_of, unknown_name
from conformance.spec.implementation import MODES, REFERENCE, Implementation, Loader
from conformance.spec.op import Op
from conformance.spec.target import Target
from conformance.spec.text import listed
from conformance.workers.loading.sources import names_device_source


@dataclass(frozen=True)
class Selection:
    ops: Sequence[str | Op] = ()
    impls: Sequence[ImplementationRef] = ()
    targets: Sequence[str] = ()
    mode: str | None = None
    reference: str | None = None
    reference_impl: str | None = None
    op_paths: Sequence[Path] = ()
    config: Config = field(default_factory=Config)
    varied: Sequence[Op] = ()  # captured ops as `--vary` has learned them, which replace the folder's

    @cached_property
    def own_ops(self) -> dict[str, Op]:
        return ops_at([*self.config.op_paths, *self.op_paths])

    @cached_property
    def chosen_ops(self) -> list[Op]:
        """The ops to run. With none named: the user's own and those the config implements, or else the catalogue."""
        if self.ops:
            chosen = [op for entry in self.ops for op in self._ops_meant_by(entry)]
        elif self.own_ops:
            chosen = [*self.own_ops.values(), *self.configured]
        else:
            chosen = list(catalogue().values())
        by_name: dict[str, Op] = {}
        for op in chosen:
            if by_name.setdefault(op.name, op) is not op:
                raise UsageError(f"two different ops are named {op.name}")
        return list((by_name | {op.name: op for op in self.varied}).values())

    @cached_property
    def named_ops(self) -> list[Op]:
        """The ops that the user named. One that is only in a named file or folder does not count."""
        return [self._ops_meant_by(entry)[0] for entry in self.ops if not self._is_path(entry)]

    @cached_property
    def named_targets(self) -> list[Target]:
        return list(dict.fromkeys(map(resolve_target, self.targets)))

    @cached_property
    def named_implementations(self) -> list[str]:
        names = dict.fromkeys(each.name for chosen in self._implementations.values() for each in chosen)
        return list(names) if self._refs else []

    @cached_property
    def configured(self) -> dict[Op, list[Implementation]]:
        return configured_implementations(self.config, self.own_ops) if self.config.implementations else {}

    @cached_property
    def recording(self) -> Recording | None:
        if self.reference and ".py:" in self.reference and not Path(self.reference).is_dir():
            raise UsageError(f"--reference takes a target or a recording; write --reference-impl {self.reference}")
        is_folder = self.reference and (Path(self.reference).is_dir() or "/" in self.reference)
        return Recording.read(Path(self.reference)) if self.reference and is_folder else None

    @cached_property
    def stages(self) -> StageChoices:
        """The implementations for the stages of graphs. `--impl all_reduce=file.py:name` replaces one stage."""
        named = {}
        for ref in map(str, filter(is_stage_override, self.impls)):
            stage, _, source = ref.partition("=")
            if not any(op.wiring for op in self.chosen_ops):
                raise UsageError(f"--impl {ref} replaces a stage, and no graph is selected")
            name = pick_op(stage, self.own_ops).name
            if name in named:
                raise UsageError(f"--impl replaces the stage {name} twice")
            named[name] = given_implementation(source)
        return StageChoices(named, {op.name: implementations for op, implementations in self.configured.items()})

    @cached_property
    def kept_off_the_cpu(self) -> list[Op]:
        """Ops that were captured only on a device. A CPU is asked for, but not for these ops by their names."""
        wants_cpu = self._names_a_host_reference or (not self._refs and any(t.is_host for t in self.named_targets))
        named = {op.name for entry in self.ops if not self._is_path(entry) for op in self._ops_meant_by(entry)}
        ops = [op for op in self.chosen_ops if op.capture and op.capture.only_on and op.name not in named]
        return ops if wants_cpu else []

    @property
    def _names_a_host_reference(self) -> bool:
        is_target = self.reference and not self.recording and not self.reference_impl
        return bool(is_target and resolve_target(self.reference or "").is_host)

    def subjects(self) -> list[Subject]:
        if len(self.chosen_ops) > 1 and not self.ops and not all(is_name(x) or is_place_of_ops(x) for x in self._refs):
            raise UsageError("name the op that --impl implements")
        subjects = [subject for op in self.chosen_ops for subject in self._subjects_of(op, self._implementations[op])]
        subjects += [subject for op in self.named_ops for subject in self._bindings_of_other_forms(op)]
        if not (self.targets and self._refs):
            # Unless it was named with its target, a subject whose reference cannot run it was never asked for.
            subjects = [subject for subject in subjects if has_usable_reference(subject)] or subjects
        for target in self.named_targets:
            if all(subject.target != target for subject in subjects):
                if target.is_host and self.kept_off_the_cpu:
                    raise Inconclusive(why_kept_off_the_cpu(self.kept_off_the_cpu))
                raise UsageError(f"no selected implementation runs on {target}{spelling_hint(target)}")
        if not subjects:
            raise UsageError(f"nothing implements {self.chosen_ops[0].name} here: name an implementation with --impl")
        return subjects

    def _bindings_of_other_forms(self, op: Op) -> list[Subject]:
        """Return the subjects of the op's other forms, named `op.form`, whose kernels come from a loader.

        The loader finds out which form a vendor's library has.
        """
        has_own_reference = self.reference_impl is not None and not is_name(self.reference_impl)
        if op.file is None or has_own_reference:  # such a reference fits the named form alone
            return []
        known = forms_in_catalogue(op.name) if own_file(op) is None else self.own_ops
        subjects = []
        for form in (each for each in known.values() if each.is_form_of(op.name) and each not in self.chosen_ops):
            chosen = [each.name for each in self._implementations[op] if each in op.implementations]
            bindings = [
                each for each in form.implementations if each.name in chosen and isinstance(each.source, Loader)
            ]
            subjects += self._subjects_of(form, bindings)
        return subjects

    def _is_path(self, entry: str | Op) -> bool:
        if not isinstance(entry, str) or entry.lower() in map(str.lower, self.own_ops):
            return False
        return "/" in entry or entry.endswith(".py")

    def _ops_meant_by(self, entry: str | Op) -> list[Op]:
        if isinstance(entry, Op):
            return [entry]
        if not isinstance(entry, str):
            raise UsageError(f"{entry!r} is neither an op nor the name of one")
        if self._is_path(entry):
            return list(ops_at([Path(entry)]).values())
        # A captured op may be named by a part, as `add` stands for `aten.add.Tensor` and `aten.add.Scalar`.
        parts = [op for op in self.own_ops.values() if op.capture and f".{entry}." in f".{op.name}."]
        return parts if parts and entry not in self.own_ops else [pick_op(entry, self.own_ops)]

    @cached_property
    def _refs(self) -> list[ImplementationRef]:
        refs: list[ImplementationRef] = []
        for ref in self.impls:
            # A folder needs no slash, unless an implementation has its name.
            ref = f"{ref}/" if is_name(ref) and self._is_only_a_folder(str(ref)) else ref
            if not is_stage_override(ref) and ref not in refs:
                refs.append(ref)
        return refs

    @property
    def places_of_ops(self) -> list[str]:
        return [str(ref) for ref in self._refs if is_place_of_ops(ref)]

    def _is_only_a_folder(self, name: str) -> bool:
        return Path(name).is_dir() and all(name.lower() not in self._declared(op, [name]) for op in self.chosen_ops)

    @cached_property
    def _implementations(self) -> dict[Op, list[Implementation]]:
        declared = {op: self._declared(op, self._refs) for op in self.chosen_ops}
        if not self._refs:
            return {op: list(by_name.values()) for op, by_name in declared.items()}
        names = {name for by_name in declared.values() for name in by_name}
        for ref in map(str, filter(is_name, self._refs)):
            if ref.lower() not in names:
                raise _unknown_implementation(ref, self.chosen_ops, names)
        found = {op: [_meant_by(ref, op, by_name) for ref in self._refs] for op, by_name in declared.items()}
        for number, place in enumerate(self._refs):
            if is_place_of_ops(place) and not any(each[number] for each in found.values()):
                raise UsageError(f"{place} registers none of these ops: {listed([op.name for op in self.chosen_ops])}")
        return {op: with_distinct_names(list(filter(None, each))) for op, each in found.items()}

    def _declared(self, op: Op, refs: Sequence[ImplementationRef]) -> dict[str, Implementation]:
        """Return the op's implementations, by name in lower case. The config's replace the op's own of that name."""
        configured = self.stages.configured.get(op.name, ())
        declared = {each.name.lower(): each for each in (*op.implementations, *configured)}
        wants_numpy = NUMPY in self.named_targets and not any(each.runs_on(NUMPY) for each in declared.values())
        if op.has_reference and (wants_numpy or REFERENCE in refs):
            declared.setdefault(REFERENCE, Implementation(REFERENCE))
        return declared

    def _subjects_of(self, op: Op, implementations: Sequence[Implementation]) -> list[Subject]:
        subjects = [
            Subject(op, implementation, target, mode, stages=self.stages, compiler_flags=self.config.compiler_flags)
            for implementation in implementations
            for target in self._targets_for(op, implementation)
            for mode in ([one_of("mode", self.mode, MODES)] if self.mode else dict.fromkeys(implementation.modes))
        ]
        if self.recording:
            return [replace(subject, expected_from=Recorded(self.recording)) for subject in subjects]
        is_named = bool(self.reference or self.reference_impl)
        is_named &= not (self._names_a_host_reference and op in self.kept_off_the_cpu)
        return with_references(subjects, self._named_reference if is_named else None)

    def _targets_for(self, op: Op, implementation: Implementation) -> list[Target]:
        if self.targets:
            is_kept_off = not self._refs and op in self.kept_off_the_cpu
            return [
                each
                for each in self.named_targets
                if implementation.runs_on(each) and not (is_kept_off and each.is_host)
            ]
        if names_device_source(implementation.source) and implementation.targets == anywhere():
            return default_targets(implementation)
        if op.capture and op.capture.only_on:
            configured = map(resolve_target, (*self.config.targets, *self.config.required_targets))
            devices = [each for each in configured if not each.is_host and implementation.runs_on(each)]
            if implementation.runs_on(op.capture.only_on):
                return list(dict.fromkeys(devices)) or [op.capture.only_on]
        required = list(filter(implementation.runs_on, map(resolve_target, self.config.required_targets)))
        if self.config.targets and all(map(is_name, self._refs)):
            usual = list(filter(implementation.runs_on, map(resolve_target, self.config.targets)))
        elif implementation.targets == anywhere():
            return [op.capture.cpu] if op.capture else default_targets(implementation)
        else:
            usual = default_targets(implementation)
        return list(dict.fromkeys([*usual, *required]))

    def _named_reference(self, subject: Subject) -> Subject:
        op, implementation = subject.op, subject.implementation
        if ref := self.reference_impl:
            declared = self._declared(op, [ref])
            if (found := _meant_by(ref, op, declared)) is None:
                raise _unknown_implementation(ref, [op], set(declared))
            implementation = found
        target = resolve_target(self.reference) if self.reference else default_targets(implementation)[0]
        return Subject(op, implementation, target, stages=self.stages, compiler_flags=self.config.compiler_flags)


def why_kept_off_the_cpu(ops: Sequence[Op]) -> str:
    return (
        f"these ops were captured only on a device, so they did not run on the CPU: {listed([op.name for op in ops])}. "
        "A host's address could fault the card. Name the ops that have code for the CPU, as in: conformance run OP ..."
    )


def _meant_by(ref: ImplementationRef, op: Op, declared: Mapping[str, Implementation]) -> Implementation | None:
    if is_name(ref):
        return declared.get(str(ref).lower())
    if is_place_of_ops(ref):
        return implementation_in(str(ref), op)
    implementation = given_implementation(ref)
    validate_implementation(op, implementation)
    return implementation


def _unknown_implementation(name: str, ops: Sequence[Op], known: set[str]) -> UsageError:
    kind = f"implementation of {ops[0].name}" if len(ops) == 1 else "implementation"
    return UsageError(f"{unknown_name(kind, name, known)} (your own is given as file.py:name or file.cc:name)")
