"""Finding what is missing from the results of all jobs together: shards, and what the config requires."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence

from conformance.files.results import Run
from conformance.spec.result import SubjectKey

_MOST_SHARDS_NAMED = 20


def missing_shards(runs: Sequence[Run], executed: Collection[SubjectKey]) -> list[str]:
    problems = []
    for (_, count), shards in _wholes(runs).items():
        if missing := _missing(shards, count):
            problems.append(f"missing shard {missing}{_how_shards_differ(runs, count)}")
            continue
        # A shard whose machine lacks a device has not run that device's share of the cases.
        for key in dict.fromkeys(key for run in shards for key in run.unavailable if key in executed):
            if missing := _missing([run for run in shards if key not in run.unavailable], count):
                problems.append(f"missing shard {missing} for {key.title}, which was not available there")
    return list(dict.fromkeys(problems))


def doubts_of_every_shard(runs: Sequence[Run]) -> list[str]:
    """Return a message for each output that no shard of a run really compared."""
    messages = []
    for shards in _wholes(runs).values():
        # Shards may doubt one output for different reasons. An older file has only the message to go by.
        by_shard = [{run.doubted.get(each, (None, each)): each for each in run.doubts} for run in shards]
        for (subject, output), message in ChainMap(*by_shard).items():
            pairs = zip(shards, by_shard, strict=True)
            if all((subject, output) in doubts or subject in run.absent for run, doubts in pairs):
                messages.append(message)
    return messages


def _wholes(runs: Sequence[Run]) -> dict[tuple[str, int], list[Run]]:
    """The shards of each selection and count."""
    wholes: dict[tuple[str, int], list[Run]] = {}
    for run in runs:
        if run.shard:
            wholes.setdefault((run.selection, run.shard[1]), []).append(run)
    return wholes


def _missing(shards: Sequence[Run], count: int) -> str:
    present = {run.shard[0] for run in shards if run.shard}
    last = min(count, len(present) + _MOST_SHARDS_NAMED)
    return ", ".join(f"{number}/{count}" for number in range(1, last + 1) if number not in present)


def _how_shards_differ(runs: Sequence[Run], count: int) -> str:
    shards = [run for run in runs if run.shard and run.shard[1] == count]
    for name, values in (("seeds", [run.seed for run in shards]), ("levels", [run.level for run in shards])):
        if len(set(values)) > 1:
            return f": the shards were run with different {name} ({', '.join(map(str, dict.fromkeys(values)))})"
    return ""


def unmet_requirements(
    runs: Sequence[Run], reasons: Mapping[SubjectKey, str | None], executed: Collection[SubjectKey], is_whole: bool
) -> Iterator[str]:
    """Yield a message for each target or implementation that the config requires, and that ran no kernel.

    `reasons` holds every subject, with its first reason for a skip.
    A job that names its own targets or implementations is one of several, and leaves the requirements to the merge.
    """

    def unmet(name: str, keys: Sequence[SubjectKey]) -> Iterator[str]:
        if not any(key in executed for key in keys):
            why = next(filter(None, map(reasons.get, keys)), "no selected implementation has a case to run there")
            yield f"required {name} ran no kernel: {why}"

    if not is_whole and any(run.named_targets for run in runs):
        return
    for target in sorted({target for run in runs for target in run.required_targets}):
        yield from unmet(f"target {target}", [key for key in reasons if key.target == target])
    if not is_whole and any(run.named_implementations or run.shard for run in runs):
        return
    for name in sorted({name for run in runs for name in run.required_implementations}):
        by_op: dict[str, list[SubjectKey]] = {}
        for key in reasons:
            if name.lower() in (key.impl.lower(), f"{key.op}/{key.impl}".lower()):
                by_op.setdefault(key.op, []).append(key)
        for op, keys in by_op.items():
            yield from unmet(f"implementation {keys[0].impl} of {op}", keys)
        if not by_op and (is_whole or not any(run.named_ops for run in runs)):
            yield f"required implementation {name} ran no kernel: no implementation of that name was selected"
