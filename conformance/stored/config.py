"""`conformance.toml`, or `[tool.conformance]` in `pyproject.toml`."""

import codecs
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from conformance.model.case import LEVELS
from conformance.model.comparisons import Tolerance
from conformance.model.errors import UsageError, unknown_name
from conformance.model.implementation import Implementation, Limits
from conformance.model.result import KnownFailure
from conformance.model.sizes import Size
from conformance.model.target import Target
from conformance.stored.files import read_bytes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
_MOST_BYTES = 1 << 22
_NUMBER = (int, float)
_TYPE_WORDS = {str: "a string", int: "a whole number", _NUMBER: "a number", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class Config:
    file: Path | None = None
    ops: Sequence[Path] = ()
    implementations: Sequence[tuple[str, Implementation]] = ()  # each with its op's name
    targets: Sequence[str] = ()
    required_targets: Sequence[str] = ()
    level: str | None = None
    seed: int | None = None
    timeout: float | None = None
    memory_limit_mb: int | None = None
    known_failures: Sequence[KnownFailure] = ()
    regressions: Sequence[Path] = ()


class _Table:
    """A TOML table whose keys may be in any letter case, with `-` for `_`."""

    def __init__(self, entries: Any, where: str, keys: Sequence[str]) -> None:
        if not isinstance(entries, dict):
            raise UsageError(f"{where.rstrip('.')} must be a table")
        self._where, self._entries = where, dict[str, Any]()
        for key, value in entries.items():
            name = key.strip().lower().replace("-", "_")
            if name not in keys:
                raise UsageError((f"in {where.rstrip('.')}: " if where else "") + str(unknown_name("key", key, keys)))
            if name in self._entries:
                raise UsageError(f"{where}{name} is given twice")
            self._entries[name] = value

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        value = self._entries.get(key, default)
        if key in self._entries and (not isinstance(value, kind) or isinstance(value, bool)):
            raise UsageError(f"{self._where}{key} must be {_TYPE_WORDS[kind]}, not {value!r}")
        return value

    def text(self, key: str) -> str:
        if not (value := str(self.get(key, str, "")).strip()):
            raise UsageError(f"{self._where}{key} is missing")
        return value

    def positive(self, key: str, kind: Any) -> Any:
        if (value := self.get(key, kind)) is not None and not value > 0:
            raise UsageError(f"{self._where}{key} must be above zero, not {value}")
        return value

    def strings(self, key: str) -> list[str]:
        value = self._entries.get(key, [])
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
            raise UsageError(f"{self._where}{key} must be a list of strings, not {value!r}")
        return [item.strip() for item in values]

    def tables(self, key: str, keys: Sequence[str]) -> list["_Table"]:
        return [_Table(entry, f"{key}[{number}].", keys) for number, entry in enumerate(self.get(key, list, []), 1)]

    def inner(self, key: str, entries: Any, keys: Sequence[str]) -> "_Table":
        return _Table(entries, f"{self._where}{key}.", keys)


def find_config(start: Path) -> Config:
    """The nearest config in `start` or above it, up to the top of the project."""
    for folder in (start, *start.parents):
        if (folder / "conformance.toml").is_file():
            return read_config(folder / "conformance.toml")
        if (folder / "pyproject.toml").is_file():
            return read_config(folder / "pyproject.toml")
        if (folder / ".git").exists():
            break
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
    except (tomllib.TOMLDecodeError, UsageError) as error:
        raise UsageError(f"{file}: {error}") from None


def _entry(table: Any, name: str) -> Any:
    entries = table.items() if isinstance(table, dict) else ()
    return next((value for key, value in entries if key.lower() == name), None)


def _config(entries: Any, file: Path) -> Config:
    version = _entry(entries, "format")
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(f"it has the newer format {version}, and this version reads up to {FORMAT}; upgrade")
    table = _Table(entries, "", ["format", *(item.name for item in fields(Config) if item.name != "file")])
    table.positive("format", int)
    level = table.get("level", str)
    if level is not None and (level := level.strip().lower()) not in LEVELS:
        raise unknown_name("level", level, LEVELS)
    implementation_keys = ["op", *(item.name for item in fields(Implementation))]
    return Config(
        file,
        [file.parent / path.replace("\\", "/") for path in table.strings("ops")],
        [(entry.text("op"), _implementation(entry)) for entry in table.tables("implementations", implementation_keys)],
        _targets(table, "targets"),
        _targets(table, "required_targets"),
        level,
        table.get("seed", int),
        table.positive("timeout", _NUMBER),
        table.positive("memory_limit_mb", int),
        [
            KnownFailure(entry.text("pattern"), entry.text("reason"))
            for entry in table.tables("known_failures", ["pattern", "reason"])
        ],
        [file.parent / path.replace("\\", "/") for path in table.strings("regressions")],
    )


def _targets(table: _Table, key: str) -> list[str]:
    return [str(Target.parse(text)) for text in table.strings(key)]


def _implementation(table: _Table) -> Implementation:
    tolerances = {
        output: table.inner(f"tolerance.{output}", entries, ["rtol", "atol"])
        for output, entries in table.get("tolerance", dict, {}).items()
    }
    limits = table.get("limits", dict)
    return Implementation(
        table.text("name"),
        table.text("source").replace("\\", "/"),
        _targets(table, "targets") or ["numpy"],
        [mode.lower() for mode in table.strings("modes")] or ["eager"],
        table.get("compile_options", dict, {}),
        None if limits is None else _limits(table.inner("limits", limits, ["reason", "allow", "without"])),
        {
            output: Tolerance(entry.get("rtol", _NUMBER, 0.0), entry.get("atol", _NUMBER, 0.0))
            for output, entry in tolerances.items()
        },
        table.get("device", str),
    )


def _limits(table: _Table) -> Limits:
    allow: Mapping[str, Any] = {name: _allowed(table, name, v) for name, v in table.get("allow", dict, {}).items()}
    return Limits(table.text("reason"), allow, [tag.lower() for tag in table.strings("without")])


def _allowed(table: _Table, name: str, value: Any) -> Size | list[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    span = table.inner(f"allow.{name}", value, ["min", "max", "multiple_of"])
    return Size(span.get("min", int, 1), span.get("max", int), span.positive("multiple_of", int) or 1)
