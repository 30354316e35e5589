"""Saving one subject's outputs for every case."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from conformance.cases.probing import kind_of
from conformance.cases.stream import GENERATOR_VERSION
from conformance.files.files import PRIVATE, USUAL, withdraw
from conformance.files.recording import CASES, MANIFEST, Recording, RecordingManifest, Varied, VariedCase
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.schedule import Schedule, space_of
from conformance.session.planning.subject import OWN_REFERENCE, OtherSubject, Subject
from conformance.session.runner.failures.bundling import save_case
from conformance.session.runner.failures.departure import steps_in_words
from conformance.session.runner.progress import Progress
from conformance.session.runner.session import Session
from conformance.session.runner.starvation import starvation, steps_of
from conformance.session.runner.summary import what_varies
from conformance.spec.errors import BrokenReference, DeviceLost, ReferenceCrashed, Unavailable, UsageError, Withdrawn
from conformance.spec.implementation import Implementation
from conformance.spec.op import Op
from conformance.spec.text import first_line
from conformance.workers.execution.pool import Pool
from conformance.workers.serving.environment import describe_environment

#: Gives the request with the ops of these subjects varied.
Vary = Callable[[Request, Sequence[Subject]], Request]


def record(request: Request, folder: Path, progress: Progress, vary: Vary) -> tuple[int, list[str], list[str]]:
    """Record the first subject of each op that can run.

    Return the number of cases, what was left out, and what would make a run against the recording inconclusive.
    """
    if folder.exists() and not (folder / MANIFEST).exists() and not _holds_only_outputs(folder):
        raise UsageError(f"{folder} exists and is not a recording; name a new folder")
    with Pool() as pool:
        session, settings = Session(request, pool), request.settings
        chosen, left_out = _first_that_runs(session, request)
        tasks = make_plan(request, chosen).tasks
        if not tasks:
            raise UsageError("no case matches, so there is nothing to record")
        manifest = RecordingManifest(str(chosen[0].target), settings.seed, settings.level, GENERATOR_VERSION)
        recording = Recording(folder, manifest, PRIVATE if any(each.op.capture for each in chosen) else USUAL)
        withdraw(folder / MANIFEST)
        recorded = 0
        for number, task in enumerate(tasks):
            (subject,) = (each for each in task.subjects if each in chosen)
            progress(subject.op.name, number, len(tasks))
            try:
                trial = session.trials.of(subject, task.case)
                outputs = session.executors.outputs(subject, trial)
            except (Withdrawn, DeviceLost) as error:
                raise UsageError(f"{subject.target} cannot run case {task.case.id}: {error}") from None
            except Unavailable as error:
                left_out.append(f"some cases of {subject.op.name}: {error}")
                continue
            recorded += 1
            for input_set, each in enumerate(outputs):
                recording.add(subject.op.name, trial.digest_of(input_set), each)
        if not recorded:
            raise UsageError(f"nothing can be recorded: {left_out[-1]}")
        devices = dict(pool.devices)
    if captured := [each for each in chosen if each.op.capture and settings.vary]:
        ops = {op.name: op for op in vary(request, list(map(_port_of, captured))).selection.varied}
        (folder / CASES).mkdir(PRIVATE, exist_ok=True)
        with Pool() as pool:
            for kernel in captured:
                port = _port_of(replace(kernel, op=ops.get(kernel.op.name, kernel.op)))
                manifest.varied[port.op.name] = _varied(Session(request, pool), port, folder / CASES, progress)
    recording.save(describe_environment(devices))
    recorded += sum(len(each.cases) for each in manifest.varied.values())
    return recorded, list(dict.fromkeys(left_out)), [x for each in manifest.varied.values() for x in each.shortfalls]


def _port_of(kernel: Subject) -> Subject:
    """Return a subject that stands for the other machine's port. It never runs, and the kernel is its reference."""
    source = OtherSubject(f"a recording of {kernel.target}", kernel)
    return replace(kernel, implementation=Implementation("a port"), expected_from=source)


def _varied(session: Session, port: Subject, folder: Path, progress: Progress) -> Varied:
    op, settings = port.op, session.settings
    if op.around is None:
        return Varied([], "", [f"{op.name} cannot be varied: that needs a call with no large tensor"])
    space = space_of(port, settings)
    cases = list(filter(op.is_a_step, Schedule(session.request.scope, settings, {}).cases(port)))
    stored, skips, shortfalls = list[VariedCase](), dict[str, str](), list[str]()
    for number, case in enumerate(cases):
        progress(op.name, number, len(cases))
        # The other machine cannot ask the reference whether a failure is only a tie.
        session.trials.vet_thoroughly(port, case)
        try:
            session.oracles.consult(port, session.trials.of(port, case)).require_answer()
        except (ReferenceCrashed, BrokenReference, Withdrawn) as error:
            shortfalls.append(f"{op.name} has no outputs for some varied cases: {first_line(str(error))}")
        except (Unavailable, UsageError) as error:
            skips[case.id] = str(error)
        else:
            bundle = save_case(session, port, case, folder, steps_in_words(space, case, settings.seed) or "")
            sizes = [op.place_of(name) or name for name in space.steps_of(case) if name in op.sizes]
            stored.append(VariedCase(case.id, bundle.name, case.work, kind_of(case), sizes))
    if cases:
        is_whole = not session.request.scope.is_narrowed
        starved = starvation(steps_of(space, cases), [each.id for each in stored], skips, is_whole)
        shortfalls += [f"{op.name}: {each}" for each in starved]
    return Varied(stored, what_varies(op), list(dict.fromkeys(shortfalls)))


def _holds_only_outputs(folder: Path) -> bool:
    return folder.is_dir() and all(
        x.suffix in (".safetensors", ".partial") or x.name == CASES for x in folder.iterdir()
    )


def _first_that_runs(session: Session, request: Request) -> tuple[Sequence[Subject], list[str]]:
    chosen: dict[Op, Subject] = {}
    reasons: dict[Op, str] = {}
    for subject in request.selection.subjects():
        if subject.op in chosen:
            continue
        # Nothing is compared here, so no subject needs another as its reference.
        alone = replace(subject, mode="eager", expected_from=OWN_REFERENCE, is_sanitized=False)
        if (obstacle := session.obstacle(alone)) is None:
            chosen[subject.op] = alone
        elif obstacle.status == "error":
            raise UsageError(obstacle.message)
        else:
            reasons.setdefault(subject.op, f"{subject.op.name} · {obstacle.impl}: {obstacle.message}")
    wanted = request.selection.named_ops if chosen else list(reasons)
    for op in wanted:
        if not any(each is op or each.is_form_of(op.name) for each in chosen):
            reason = reasons.get(op, f"no implementation of {op.name} has that target")
            raise UsageError(f"nothing can be recorded: {reason}")
    return list(chosen.values()), [reason for op, reason in reasons.items() if op not in chosen]
