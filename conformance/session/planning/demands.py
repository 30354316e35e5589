"""What the user asked for. A run that leaves any of it undone is inconclusive."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from conformance.backends.lookup import resolve_target
from conformance.files.capture import ANY_OP
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection, why_kept_off_the_cpu
from conformance.session.planning.subject import Subject
from conformance.spec.op import Op
from conformance.spec.result import SubjectKey
from conformance.spec.text import listed


@dataclass(frozen=True)
class Demand:
    """Something that the user asked to run. It is met when any of its subjects runs a kernel."""

    if_unmet: str
    subjects: tuple[SubjectKey, ...]
    stage: str | None = None  # the kernel must be this stage's


def demands_of(selection: Selection, subjects: Sequence[Subject]) -> list[Demand]:
    """Return what must run. The widest demands come first, as one that is unmet explains the narrower ones."""

    def demand(if_unmet: str, among: Sequence[SubjectKey], matches: Callable[[SubjectKey], bool]) -> Demand:
        return Demand(if_unmet, tuple(filter(matches, among)))

    def on(target: str, among: Sequence[SubjectKey], subject: str = "target") -> Demand:
        return demand(f"{subject} {target} ran no kernel", among, lambda key: key.target == target)

    def by(implementation: str, among: Sequence[SubjectKey], subject: str = "implementation") -> Demand:
        return demand(f"{subject} {implementation} ran no kernel", among, lambda key: key.impl == implementation)

    keys = [subject.key for subject in subjects]
    targets = [str(target) for target in selection.named_targets]
    demands = [on(target, keys) for target in targets]
    if not targets:
        configured = dict.fromkeys(str(resolve_target(each)) for each in selection.config.targets)
        demands += [each for target in configured if (each := on(target, keys, "the config's target")).subjects]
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
    """Return the named ops, or with a recording every chosen op. Any one form of an op will do.

    A recording that lacks a whole op is not the reference that the user took it for.
    """
    if not selection.recording:
        return selection.named_ops
    chosen = selection.chosen_ops
    return [op for op in chosen if op in selection.named_ops or not any(op.is_form_of(each.name) for each in chosen)]


def shortfalls_of(request: Request) -> Iterator[str]:
    """What is known to stay undone, before any kernel runs."""
    selection = request.selection
    if selection.kept_off_the_cpu:
        yield why_kept_off_the_cpu(selection.kept_off_the_cpu)
    captured = {op: op.capture for op in selection.chosen_ops if op.capture}
    if request.settings.vary and selection.recording:
        varied, folder = selection.recording.manifest.varied, request.shown(selection.recording.folder)
        if fixed := [op.name for op in captured if op.name not in varied]:
            yield f"the recording {folder} has no varied case of {listed(fixed)}. Make it with `record --vary`."
        yield from (f"in {folder}, {x}" for op in captured if op.name in varied for x in varied[op.name].shortfalls)
    elif request.settings.vary and (fixed := [op.name for op in captured if op.around is None]):
        needs = "that needs a call with no large tensor, which the op takes on the CPU"
        yield f"--vary did not vary {listed(fixed)}: {needs}. Name the other ops, or leave --vary out."
    for capture in {each.folder: each for each in captured.values()}.values():
        folder, chosen = request.shown(capture.folder), {ANY_OP, *(each.name for each in captured.values())}
        for reason, ops in capture.gaps.losses.items():
            if lost := [op for op in ops if op in chosen or not selection.named_ops]:
                yield f"{folder} lacks calls of {listed(lost)}, as {reason}. Capture them again, or name the other ops."
        if capture.gaps.idle_watches and not selection.named_ops:
            watches = listed(capture.gaps.idle_watches)
            yield f"{folder} has no call for --watch {watches}. Check the name, and capture again."
