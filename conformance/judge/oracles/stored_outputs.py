"""The expected outputs that an input file or a bundle holds beside its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.files.bundle import is_bundle, read_bundle
from conformance.session.planning.trial import Trial, outputs_in_file
from conformance.spec.argument import unpacked
from conformance.spec.call import Outputs
from conformance.spec.kind import Basis, Provenance
from conformance.spec.op import Op

_IN_AN_INPUT_FILE = Provenance("stored outputs", Basis.TRUTH)


@dataclass(frozen=True)
class StoredOutputs:
    provenance: Provenance
    outputs: list[Outputs]  # for each set of inputs
    rules: Sequence[Outputs] = ()  # likewise, where a bundle holds them


def stored_outputs(trial: Trial, most_bytes: int) -> StoredOutputs | None:
    """Return the expected outputs in the case's file.

    None if it has no file, or leaves them to the subject's oracle.
    """
    path = trial.case.path
    # The trial of a graph's stage has the graph's case, and inputs of its own.
    if path is None or trial.inputs[0].path is None:
        return None
    if not is_bundle(path):
        outputs = outputs_in_file(trial, most_bytes)
        return StoredOutputs(_IN_AN_INPUT_FILE, [outputs]) if outputs else None
    bundle = read_bundle(path, most_bytes)
    if (bundle.expected_from.basis is Basis.REFERENCE and trial.op.has_reference) or not any(bundle.expected):
        return None
    numbers = [inputs.number for inputs in trial.inputs]
    rules = [bundle.rules[number] for number in numbers] if bundle.rules and uses_stored_rules(trial.op) else []
    return StoredOutputs(
        bundle.expected_from, [unpacked(trial.op.outputs, bundle.expected[number]) for number in numbers], rules
    )


def uses_stored_rules(op: Op) -> bool:
    """Whether its limits come from code that a replay does not have."""
    return op.has_open_signature or not (op.has_reference or op.has_ranks)
