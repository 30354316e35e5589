"""What the user named. Each such thing must run a kernel, or the run is incomplete."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from conformance.model.op import Op
from conformance.model.result import SubjectKey
from conformance.planning.selection import Selection
from conformance.planning.subject import Subject


@dataclass(frozen=True)
class Demand:
    """It is met when any of its subjects runs a kernel."""

    if_unmet: str
    subjects: tuple[SubjectKey, ...]
    stage: str | None = None  # the kernel must be this stage's


def demands_of(selection: Selection, subjects: Sequence[Subject]) -> list[Demand]:
    """The widest come first, as one that is unmet explains the narrower ones."""

    def demand(if_unmet: str, among: Sequence[SubjectKey], matches: Callable[[SubjectKey], bool]) -> Demand:
        return Demand(if_unmet, tuple(filter(matches, among)))

    def on(target: str, among: Sequence[SubjectKey], subject: str = "target") -> Demand:
        return demand(f"{subject} {target} ran no kernel", among, lambda key: key.target == target)

    def by(implementation: str, among: Sequence[SubjectKey], subject: str = "implementation") -> Demand:
        return demand(f"{subject} {implementation} ran no kernel", among, lambda key: key.impl == implementation)

    keys = [subject.key for subject in subjects]
    targets = [str(target) for target in selection.named_targets]
    demands = [on(target, keys) for target in targets]
    demands.append(Demand("nothing ran", tuple(keys)))
    demands += [by(name, keys) for name in selection.named_implementations]
    for op in _ops_that_must_run(selection):
        own = [each.key for each in subjects if each.op.name == op.name or each.op.is_form_of(op.name)]
        demands.append(Demand(f"op {op.name} ran no kernel", tuple(own)))
        pairs = [on(target, own, f"op {op.name} on") for target in targets]
        pairs += [by(name, own, f"op {op.name} by") for name in selection.named_implementations]
        demands += [pair for pair in pairs if pair.subjects]
    staged = tuple(subject.key for subject in subjects if subject.is_staged)
    demands += [Demand(f"the replaced stage {name} ran no kernel", staged, name) for name in selection.stages.named]
    return demands


def _ops_that_must_run(selection: Selection) -> list[Op]:
    """A recording that lacks a whole op is not the reference that the user took it for. Any one form will do."""
    if not selection.recording:
        return selection.named_ops
    chosen = selection.chosen_ops
    return [op for op in chosen if op in selection.named_ops or not any(op.is_form_of(each.name) for each in chosen)]
