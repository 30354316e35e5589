"""What a config file may hold. Keys may be in any letter case, with `-` for `_`."""

from typing import Any

from msgspec import Struct, field, inspect

from conformance.model.errors import UsageError, unknown_name
from conformance.stored.decoding import decode, joined

#: One string stands for a list of one.
Strings = str | list[str]


class Span(Struct):
    min: int = 1
    max: int | None = None
    multiple_of: int = 1


class LimitsEntry(Struct):
    reason: str
    allow: dict[str, Span | list[Any] | str | bool | int | float] = field(default_factory=dict)
    without: Strings = field(default_factory=list)


class ToleranceEntry(Struct):
    rtol: float = 0.0
    atol: float = 0.0


class AllowanceEntry(Struct):
    floor: float = 0.0
    narrow_accumulator: bool = False


class ImplementationEntry(Struct):
    op: str
    name: str
    source: str
    targets: Strings = field(default_factory=list)
    modes: Strings = field(default_factory=list)
    compile_options: dict[str, Any] = field(default_factory=dict)
    limits: LimitsEntry | None = None
    tolerance: dict[str, ToleranceEntry] = field(default_factory=dict)
    device: Strings | None = None
    launcher: Strings = field(default_factory=list)
    environment: dict[str, str | int] = field(default_factory=dict)
    allowance: dict[str, AllowanceEntry] = field(default_factory=dict)


class KnownFailureEntry(Struct):
    pattern: str
    reason: str


class ConfigFile(Struct):
    format: int = 1
    ops: Strings = field(default_factory=list)
    implementations: list[ImplementationEntry] = field(default_factory=list)
    targets: Strings = field(default_factory=list)
    required_targets: Strings = field(default_factory=list)
    required_implementations: Strings = field(default_factory=list)
    level: str | None = None
    seed: int | None = None
    timeout: float | None = None
    memory_limit_mb: int | None = None
    known_failures: list[KnownFailureEntry] = field(default_factory=list)
    regressions: Strings = field(default_factory=list)


def decode_config(table: Any) -> ConfigFile:
    return decode(_respelled(table, inspect.type_info(ConfigFile), ""), ConfigFile)


def _respelled(value: Any, kind: inspect.Type, where: str) -> Any:
    """The value with every key spelled as the schema spells it. A value of the wrong type is left for `decode`."""
    for option in kind.types if isinstance(kind, inspect.UnionType) else [kind]:
        if isinstance(option, inspect.StructType) and isinstance(value, dict):
            return _respelled_table(value, {item.name: item.type for item in option.fields}, where)
        if isinstance(option, inspect.DictType) and isinstance(value, dict):
            return {key: _respelled(item, option.value_type, joined(where, key)) for key, item in value.items()}
        if isinstance(option, inspect.ListType) and isinstance(value, list):
            return [_respelled(item, option.item_type, f"{where}[{number}]") for number, item in enumerate(value, 1)]
    return value


def _respelled_table(table: dict[str, Any], kinds: dict[str, inspect.Type], where: str) -> dict[str, Any]:
    result = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name not in kinds:
            error = unknown_name("key", key, kinds)
            raise UsageError(f"in {where}: {error}") if where else error
        if name in result:
            raise UsageError(f"{joined(where, name)} is given twice")
        result[name] = _respelled(value, kinds[name], joined(where, name))
    return result
