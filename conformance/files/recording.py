"""One target's outputs, saved so that another machine can use them as its reference."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from conformance.files.files import USUAL, decode, read_versioned_json, refusing, write_file
from conformance.files.tensors import read_checked_call, to_safetensors
from conformance.spec.dtypes import Array
from conformance.spec.text import file_name

FORMAT = 1
MANIFEST, CASES = "recording.json", "cases"
_MOST_MANIFEST_BYTES = 1 << 27


@dataclass(frozen=True)
class VariedCase:
    """A case that was varied from a captured call. It is stored whole, as another machine cannot make its inputs."""

    id: str
    bundle: Annotated[str, Meta(pattern=r"^[^/.][^/]*\Z")]  # a folder in `CASES`
    work: int
    layout: str | None  # the kind of probe that it is
    changes: Sequence[str]  # the sizes that differ from the captured call's


@dataclass(frozen=True)
class Varied:
    cases: Sequence[VariedCase]
    summary: str  # of what the cases vary
    shortfalls: Sequence[str]  # what makes a run of them inconclusive


@dataclass(frozen=True)
class RecordingManifest:
    target: str
    seed: int
    level: str
    generator: int
    environment: dict[str, Any] = field(default_factory=dict)
    sha256: dict[str, str] = field(default_factory=dict)
    varied: dict[str, Varied] = field(default_factory=dict)  # by op


@dataclass(frozen=True, eq=False)
class Recording:
    """A folder of recorded outputs.

    Outputs are filed under the digest of the inputs that gave them, so they can never answer for other inputs.
    """

    folder: Path
    manifest: RecordingManifest
    mode: int = USUAL  # of the files that it writes

    @classmethod
    def read(cls, folder: Path) -> "Recording":
        manifest = read_versioned_json(folder / MANIFEST, "recording", FORMAT, _MOST_MANIFEST_BYTES)
        with refusing(folder, "recording"):
            return cls(folder, decode(manifest, RecordingManifest))

    def add(self, op: str, digest: str, outputs: Mapping[str, Array]) -> None:
        contents = to_safetensors("out", outputs)
        write_file(self.folder / _name(op, digest), contents, self.mode)
        self.manifest.sha256[_name(op, digest)] = hashlib.sha256(contents).hexdigest()

    def save(self, environment: Mapping[str, Any]) -> None:
        """Write the manifest. It comes last, so that an interrupted recording is not taken for a whole one."""
        manifest = {"format": FORMAT, **asdict(self.manifest), "environment": environment}
        write_file(self.folder / MANIFEST, json.dumps(manifest, indent=1), self.mode)

    def outputs(self, op: str, digest: str, most_bytes: int) -> dict[str, Array] | None:
        """Return the outputs for the inputs with this digest, or None if those were not recorded."""
        path = self.folder / _name(op, digest)
        if path.name not in self.manifest.sha256:
            return None
        _, outputs = read_checked_call(path, self.manifest.sha256[path.name], most_bytes)
        return outputs


def _name(op: str, digest: str) -> str:
    return f"{file_name(op)}-{digest}.safetensors"
