"""Arrays inside lists, tuples and dicts. Each is a leaf of its own, with a name such as `caches[0]`."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from conformance.spec.argument import Argument

T = TypeVar("T")


@dataclass(frozen=True)
class Leaf:
    """Stands in a container, in place of the array of that name."""

    name: str


def flatten(name: str, value: Any) -> dict[str, Any]:
    """Every value that is not a container, by its path."""
    if isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, tuple | list):
        parts = list(enumerate(value))
    else:
        return {name: value}
    return {path: leaf for key, part in parts for path, leaf in flatten(f"{name}[{key}]", part).items()}


def split(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments, with each array that was in a container as an argument of its own."""
    result = {}
    for name, value in arguments.items():
        leaves = {} if isinstance(value, np.ndarray) else flatten(name, value)
        if arrays := {path: leaf for path, leaf in leaves.items() if isinstance(leaf, np.ndarray)}:
            result[name] = rebuilt(name, value, {path: Leaf(path) for path in arrays})
            result.update(arrays)
        else:
            result[name] = value
    return result


def assemble(name: str, values: Mapping[str, Any]) -> Any:
    """One argument as a kernel takes it, with its leaves back in their containers."""
    value = values[name]
    if not isinstance(value, tuple | list | dict):
        return value
    leaves = {path: values[leaf.name] for path, leaf in flatten(name, value).items() if isinstance(leaf, Leaf)}
    return rebuilt(name, value, leaves) if leaves else value


def assembled(values: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments as a kernel takes them."""
    return {name: assemble(name, values) for name in values if not is_leaf_name(name)}


def with_lists(outputs: Sequence[Argument], leaves: Mapping[str, Any]) -> dict[str, Any]:
    """Return the outputs that are in `leaves` by their whole names, with the leaves of a list gathered into a list."""
    wholes: dict[str, Any] = {}
    for each in outputs:
        if each.position is not None:
            wholes.setdefault(each.whole_name, []).extend([leaves[each.name]] if each.name in leaves else [])
        elif each.name in leaves:
            wholes[each.name] = leaves[each.name]
    return wholes


def covers(name: str, leaf: str) -> bool:
    """Whether `name` is the leaf itself, or a container that holds it."""
    return leaf == name or leaf.startswith(f"{name}[")


def for_each_leaf(by_name: Mapping[str, T], leaves: Iterable[str]) -> dict[str, T]:
    """Return an entry for each leaf: its own, or else that of the innermost container that has one."""
    found = {}
    for leaf in leaves:
        if covering := [name for name in by_name if covers(name, leaf)]:
            found[leaf] = by_name[max(covering, key=len)]
    return found


def is_leaf_name(name: str) -> bool:
    return name.endswith("]")


def rebuilt(name: str, value: Any, replacements: Mapping[str, Any]) -> Any:
    if isinstance(value, Mapping):
        entries = copy.copy(value) if isinstance(value, dict) else {}
        entries.update({key: rebuilt(f"{name}[{key}]", part, replacements) for key, part in value.items()})
        return entries
    if not isinstance(value, tuple | list):
        return replacements.get(name, value)
    parts = [rebuilt(f"{name}[{index}]", part, replacements) for index, part in enumerate(value)]
    if isinstance(value, list):
        return parts
    is_named_tuple = hasattr(value, "_fields")
    return type(value)(*parts) if is_named_tuple else type(value)(parts)


def as_returned(returns: Sequence[Argument], returned: Any) -> tuple[Any, ...]:
    """What a call returned, with one value for each declared tensor or list."""
    names = list(dict.fromkeys(each.whole_name for each in returns))
    if isinstance(returned, Mapping) and set(returned) == set(names):
        return tuple(returned[name] for name in names)
    if not isinstance(returned, tuple | list):
        return () if returned is None else (returned,)
    is_the_one_list = len(names) == 1 and returns[0].position is not None
    return (returned,) if is_the_one_list else tuple(returned)


def named_returns(returns: Sequence[Argument], values: Sequence[Any]) -> dict[str, Any] | None:
    """The values that a call returned, by leaf. None where they are too many or too few."""
    wholes = {each.whole_name: each.position is not None for each in returns}
    if len(values) != len(wholes):
        return None
    named: dict[str, Any] = {}
    for (name, is_list), value in zip(wholes.items(), values, strict=True):
        named |= flatten(name, value) if is_list else {name: value}
    return named


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Return the value with each leaf of a kind changed."""
    changed = {path: change(each) for path, each in flatten("", value).items() if isinstance(each, kind)}
    return rebuilt("", value, changed) if changed else value
