"""The trial of a giant case. The reference must show that the rows are independent, or that they are a pool."""

import re
from collections.abc import Callable
from dataclasses import replace

import psutil

from conformance.cases.giant import (
    behind_other_blocks,
    in_a_double_pool,
    other_rows,
    small_cases,
    tiled_bytes,
    tilings_for,
)
from conformance.files.files import in_mebibytes
from conformance.judge.comparison.stated import are_close
from conformance.judge.oracles.choice import Oracles
from conformance.session.planning.schedule import space_of
from conformance.session.planning.settings import Settings
from conformance.session.planning.subject import IsTheReference, Subject
from conformance.session.planning.trial import Trial, one_call_each
from conformance.spec.call import Call, Outcome, Purpose, Tiling
from conformance.spec.case import GIANT_POOL, Case
from conformance.spec.errors import Rejected, Unavailable, UsageError, Withdrawn

_OUT_OF_MEMORY = re.compile("MemoryError|out of memory|allocate memory", re.IGNORECASE)


def giant_trial(
    subject: Subject, case: Case, make: Callable[[Case], Trial], oracles: Oracles, settings: Settings
) -> Trial:
    """Return a trial of a small call, and then the giant one. Raises `Unavailable` where there can be none."""
    op, space = subject.op, space_of(subject, settings)
    if op.has_ranks or subject.is_staged:
        raise Unavailable("no giant case: an op with ranks has none, and nor has a graph that runs stage by stage")
    if op.sampled:
        raise Unavailable("no giant case: a random op does not repeat its rows")
    if isinstance(subject.expected_from, IsTheReference):
        raise Unavailable(f"no giant case: {subject.expected_from.reason}")
    needed, is_pool = [], case.id == GIANT_POOL
    for size, small in small_cases(space, is_pool):
        try:
            trial = make(small)
        except (UsageError, Rejected):
            continue
        tilings = tilings_for(space, size, small, trial.inputs[0].arguments, is_pool)
        if (tiling := next((each for each in tilings if _holds(subject, trial, each, oracles)), None)) is None:
            continue
        needed.append(tiled_bytes(op, trial.inputs[0].arguments, tiling))
        if needed[-1] <= min(settings.giant_memory_limit, psutil.virtual_memory().available):
            calls = [trial.calls[0], Call(0, Purpose.GIANT, trial.calls[0].fill)]
            setup = replace(trial.setup, tiling=tiling)
            return replace(trial, case=case, inputs=trial.inputs[:1], calls=calls, setup=setup)
    if needed:
        is_allowed = min(needed) <= settings.giant_memory_limit
        limit = f"memory_limit_mb allows {in_mebibytes(settings.giant_memory_limit)}"
        raise Withdrawn(
            f"no giant case: it needs {in_mebibytes(min(needed))}, and {'less is free here' if is_allowed else limit}"
        )
    lacking = "pool that integers index, and that" if is_pool else "size whose rows are independent and"
    raise Unavailable(f"no giant case: {op.name} has no {lacking} may pass 2^31 elements")


def require_enough_memory(trial: Trial, outcome: Outcome) -> None:
    """Raise `Withdrawn` if a giant call ran out of memory. A kernel whose temporaries do not fit has shown no fault."""
    if trial.setup.tiling and outcome.finished_calls and (breakdown := outcome.breakdown):
        error = f"{breakdown.error_type}: {breakdown.error_text}"
        if _OUT_OF_MEMORY.search(error):
            raise Withdrawn(f"no giant case: there is too little memory for it. The kernel raised {error}")
        if breakdown.error_type == "SIGKILL":
            raise Withdrawn("no giant case: its worker was killed, as happens when the machine has too little memory")


def _holds(subject: Subject, trial: Trial, tiling: Tiling, oracles: Oracles) -> bool:
    """Return whether the reference follows a small change of the same kind as the tiling."""
    first, is_pool = trial.inputs[0], bool(tiling.ids_per_row)
    given = first.arguments
    changed = in_a_double_pool(trial.op, tiling, trial.case, given) if is_pool else other_rows(tiling, given)
    both = replace(trial, inputs=[first, replace(first, arguments=changed)])
    try:
        outputs, of_changed = oracles.consult(subject, replace(both, calls=one_call_each(both))).values()
    except UsageError:
        return False
    if not (is_pool or outputs.keys() <= tiling.axes.keys()):
        return False
    expected = behind_other_blocks(tiling, outputs, given) if is_pool else other_rows(tiling, outputs)
    return all(are_close(of_changed[name], expected[name]) for name in outputs)
