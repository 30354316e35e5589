"""Options that several commands share, and the checks on their values."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from conformance.model.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from conformance.stored.config import Config

Ops = Annotated[list[str] | None, Argument(metavar="[OP]...", help="Ops by name. Default: yours, or the catalogue.")]
OpPaths = Annotated[list[Path] | None, Option("--ops", metavar="PATH", help="A file or folder of your own ops.")]
ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="Default: the nearest conformance.toml.")]
Impls = Annotated[
    list[str] | None,
    Option("--impl", metavar="REF", help="file.py:name, package.module:name, file.cc:name or a declared name."),
]
Level = Annotated[str | None, Option(metavar="quick|standard|full", help="How many cases. Default: standard.")]
CaseGlob = Annotated[str | None, Option("--case", metavar="GLOB", help="Only the cases whose id matches.")]
Seed = Annotated[int | None, Option(metavar="N", help="Seed of the inputs. Default: 0.")]
Inputs = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="An .npz or .safetensors file, a bundle or a folder of them, in place of the cases."),
]
Ranks = Annotated[int | None, Option(metavar="N", min=1, max=1024, help="Workers for an op that has ranks.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="For one call. Default: 60.")]
InProcess = Annotated[bool, Option("--in-process", help="Call kernels in this process, for a debugger.")]
JsonFile = Annotated[Path | None, Option("--json", metavar="FILE", help="Write the results as JSON.")]
JunitFile = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write JUnit XML.")]
HtmlFile = Annotated[Path | None, Option("--html", metavar="FILE", help="Write one HTML page.")]
MarkdownFile = Annotated[Path | None, Option("--markdown", metavar="FILE", help="Write Markdown for a job summary.")]


def load_config(file: Path | None) -> "Config":
    from conformance.stored.config import find_config, read_config

    return read_config(file) if file else find_config(Path.cwd())


def one_of(kind: str, value: str | None, options: Sequence[str]) -> str | None:
    if value is not None and value.lower() not in options:
        raise unknown_name(kind, value, options)
    return value and value.lower()


def seconds(flag: str, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise UsageError(f"{flag} must be a number of seconds above zero, not {value:g}")
    return value


def shard_of(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard must be I/N with I from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])


def split_files(words: Sequence[str] | None, inputs: Sequence[Path] | None) -> tuple[list[str], list[Path]]:
    """A shell expands `--inputs *.npz` into one option and many bare words. Give those back to the option."""
    files = [word for word in words or () if inputs and word.lower().endswith((".npz", ".safetensors"))]
    return [word for word in words or () if word not in files], [*(inputs or ()), *map(Path, files)]


def require_writable(*paths: Path | None) -> None:
    """Refuse a bad destination before the run, and not after it."""
    for path in filter(None, paths):
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        if path.is_dir() or not existing.is_dir():
            raise UsageError(f"cannot write {path}: {'it is a folder' if path.is_dir() else f'{existing} is a file'}")
