"""Saving one subject's outputs for every case."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conformance.cases.stream import GENERATOR_VERSION
from conformance.files.files import withdraw
from conformance.files.recording import MANIFEST, Manifest, Recording
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.subject import OWN_REFERENCE, Subject
from conformance.session.runner.run import Progress
from conformance.session.runner.session import Session
from conformance.spec.errors import DeviceLost, Unavailable, UsageError, Withdrawn
from conformance.spec.op import Op
from conformance.workers.execution.pool import Pool
from conformance.workers.serving.environment import describe_environment


def record(request: Request, folder: Path, progress: Progress) -> tuple[int, list[str]]:
    """Record the first subject of each op that can run. Returns the number of cases, and what was left out."""
    if folder.exists() and not (folder / MANIFEST).exists() and not _holds_only_outputs(folder):
        raise UsageError(f"{folder} exists and is not a recording; name a new folder")
    with Pool() as pool:
        session, settings = Session(request, pool), request.settings
        chosen, left_out = _first_that_runs(session, request)
        tasks = make_plan(request, chosen).tasks
        if not tasks:
            raise UsageError("no case matches, so there is nothing to record")
        recording = Recording(folder, Manifest(str(chosen[0].target), settings.seed, settings.level, GENERATOR_VERSION))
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
        recording.save(describe_environment(pool.devices))
    return recorded, list(dict.fromkeys(left_out))


def _holds_only_outputs(folder: Path) -> bool:
    return folder.is_dir() and all(entry.suffix in (".safetensors", ".partial") for entry in folder.iterdir())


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
