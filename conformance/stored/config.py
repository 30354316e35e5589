"""`conformance.toml`, or `[tool.conformance]` in `pyproject.toml`."""

from __future__ import annotations

import codecs
import math
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.model.case import LEVELS
from conformance.model.comparisons import Allowance, Tolerance
from conformance.model.errors import UsageError, one_of
from conformance.model.implementation import Implementation, Limits
from conformance.model.result import KnownFailure
from conformance.model.sizes import Size
from conformance.model.target import Target
from conformance.stored.files import read_bytes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

if TYPE_CHECKING:
    from conformance.stored.config_schema import ImplementationEntry, LimitsEntry, Strings

FORMAT = 1
_MOST_BYTES = 1 << 22


@dataclass(frozen=True)
class Config:
    file: Path | None = None
    ops: Sequence[Path] = ()
    implementations: Sequence[tuple[str, Implementation]] = ()  # each with its op's name
    targets: Sequence[str] = ()
    required_targets: Sequence[str] = ()
    required_implementations: Sequence[str] = ()
    level: str | None = None
    seed: int | None = None
    timeout: float | None = None
    memory_limit_mb: int | None = None
    known_failures: Sequence[KnownFailure] = ()
    regressions: Sequence[Path] = ()


def project_folder(start: Path) -> Path:
    """The nearest folder, from `start` upward, that holds a config or is the top of a checkout. Otherwise `start`."""
    for folder in (start, *start.parents):
        if any((folder / name).exists() for name in ("conformance.toml", "pyproject.toml", ".git")):
            return folder
    return start


def find_config(start: Path) -> Config:
    for name in ("conformance.toml", "pyproject.toml"):
        if (file := project_folder(start) / name).is_file():
            return read_config(file)
    return Config()


def read_config(file: Path) -> Config:
    contents = read_bytes(file, _MOST_BYTES)
    utf16 = contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        document = tomllib.loads(contents.decode("utf-16" if utf16 else "utf-8-sig").replace("\r\n", "\n"))
        section = _entry(_entry(document, "tool"), "conformance")
        if section is None and file.name.lower() == "pyproject.toml":
            return Config()
        return _config(document if section is None else section, file)
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text: {error}") from None
    except RecursionError:
        raise UsageError(f"{file}: its lists or tables are nested too deeply") from None
    except (ValueError, UsageError) as error:
        raise UsageError(f"{file}: {error}") from None


def _entry(table: Any, name: str) -> Any:
    entries = table.items() if isinstance(table, dict) else ()
    return next((value for key, value in entries if key.lower() == name), None)


def _config(table: Any, file: Path) -> Config:
    # A project with no config does not pay for importing the schema.
    from conformance.stored.config_schema import decode_config

    version = _entry(table, "format")
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(f"it has the newer format {version}, and this version reads up to {FORMAT}; upgrade")
    stated = decode_config(table)
    for name in ("format", "timeout", "memory_limit_mb"):
        _require_positive(name, getattr(stated, name))
    return Config(
        file=file,
        ops=_paths(stated.ops, file),
        implementations=[(_text("op", entry.op), _implementation(entry)) for entry in stated.implementations],
        targets=_targets(stated.targets),
        required_targets=_targets(stated.required_targets),
        required_implementations=_strings(stated.required_implementations),
        level=None if stated.level is None else one_of("level", stated.level, LEVELS),
        seed=stated.seed,
        # A timeout of `inf` is a way to have none.
        timeout=1e9 if stated.timeout == math.inf else stated.timeout,
        memory_limit_mb=stated.memory_limit_mb,
        known_failures=[
            KnownFailure(_text("pattern", entry.pattern), _text("reason", entry.reason))
            for entry in stated.known_failures
        ],
        regressions=_paths(stated.regressions, file),
    )


def _implementation(entry: ImplementationEntry) -> Implementation:
    return Implementation(
        name=_text("name", entry.name),
        source=_text("source", entry.source).replace("\\", "/"),
        targets=_targets(entry.targets) or ["numpy"],
        modes=[mode.lower() for mode in _strings(entry.modes)] or ["eager"],
        compile_options=entry.compile_options,
        limits=None if entry.limits is None else _limits(entry.limits),
        tolerance={output: Tolerance(each.rtol, each.atol) for output, each in entry.tolerance.items()},
        device=entry.device,
        launcher=shlex.split(entry.launcher) if isinstance(entry.launcher, str) else entry.launcher,
        environment={name: str(value) for name, value in entry.environment.items()},
        allowance={output: Allowance(each.floor, each.narrow_accumulator) for output, each in entry.allowance.items()},
    )


def _limits(entry: LimitsEntry) -> Limits:
    allow: dict[str, Size | list[Any]] = {}
    for name, value in entry.allow.items():
        if isinstance(value, list):
            allow[name] = value
        elif isinstance(value, str | int | float):
            allow[name] = [value]
        else:
            _require_positive(f"allow.{name}.multiple_of", value.multiple_of)
            allow[name] = Size(value.min, value.max, value.multiple_of)
    return Limits(_text("reason", entry.reason), allow, [tag.lower() for tag in _strings(entry.without)])


def _require_positive(name: str, value: float | None) -> None:
    if value is not None and not value > 0:
        raise UsageError(f"{name} must be above zero, not {value:g}")


def _text(name: str, value: str) -> str:
    if not value.strip():
        raise UsageError(f"a {name} is empty")
    return value.strip()


def _strings(value: Strings) -> list[str]:
    return [item.strip() for item in ([value] if isinstance(value, str) else value)]


def _paths(value: Strings, file: Path) -> list[Path]:
    return [file.parent / path.replace("\\", "/") for path in _strings(value)]


def _targets(value: Strings) -> list[str]:
    return [str(Target.parse(text)) for text in _strings(value)]
