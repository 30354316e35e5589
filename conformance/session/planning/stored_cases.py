"""Cases that are files: saved calls, and bundles."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from conformance.files.bundle import is_bundle
from conformance.files.recording import CASES, Recording
from conformance.files.tensors import SUFFIXES
from conformance.spec.case import RECORDED, Case
from conformance.spec.errors import UsageError


def stored_cases(paths: Sequence[Path]) -> list[Case]:
    """Return a case for each file and bundle. Any other folder stands for those inside it."""
    found = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"there is no such file: {path}")
        inside = list(filter(_is_case, _entries(path))) if _is_folder_of_cases(path) else [path]
        if not inside:
            raise UsageError(f"{path} holds no .npz file, .safetensors file or bundle")
        found += inside
    found = list(dict.fromkeys(found))
    names = Counter(path.name for path in found)
    # A bare name is the same on every machine, so it is the id wherever it is enough.
    return [Case(path.name if names[path.name] == 1 else str(path), path=path) for path in found]


def recorded_cases(recording: Recording, op: str) -> list[Case]:
    return [
        Case(
            each.id,
            tags=frozenset(filter(None, [RECORDED, each.layout])),
            work=each.work,
            path=recording.folder / CASES / each.bundle,
            promised=False,
        )
        for each in (recording.manifest.varied[op].cases if op in recording.manifest.varied else ())
    ]


def passed_over(paths: Sequence[Path]) -> list[Path]:
    """What these folders hold that is no case. Hidden files do not count."""
    entries = [entry for path in paths if _is_folder_of_cases(path) for entry in _entries(path)]
    return [entry for entry in entries if not _is_case(entry) and not entry.name.startswith(".")]


def _is_folder_of_cases(path: Path) -> bool:
    return path.is_dir() and not is_bundle(path)


def _is_case(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or is_bundle(path)


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir())
