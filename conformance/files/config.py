"""`conformance.toml`, or `[tool.conformance]` in `pyproject.toml`.

Keys may be in any letter case, with `-` for `_`. One string stands for a list of one.
"""

import json
import math
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, inspect

from conformance.files.files import decode, read_bytes
from conformance.spec.case import LEVELS
from conformance.spec.errors import UsageError, one_of, require_known, unknown_name
from conformance.spec.implementation import Implementation, Limits
from conformance.spec.result import KnownFailure
from conformance.spec.sizes import Size
from conformance.spec.target import Target

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
_MOST_BYTES = 1 << 22
_NO_TIMEOUT = 1e9
_ABOVE_ZERO = Meta(gt=0)


@dataclass(frozen=True, kw_only=True)
class ConfiguredImplementation(Implementation):
    op: str
    source: str


@dataclass(frozen=True)
class _Keys:
    format: Annotated[int, _ABOVE_ZERO] = FORMAT
    ops: Sequence[str] = ()
    implementations: Sequence[ConfiguredImplementation] = ()
    targets: Sequence[str] = ()
    required_targets: Sequence[str] = ()
    required_implementations: Sequence[str] = ()
    reference: str | None = None
    vary: bool = False
    level: str | None = None
    seed: int | None = None
    timeout: Annotated[float, _ABOVE_ZERO] | None = None
    memory_limit_mb: Annotated[int, _ABOVE_ZERO] | None = None
    known_failures: Sequence[KnownFailure] = ()
    regressions: Sequence[str] = ()
    include_folders: Sequence[str] = ()
    defines: Sequence[str] = ()


@dataclass(frozen=True)
class Config(_Keys):
    file: Path | None = None

    @property
    def op_paths(self) -> list[Path]:
        return self._beside_the_file(self.ops)

    @property
    def located_reference(self) -> str | None:
        """A target's name, or the path of a recording."""
        if self.reference is None:
            return None
        (folder,) = self._beside_the_file([self.reference])
        is_path = folder.is_dir() or any(each in self.reference for each in "/\\")
        return f"{os.path.relpath(folder)}/" if is_path else self.reference

    @property
    def regression_paths(self) -> list[Path]:
        return self._beside_the_file(self.regressions)

    @property
    def compiler_flags(self) -> tuple[str, ...]:
        """The `-I` and `-D` flags for building a device's sources."""
        folders = (each.resolve() for each in self._beside_the_file(self.include_folders))
        return (*(f"-I{each}" for each in folders), *(f"-D{each.removeprefix('-D')}" for each in self.defines))

    def _beside_the_file(self, names: Sequence[str]) -> list[Path]:
        return [(self.file or Path()).parent / name.replace("\\", "/") for name in names]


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
    try:
        document = tomllib.loads(contents.decode(json.detect_encoding(contents)))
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
    version = _entry(table, "format")
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(f"it has the newer format {version}, and this version reads up to {FORMAT}; upgrade")
    stated = decode(_spelled_out(table, inspect.type_info(_Keys), "$"), _Keys)
    return replace(
        Config(**vars(stated), file=file),
        implementations=list(map(_implementation, stated.implementations)),
        targets=_targets(stated.targets),
        required_targets=_targets(stated.required_targets),
        level=None if stated.level is None else one_of("level", stated.level, LEVELS),
        timeout=_NO_TIMEOUT if stated.timeout == math.inf else stated.timeout,
    )


def _implementation(stated: ConfiguredImplementation) -> ConfiguredImplementation:
    return replace(
        stated,
        source=stated.source.replace("\\", "/"),
        targets=_targets(stated.targets) or ["numpy"],
        modes=[mode.lower() for mode in stated.modes] or ["eager"],
        limits=stated.limits and _limits(stated.limits),
    )


def _limits(stated: Limits) -> Limits:
    allow = {name: _allowed(value, f"allow.{name}") for name, value in stated.allow.items()}
    return replace(stated, allow=allow, without=[tag.lower() for tag in stated.without])


def _allowed(value: Any, where: str) -> Size | list[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    bounds: dict[str, Any] = decode({_as_key(key): each for key, each in value.items()}, dict[str, int], where)
    require_known(f"key of {where}", bounds, ("min", "max", "multiple_of"))
    if bounds.get("multiple_of", 1) < 1:
        raise UsageError(f"{where}.multiple_of must be above zero")
    return Size(**bounds)


def _targets(names: Sequence[str]) -> list[str]:
    return [str(Target.parse(name)) for name in names]


def _as_key(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


def _spelled_out(value: Any, kind: inspect.Type, where: str) -> Any:
    """Return the value with the loose spellings of a config put in the form that `kind` has.

    A value of the wrong type is left for `decode` to refuse.
    """
    for option in kind.types if isinstance(kind, inspect.UnionType) else [kind]:
        match option, value:
            case inspect.DataclassType(), dict():
                return _spelled_out_table(value, {each.name: each.type for each in option.fields}, where)
            case inspect.DictType(value_type=inspect.StrType()), dict():
                return {key: str(each) if type(each) is int else each for key, each in value.items()}
            case inspect.DictType(), dict():
                return {key: _spelled_out(each, option.value_type, f"{where}.{key}") for key, each in value.items()}
            case inspect.ListType(), list() | str():
                items = [value] if isinstance(value, str) else value
                return [_spelled_out(each, option.item_type, f"{where}[{place}]") for place, each in enumerate(items)]
            case inspect.StrType(), str():
                return value.strip()
    return value


def _spelled_out_table(table: dict[str, Any], kinds: dict[str, inspect.Type], where: str) -> dict[str, Any]:
    result = {}
    for key, value in table.items():
        if (name := _as_key(key)) not in kinds:
            raise UsageError(f"{unknown_name('key', key, kinds)} - at `{where}`")
        if name in result:
            raise UsageError(f"{name} is given twice - at `{where}`")
        if name == "launcher":
            result[name] = shlex.split(value) if isinstance(value, str) else value
        else:
            result[name] = _spelled_out(value, kinds[name], f"{where}.{name}")
        if result[name] == "" and isinstance(kinds[name], inspect.StrType):
            raise UsageError(f"{name} is empty - at `{where}`")
    return result
