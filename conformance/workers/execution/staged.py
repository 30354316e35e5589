"""Running a graph stage by stage, so that each stage can be judged on the inputs that it really received."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from conformance.cases.binding import bind_params, bind_sizes
from conformance.cases.space import Space
from conformance.declaration.tracing import trace
from conformance.session.planning.settings import Settings
from conformance.session.planning.subject import Subject
from conformance.session.planning.trial import InputSet, Trial, one_call_each, plan_calls
from conformance.spec.call import Arguments, Call, Observation, Outcome, Outputs, Purpose
from conformance.spec.errors import Unavailable, Withdrawn
from conformance.spec.graph import Stage, Trace, Value, stages_behind
from conformance.spec.implementation import Implementation
from conformance.spec.op import Op
from conformance.spec.result import GUARDS, READONLY
from conformance.workers.execution.direct import CallSequence, DirectExecutor, NotReached, first_outputs
from conformance.workers.execution.graph_values import Values, input_values, rearranged, stacked_outputs, stage_calls
from conformance.workers.execution.pool import Pool, WorkerKey


class _Maker(NamedTuple):
    """The implementation that gave a value, and the name of that output."""

    implementation: Implementation
    output: str


class StagedExecutor:
    def __init__(self, graph: Subject, pool: Pool, worker_key: WorkerKey, settings: Settings) -> None:
        self._graph, self._pool, self._worker_key, self._settings = graph, pool, worker_key, settings
        self._candidates: dict[str, list[Subject]] = {}
        self._loaded: set[Subject] = set()

    def load(self) -> str | None:
        """Only open the target, because which kernels are needed depends on the case."""
        self._pool.open(self._worker_key)
        return None

    def restart(self) -> None:
        self._pool.restart(self._worker_key)

    def steps(self, trial: Trial) -> Iterator[CallSequence]:
        """Yield a step for each op stage and rank, and a last one that holds the graph's own outputs."""
        traced = trace(trial.op, trial.inputs[0].arguments)
        values = [input_values(trial.op, traced, inputs.arguments, trial.ranks) for inputs in trial.inputs]
        sizes = [bind_sizes(trial.op, inputs.arguments) for inputs in trial.inputs]
        makers: dict[Value, _Maker] = {}
        for stage in traced.stages:
            if stage.op is not None:
                yield from self._steps_of(stage, traced, trial, values, makers)
                continue
            source, result = stage.sources[0], stage.outputs[0]
            for known, bound in zip(values, sizes, strict=True):
                known[result] = rearranged(stage, known[source], bound)
            if source in makers:
                makers[result] = makers[source]
        yield self._whole(traced, trial, values, makers)

    def _steps_of(
        self,
        stage: Stage,
        traced: Trace,
        graph_trial: Trial,
        values: list[Values],
        makers: dict[Value, _Maker],
    ) -> Iterator[CallSequence]:
        """Yield a stage's step for each rank. Once they have held, the stage's outputs are added to `values`."""
        op = stage.op
        assert op is not None
        outputs: list[list[Outputs]] = []
        for rank, inputs in enumerate(zip(*(stage_calls(stage, known) for known in values), strict=True)):
            subject, trial = self._subject_for(op, inputs[0]), self._trial_for(op, inputs, graph_trial)
            executor = DirectExecutor(subject, self._pool, self._worker_key, self._settings)
            run = cache(partial(executor.call, trial, rank))
            if_failed = partial(_not_reached, traced, stage, rank + trial.ranks, graph_trial.ranks)
            yield CallSequence(subject, trial, run, stage=traced.stages[stage], rank=rank, if_failed=if_failed)
            outputs.append([first_outputs(trial, run(), number) for number in range(len(values))])
            makers |= {value: _Maker(subject.implementation, value.name) for value in stage.outputs}
        for number, known in enumerate(values):
            known |= stacked_outputs(stage, [of_rank[number] for of_rank in outputs])

    def _trial_for(self, op: Op, inputs: Sequence[Arguments], graph_trial: Trial) -> Trial:
        repeats = sum(call.purpose is Purpose.REPEAT for call in graph_trial.calls)
        calls = plan_calls(op, len(inputs), repeats, self._settings.skipped_checks)
        planned = {call.input_set for call in calls}
        calls += [Call(number, Purpose.NEW_BUFFERS) for number in range(len(inputs)) if number not in planned]
        return replace(
            graph_trial,
            op=op,
            inputs=[InputSet(arguments) for arguments in inputs],
            calls=calls,
            setup=replace(graph_trial.setup, layouts={}, omit_defaults=False),
            ranks=graph_trial.ranks if op.has_ranks else 1,
        )

    def _subject_for(self, op: Op, arguments: Arguments) -> Subject:
        """The first implementation that runs on the target and takes these arguments."""
        graph, reasons = self._graph, []
        if op.name not in self._candidates:
            usable = [each for each in graph.stages.candidates(op) if each.runs_on(graph.target)]
            self._candidates[op.name] = [
                Subject(op, each, graph.target, graph.mode, compiler_flags=graph.compiler_flags) for each in usable
            ]
        for candidate in self._candidates[op.name]:
            limits = candidate.implementation.limits
            if limits and not Space(op, limits).admits(bind_params(op, arguments)):
                reasons.append(f"; {candidate.implementation.name}: {limits}")
                continue
            try:
                self._pool.load(candidate, self._worker_key)
            except Unavailable as error:
                if candidate in self._loaded:
                    raise Withdrawn(str(error)) from None
                reasons.append(f"; {candidate.implementation.name}: {error}")
                # The op's own kernel must not stand in for the user's without a word.
                if candidate.implementation not in op.implementations:
                    break
            else:
                self._loaded.add(candidate)
                return candidate
        raise Unavailable(f"the stage {op.name} has no implementation for {graph.target}{''.join(reasons)}")

    def _whole(self, traced: Trace, trial: Trial, values: list[Values], makers: Mapping[Value, _Maker]) -> CallSequence:
        """Return the last step, which holds the graph's own outputs and makes no call.

        An output keeps the tolerance and the allowance of the implementation that its stage ran.
        """
        own = self._graph.implementation
        tolerance, allowance = dict(own.tolerance), dict(own.allowance)
        for name, value in traced.outputs.items():
            if (maker := makers.get(value)) is None:
                continue
            if maker.output in maker.implementation.tolerance and name not in trial.op.compare:
                tolerance.setdefault(name, maker.implementation.tolerance[maker.output])
            if maker.output in maker.implementation.allowance:
                allowance.setdefault(name, maker.implementation.allowance[maker.output])
        implementation = replace(own, tolerance=tolerance, allowance=allowance)
        outcome = Outcome(
            {rank: [_observation(traced, known, rank) for known in values] for rank in range(trial.ranks)}
        )
        return CallSequence(
            subject=replace(self._graph, implementation=implementation),
            trial=replace(trial, calls=one_call_each(trial)),
            run=lambda: outcome,
            blind_checks=(READONLY, GUARDS),
        )


def _observation(traced: Trace, known: Values, rank: int) -> Observation:
    return Observation(
        outputs={name: known[value][rank, ...] for name, value in traced.outputs.items()},
        inner={label: known[value][rank, ...] for value, label in traced.labels.items() if value in known},
    )


def _not_reached(traced: Trace, failed: Stage, next_rank: int, ranks: int) -> list[NotReached]:
    def reason(stage: Stage | None) -> str:
        depends = stage is not None and stage is not failed and failed in stages_behind(stage.outputs[0], {})
        return f"{'downstream of' if depends else 'not reached, after a failure in'} the stage {traced.stages[failed]}"

    skipped = []
    for stage, name in traced.stages.items():
        if stage.op and stage.order >= failed.order:
            left = range(next_rank if stage is failed else 0, ranks)
            skipped += [NotReached(value.name, name, rank, reason(stage)) for value in stage.outputs for rank in left]
    for name, value in traced.outputs.items():
        why = f"downstream of the stage {traced.stages[failed]}" if value.stage is failed else reason(value.stage)
        skipped += [NotReached(name, None, rank, why) for rank in range(ranks)]
    return skipped
