"""Saving one subject's outputs for every case."""

from collections.abc import Sequence
from pathlib import Path

from conformance.inputs.stream import GENERATOR_VERSION
from conformance.model.errors import Unavailable, UsageError
from conformance.planning.schedule import Scope, plan_tasks
from conformance.planning.settings import Settings, Subject
from conformance.runner.run import Progress
from conformance.runner.session import Session
from conformance.stored.recording import MANIFEST, Recording
from conformance.worker.environment import describe_environment


def record(subjects: Sequence[Subject], scope: Scope, settings: Settings, folder: Path, progress: Progress) -> int:
    """Record the first subject of each op that can run, and return the number of cases."""
    if folder.exists() and not (folder / MANIFEST).exists() and not _holds_only_outputs(folder):
        raise UsageError(f"{folder} exists and is not a recording; name a new folder")
    with Session(settings) as session:
        chosen = _first_that_runs(session, subjects)
        recording = Recording(folder, str(chosen[0].target), settings.seed, settings.level, GENERATOR_VERSION)
        # The reader will have no NumPy reference, and so is planned the same cases as a subject with this recording.
        readers = {Subject(own.op, own.implementation, own.target, reference=recording): own for own in chosen}
        tasks, _ = plan_tasks(list(readers), scope, settings)
        if not tasks:
            raise UsageError("no case matches, so there is nothing to record")
        for number, task in enumerate(tasks):
            subject = readers[task.subjects[0]]
            progress(subject.op.name, number, len(tasks))
            trial = session.trial(subject, task.case)
            try:
                for data, outputs in enumerate(session.outputs(subject, trial)):
                    recording.add(subject.op.name, trial.digest_of(data), outputs)
            except Unavailable as error:
                raise UsageError(f"{subject.target} cannot run case {task.case.id}: {error}") from None
        recording.environment = describe_environment(session.pool.devices)
    recording.save()
    return len(tasks)


def _holds_only_outputs(folder: Path) -> bool:
    return folder.is_dir() and all(entry.suffix in (".safetensors", ".partial") for entry in folder.iterdir())


def _first_that_runs(session: Session, subjects: Sequence[Subject]) -> list[Subject]:
    chosen, reasons = {}, []
    for subject in subjects:
        if subject.op not in chosen:
            if obstacle := session.obstacle(subject):
                reasons.append(f"{obstacle.impl}: {obstacle.message}")
            else:
                chosen[subject.op] = subject
    if not chosen:
        raise UsageError("nothing can be recorded: " + (reasons[0] if reasons else "no implementation has that target"))
    return list(chosen.values())
