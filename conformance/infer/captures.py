"""`--vary`: inferring each captured op before the run is planned."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.files.bundle import read_origin
from conformance.files.recording import Recording
from conformance.infer.hints import Hints
from conformance.infer.inference import Inferred, Stated, infer
from conformance.infer.outputs import with_what_the_reference_shows
from conformance.infer.states import op_on_real_states
from conformance.judge.oracles.vetting import Query
from conformance.session.planning.request import Request
from conformance.session.planning.stored_cases import recorded_cases
from conformance.session.planning.subject import NUMPY, Subject
from conformance.session.runner.vetted_trials import is_idle
from conformance.session.runner.vetter import Vetter
from conformance.spec.argument import Role
from conformance.spec.dtypes import BFLOAT16
from conformance.spec.example import Example, spread_of
from conformance.spec.op import Op
from conformance.workers.execution.pool import Pool

# Inference makes some hundreds of calls at the examples' sizes.
_MOST_EXAMPLES, _CHEAP_ELEMENTS, _MOST_ELEMENTS = 8, 1 << 16, 1 << 22


def with_captured_ops_inferred(request: Request, subjects_to_vary: Sequence[Subject] = ()) -> Request:
    if not request.settings.vary:
        return request
    if recording := request.selection.recording:
        ops = [_as_recorded(op, recording) for op in request.selection.chosen_ops if op.capture]
        return replace(request, selection=replace(request.selection, varied=ops))
    # The last of an op's subjects stands for it. One that is its own reference must not excuse its own crashes.
    in_order = sorted(subjects_to_vary or request.selection.subjects(), key=lambda subject: subject.vets_its_own_inputs)
    subjects = {subject.op: subject for subject in in_order if subject.op.capture}
    with Pool(request.settings.in_process) as pool:
        pool.announce(request.selection.subjects())
        found = [_varied(subject, pool, request.settings.timeout) for subject in subjects.values()]
    return replace(request, selection=replace(request.selection, varied=list(filter(None, found))))


def _as_recorded(op: Op, recording: Recording) -> Op:
    """Return the op with the tensor arguments of the recording's cases.

    The recording holds the varied cases, so nothing is inferred. They may give a tensor where the program gave None.
    """
    stored = (
        each
        for case in recorded_cases(recording, op.name)[:1]
        if case.path
        for each in read_origin(case.path).signature
    )
    tensors = {each.name for each in stored if each.role is not Role.SCALAR}
    arguments = (replace(x, role=Role.IN) if x.name in tensors and not x.is_tensor else x for x in op.arguments)
    return replace(op, arguments=tuple(arguments))


def _varied(subject: Subject, pool: Pool, timeout: float) -> Op | None:
    if op := op_on_real_states(Vetter(subject, pool, timeout)):
        return op
    inferred = inferred_from_calls(subject, pool, timeout)
    return inferred.op if inferred else None


def inferred_from_calls(
    subject: Subject, pool: Pool, timeout: float, most_elements: float = _MOST_ELEMENTS
) -> Inferred | None:
    """Return the declaration guessed from an op's calls, or None if it has no small call that runs on the CPU."""

    def vetter_of(op: Op) -> Vetter:
        return Vetter(replace(subject, op=op), pool, timeout)

    op, taken = subject.op, dict[str, Example]()
    small = {name: each for name, each in op.examples.items() if each.elements <= most_elements}
    for name, example in spread_of(small, _MOST_EXAMPLES, math.inf).items():
        (answer,) = vetter_of(op).ask([Query(example.read(), may_be_unsteady=True, tries_other_guards=True)])
        if answer.rejection or is_idle(example, answer):
            break
        taken[name] = example
    if not taken or op.capture is None:
        return None
    taken = dict(sorted(taken.items(), key=lambda each: -_slots_of(each[1])))
    shown = with_what_the_reference_shows(vetter_of(replace(op, examples=taken)))
    inferred = infer(vetter_of(shown), Stated(missing_dtypes=[BFLOAT16] if op.capture.cpu == NUMPY else []), Hints())
    return replace(inferred, op=replace(inferred.op, examples=op.examples, usual_example=next(iter(taken))))


def _slots_of(example: Example) -> int:
    """Return the length that most of a cheap call's tensors start with. The more slots it has, the more it shows."""
    if example.elements > _CHEAP_ELEMENTS:
        return 0
    lengths = [len(each) for each in example.read().values() if isinstance(each, np.ndarray) and each.ndim]
    return statistics.mode(lengths or [0])
