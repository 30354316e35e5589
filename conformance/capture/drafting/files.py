"""The files of a draft: the declaration, a wrapper around the captured callable, and any tensors that it keeps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from conformance.capture.drafting.declaration_text import declaration_lines
from conformance.capture.drafting.draft import Draft
from conformance.capture.drafting.inputs_text import STORED_FILE
from conformance.capture.drafting.wrapper_text import wrapper_lines
from conformance.stored.capture import CapturedCall


def draft_files(draft: Draft, call: CapturedCall, on_host: Sequence[str], start: Path) -> dict[str, bytes]:
    """`start` is where the captured command ran."""
    sources = {"op.py": declaration_lines(draft, on_host), "kernel.py": wrapper_lines(draft, call, start)}
    files = {name: ("\n".join(lines) + "\n").encode() for name, lines in sources.items()}
    if draft.stored:
        tensors = {draft.parameters[name]: np.asarray(draft.example[name], order="C") for name in draft.stored}
        files[STORED_FILE] = bytes(safetensors.numpy.save(tensors))
    return files
