"""From the names that the user typed to subjects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from conformance.backends.lookup import backend_class, backend_names, resolve_target, spelling_hint, usual_targets
from conformance.declaration.discovery import catalogue, ops_in, pick_op
from conformance.declaration.sources import anchored, split_source
from conformance.declaration.validation import validate_implementation
from conformance.model.errors import UsageError, unknown_name
from conformance.model.implementation import REFERENCE, Implementation
from conformance.model.op import Op
from conformance.model.target import Target
from conformance.planning.settings import Subject
from conformance.stored.config import Config
from conformance.stored.recording import Recording

NUMPY = Target("numpy")
ImplementationRef = str | Implementation | Callable[..., Any]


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

    def own_ops(self) -> dict[str, Op]:
        return ops_in([*self.config.ops, *self.op_paths])

    def chosen_ops(self) -> list[Op]:
        """With none named: the user's own ops and those that the config implements, or else the catalogue."""
        own = self.own_ops()
        if self.ops:
            named = [op for entry in self.ops for op in _ops_named(entry, own)]
        elif own:
            named = [*own.values(), *(self._op_in_config(name, own) for name, _ in self.config.implementations)]
        else:
            named = list(catalogue().values())
        return list(dict.fromkeys(named))

    def named_targets(self) -> list[Target]:
        return list(dict.fromkeys(map(resolve_target, self.targets)))

    def subjects(self) -> list[Subject]:
        ops = self.chosen_ops()
        stage_refs = [
            ref for ref in self.impls if isinstance(ref, str) and ref.partition("=")[0].isidentifier() and "=" in ref
        ]
        refs = [ref for ref in self.impls if ref not in stage_refs]
        if len(ops) > 1 and not self.ops and any(not _is_name(ref) for ref in refs):
            raise UsageError("name the op that --impl implements")
        configured = self._configured()
        stages = {**configured, **self._stage_overrides(stage_refs, ops)}
        subjects = [
            Subject(op, implementation, target, mode, self._reference(op, implementation, stages), stages)
            for op in ops
            for implementation in self._implementations(op, refs, configured.get(op.name, ()), len(ops))
            for target in self._targets_for(implementation, explicit=any(not _is_name(ref) for ref in refs))
            for mode in ([self.mode] if self.mode else implementation.modes)
        ]
        for target in self.named_targets():
            if all(subject.target != target for subject in subjects):
                raise UsageError(f"no selected implementation runs on {target}{spelling_hint(target)}")
        if not subjects:
            raise UsageError(f"nothing implements {ops[0].name} here: name an implementation with --impl")
        if not self.targets:
            # With no target named, a subject whose reference cannot run it was never asked for.
            subjects = [subject for subject in subjects if _has_usable_reference(subject)] or subjects
        return [_with_default_reference(subject, subjects) for subject in subjects]

    def _op_in_config(self, name: str, own: Mapping[str, Op]) -> Op:
        try:
            return pick_op(name, own)
        except UsageError as error:
            raise UsageError(f"{self.config.file}: {error}") from None

    def _configured(self) -> dict[str, tuple[Implementation, ...]]:
        by_op: dict[str, tuple[Implementation, ...]] = {}
        own = self.own_ops() if self.config.implementations else {}
        for name, implementation in self.config.implementations:
            op = self._op_in_config(name, own)
            assert self.config.file is not None
            try:
                implementation = anchored(_in_declared_case(op, implementation), self.config.file.parent)
                validate_implementation(op, implementation)
            except UsageError as error:
                raise UsageError(f"{self.config.file}: implementation {implementation.name}: {error}") from None
            by_op[op.name] = (*by_op.get(op.name, ()), implementation)
        return by_op

    def _stage_overrides(self, refs: Sequence[str], ops: Sequence[Op]) -> dict[str, tuple[Implementation, ...]]:
        """`--impl all_reduce=file.py:name` replaces one stage of a graph."""
        if refs and not any(op.wiring for op in ops):
            raise UsageError(f"--impl {refs[0]} replaces a stage, and no graph is selected")
        pairs = [ref.partition("=") for ref in refs]
        return {pick_op(stage, self.own_ops()).name: (_given(source),) for stage, _, source in pairs}

    def _implementations(
        self, op: Op, refs: Sequence[ImplementationRef], configured: Sequence[Implementation], op_count: int
    ) -> list[Implementation]:
        # The config's replace the op's own of the same name.
        declared = {each.name.lower(): each for each in (*op.implementations, *configured)}
        wants_numpy = NUMPY in self.named_targets() and not any(each.runs_on(NUMPY) for each in declared.values())
        if op.has_reference and (wants_numpy or REFERENCE in refs):
            declared.setdefault(REFERENCE, Implementation(REFERENCE))
        if not refs:
            return list(declared.values())
        chosen = []
        for ref in refs:
            if not _is_name(ref):
                chosen.append(_given(ref))
                validate_implementation(op, chosen[-1])
            elif str(ref).lower() in declared:
                chosen.append(declared[str(ref).lower()])
            elif op_count == 1:
                error = unknown_name(f"implementation of {op.name}", str(ref), declared)
                raise UsageError(f"{error} (your own is given as file.py:name or file.cc:name)")
        return chosen

    def _targets_for(self, implementation: Implementation, explicit: bool) -> Iterator[Target]:
        required = [] if self.targets else self.config.required_targets
        wanted = self.targets or ([] if explicit else self.config.targets)
        if wanted:
            targets = dict.fromkeys(map(resolve_target, [*wanted, *required]))
            yield from filter(implementation.runs_on, targets)
        elif implementation.targets == _anywhere():
            yield _default_target(implementation)
        else:
            usual = [target for pattern in implementation.targets for target in _expand(pattern)]
            yield from dict.fromkeys([*usual, *filter(implementation.runs_on, map(resolve_target, required))])

    def _reference(
        self, op: Op, implementation: Implementation, stages: Mapping[str, tuple[Implementation, ...]]
    ) -> Subject | Recording | None:
        if self.reference and (Path(self.reference).is_dir() or "/" in self.reference):
            return Recording.read(Path(self.reference))
        if self.reference_impl:
            (implementation,) = self._implementations(op, [self.reference_impl], stages.get(op.name, ()), 1)
        elif not self.reference:
            return None
        target = resolve_target(self.reference) if self.reference else _default_target(implementation)
        return Subject(op, implementation, target, stages=stages)


def _ops_named(entry: str | Op, own: Mapping[str, Op]) -> list[Op]:
    if isinstance(entry, Op):
        return [entry]
    if not isinstance(entry, str):
        raise UsageError(f"{entry!r} is neither an op nor the name of one")
    is_path = entry.lower() not in map(str.lower, own) and ("/" in entry or entry.endswith(".py"))
    return list(ops_in([Path(entry)]).values()) if is_path else [pick_op(entry, own)]


def _is_name(ref: ImplementationRef) -> bool:
    return isinstance(ref, str) and ":" not in ref


def _anywhere() -> tuple[str, ...]:
    return tuple(backend_names())


def _given(ref: ImplementationRef) -> Implementation:
    """An implementation that the user passes in runs on whichever targets the user names."""
    if isinstance(ref, Implementation):
        return anchored(ref, Path.cwd())
    if not isinstance(ref, str):
        return Implementation(getattr(ref, "__name__", type(ref).__name__), ref, _anywhere())
    place, _ = split_source(ref)
    if isinstance(place, Path) and not place.is_file():
        raise UsageError(f"--impl {ref}: there is no such file: {place}")
    return anchored(Implementation(ref, ref, _anywhere()), Path.cwd())


def _default_target(implementation: Implementation) -> Target:
    """`numpy`, or for a file that is not Python, the first backend that can build one."""
    if implementation.targets != _anywhere():
        return _expand(implementation.targets[0])[0]
    place = split_source(implementation.source)[0] if isinstance(implementation.source, str) else None
    if isinstance(place, Path) and place.suffix != ".py":
        return next(usual_targets(name)[0] for name in backend_names() if hasattr(backend_class(name), "build"))
    return NUMPY


def _expand(pattern: str) -> list[Target]:
    parsed = Target.parse(pattern)
    return usual_targets(parsed.backend) if parsed == Target(parsed.backend) else [resolve_target(pattern)]


def _has_usable_reference(subject: Subject) -> bool:
    reference = subject.reference
    return not isinstance(reference, Subject) or reference.implementation.runs_on(reference.target)


def _with_default_reference(subject: Subject, subjects: Sequence[Subject]) -> Subject:
    """An op with no NumPy reference takes its first subject as the reference, given another to compare with it."""
    peers = [peer for peer in subjects if peer.op is subject.op]
    if subject.op.has_reference or subject.reference is not None or len(peers) < 2:
        return subject
    return replace(subject, reference=peers[0])


def _in_declared_case(op: Op, implementation: Implementation) -> Implementation:
    """A config may spell sizes and outputs in another letter case."""
    declared = [*op.dtype_params.values(), *op.sizes, *op.derived, *op.choices, *op.named]
    spelling = {name.lower(): name for name in declared} | {name: name for name in declared}

    def respelled(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {spelling.get(name, spelling.get(name.lower(), name)): value for name, value in entries.items()}

    limits = implementation.limits and replace(implementation.limits, allow=respelled(implementation.limits.allow))
    return replace(implementation, limits=limits, tolerance=respelled(implementation.tolerance))
