"""Options that several commands share, and the checks on their values."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from conformance.files.files import withdraw
from conformance.spec.errors import UsageError

if TYPE_CHECKING:
    from conformance.files.config import Config

DEFAULT_OUT = Path(".conformance")
RESULTS_FILE = "results.json"
_OUTPUT_FLAGS = ("--json", "--junit", "--html", "--markdown", "--lcov", "--out")

Ops = Annotated[list[str] | None, Argument(metavar="OP", help="Ops by name. Default: yours, or the catalogue.")]
OpPaths = Annotated[list[Path] | None, Option("--ops", metavar="PATH", help="A file or folder of your own ops.")]
ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="Default: the nearest conformance.toml.")]
Impls = Annotated[
    list[str] | None,
    Option(
        "--impl",
        metavar="REF",
        help="FILE:name (.py, .cc, .cu, .xpu), FOLDER/, module:name or a declared name. Repeat it for several.",
    ),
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
Vary = Annotated[bool | None, Option("--vary/--no-vary", help="Add cases that vary the calls of a capture folder.")]
LcovFile = Annotated[Path | None, Option("--lcov", metavar="FILE", help="Write the kernels' line coverage as LCOV.")]
MinCoverage = Annotated[
    float | None, Option(metavar="PERCENT", help="The run is inconclusive if fewer of a kernel's lines ran.")
]


def load_config(file: Path | None) -> "Config":
    from conformance.files.config import find_config, read_config

    return read_config(file) if file else find_config(Path.cwd())


def withdraw_named_outputs(words: Sequence[str]) -> None:
    """Remove the files that this command line is to write, before anything can be wrong with it.

    Then even a mistyped option cannot leave an earlier run's verdict in place. A file that is also an input stays.
    """
    if "--help" in words or words[:1] not in (["run"], ["replay"], ["report"], ["audit"]):
        return
    outputs, others, remaining = {}, [], list(words[1:])
    while remaining:
        word = remaining.pop(0)
        flag, equals, value = word.partition("=")
        if flag in _OUTPUT_FLAGS and (equals or remaining):
            outputs[flag] = Path(value if equals else remaining.pop(0))
        else:
            others.append(value if equals and flag.startswith("--") else word)
    out = outputs.pop("--out", DEFAULT_OUT)
    if words[0] == "run":
        outputs.setdefault("--json", out / RESULTS_FILE)
    read = set(map(os.path.realpath, others))
    for path in outputs.values():
        if os.path.realpath(path) not in read:
            withdraw(path)


def split_files(words: Sequence[str] | None, inputs: Sequence[Path] | None) -> tuple[list[str], list[Path]]:
    """Return the names of ops, and the input files.

    A shell expands `--inputs *.npz` into one option and many bare words. Those go back to the option.
    """
    files = [word for word in words or () if inputs and word.lower().endswith((".npz", ".safetensors"))]
    return [word for word in words or () if word not in files], [*(inputs or ()), *map(Path, files)]


def require_writable(*paths: Path | None) -> None:
    """Refuse a bad destination before the run, and not after it."""
    for path in filter(None, paths):
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder")
        if not existing.is_dir():
            raise UsageError(f"cannot write {path}: {existing} is a file")
