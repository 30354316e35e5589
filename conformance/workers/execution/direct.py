"""Making a trial's calls on one kernel."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from conformance.session.planning.settings import Settings
from conformance.session.planning.subject import Subject
from conformance.session.planning.trial import Trial
from conformance.spec.call import Call, Observation, Outcome, Outputs, Purpose, Reach
from conformance.spec.dtypes import Array, DType, convert, is_float
from conformance.spec.errors import Unavailable, Withdrawn
from conformance.spec.op import Op
from conformance.spec.result import STREAM
from conformance.workers.execution.pool import Pool, WorkerKey
from conformance.workers.serving.messages import CallKernel, PlannedCall

_GIANT_PATIENCE = 10
# A kernel that serves as a reference gets none of these calls.
_MAY_BE_ON_A_SIDE_STREAM = (Purpose.SAME_BUFFERS, Purpose.OTHER_POISON, Purpose.REPEAT)


@dataclass(frozen=True)
class NotReached:
    """An output that is never made if a step fails."""

    output: str
    stage: str | None
    rank: int
    reason: str


@dataclass(frozen=True)
class CallSequence:
    """A sequence of calls that can be judged by itself. The next step may be taken only if this one holds."""

    subject: Subject
    trial: Trial
    run: Callable[[], Outcome]
    stage: str | None = None
    rank: int = 0  # of the worker, for an op that itself has no ranks
    blind_checks: Collection[str] = ()  # checks for which the step has no evidence
    if_failed: Callable[[], Sequence[NotReached]] = tuple


class Tracker(Protocol):
    """It keeps what the calls of a kernel, or of an op's reference, have reached."""

    def wants(self, code: Subject | Op) -> bool: ...

    def add(self, code: Subject | Op, reach: Reach) -> None: ...


class DirectExecutor:
    def __init__(
        self,
        subject: Subject,
        pool: Pool,
        worker_key: WorkerKey,
        settings: Settings,
        tracker: Tracker | None = None,
        meanwhile: Callable[[], object] = tuple,
    ) -> None:
        self._subject, self._pool, self._worker_key, self._timeout = subject, pool, worker_key, settings.timeout
        # A device graph belongs to the stream that it was recorded on.
        self._tries_a_side_stream = STREAM not in settings.skipped_checks and subject.mode == "eager"
        self._tracker, self._meanwhile = tracker, meanwhile

    def load(self) -> str | None:
        group, key = self._pool.load(self._subject, self._worker_key)
        identity: str | None = group.loaded[key].identity
        return identity

    def restart(self) -> None:
        self._pool.restart(self._worker_key)

    def steps(self, trial: Trial) -> Iterator[CallSequence]:
        yield CallSequence(self._subject, trial, partial(self.call, trial, 0))

    def call(self, trial: Trial, first_rank: int) -> Outcome:
        """Make the trial's calls, and return their outcome.

        An op with ranks runs on all of them. Any other runs on the worker of `first_rank`, as its rank 0.
        """
        try:
            group, key = self._pool.load(self._subject, self._worker_key)
        except Unavailable as error:  # it had loaded before the worker was replaced
            raise Withdrawn(str(error)) from None
        is_traced = self._tracker is not None and self._tracker.wants(self._subject)
        requests = {
            first_rank + rank: CallKernel(
                key, _planned(trial, rank, is_traced, self._tries_a_side_stream), trial.setup, is_timed=trial.is_timed
            )
            for rank in range(trial.ranks)
        }
        is_giant = trial.setup.tiling is not None
        is_last = is_giant or self._subject not in self._pool.with_more_cases
        wait = group.call(requests, self._timeout * _GIANT_PATIENCE if is_giant else self._timeout, is_last)
        self._meanwhile()
        outcome = wait()
        if self._tracker and outcome.reach is not None:
            self._tracker.add(self._subject, outcome.reach)
        if is_giant:
            # A framework keeps the memory that it has once been given.
            self.restart()
        breakdown = outcome.breakdown and replace(outcome.breakdown, rank=outcome.breakdown.rank - first_rank)
        observations = {worker - first_rank: seen for worker, seen in outcome.observations.items()}
        if trial.op.has_open_signature:
            observations = {0: [_in_roles_of(trial, *each) for each in zip(trial.calls, observations[0], strict=False)]}
        return Outcome(observations, breakdown)


def _in_roles_of(trial: Trial, call: Call, seen: Observation) -> Observation:
    """Return the observation with each tensor that this trial may change among its outputs.

    The worker knows the outputs that the examples showed. This trial's inputs may show more.
    """
    outputs, overwritten, before = dict(seen.outputs), dict(seen.overwritten), trial.arguments_for(call, 0)
    for name in (each.name for each in trial.present(trial.op.tensors, call.input_set) if each.is_output):
        outputs.setdefault(name, overwritten.pop(name, before[name]))
    for name, dtype in trial.inputs[call.input_set].output_dtypes.items():
        if name in seen.numbers and is_float(dtype) == is_float(outputs[name].dtype):
            outputs[name] = _in_dtype_if_it_fits(outputs[name], dtype)
    return replace(seen, outputs=outputs, overwritten=overwritten)


def _in_dtype_if_it_fits(number: Array, dtype: DType) -> Array:
    """Return a Python number in the expected dtype, as it has none of its own. An integer that does not fit stays."""
    converted = convert(number, dtype)
    return converted if is_float(dtype) or converted == number else number


def _planned(trial: Trial, rank: int, is_traced: bool, tries_a_side_stream: bool) -> list[PlannedCall]:
    """Return one rank's calls for the worker. Those with equal inputs share their arrays, which are then sent once."""
    distinct = {(call.input_set, call.fill): call for call in trial.calls}
    arguments = {kind: trial.arguments_for(call, rank) for kind, call in distinct.items()}
    later = [number for number, call in enumerate(trial.calls) if call.purpose in _MAY_BE_ON_A_SIDE_STREAM]
    return [
        PlannedCall(
            arguments[call.input_set, call.fill],
            call.new_buffers,
            is_giant=call.purpose is Purpose.GIANT,
            is_traced=is_traced and call.purpose not in (Purpose.REPEAT, Purpose.OTHER_POISON),
            is_on_a_side_stream=tries_a_side_stream and [number] == later[-1:],
            may_be_too_slow=number == 0 and not trial.case.is_the_users,
        )
        for number, call in enumerate(trial.calls)
    ]


def first_outputs(trial: Trial, outcome: Outcome, input_set: int) -> Outputs:
    """The outputs of the first call on one set of inputs, stacked where the op has ranks."""
    call = next(number for number, planned in enumerate(trial.calls) if planned.input_set == input_set)
    by_rank = [seen[call].outputs for seen in outcome.observations.values()]
    if not trial.op.has_ranks:
        return by_rank[0]
    return {name: np.stack([outputs[name] for outputs in by_rank]) for name in by_rank[0]}
