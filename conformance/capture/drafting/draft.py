"""What a draft says, before it is put into words."""

import keyword
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conformance.model.argument import Role
from conformance.model.call import Arguments
from conformance.model.dtypes import DType
from conformance.model.leaves import is_leaf_name
from conformance.model.pattern import Pattern

_TAKEN = ("np", "draw", "kernel", "result", "sum", "int", "min", "self", "captured")


@dataclass(frozen=True)
class Result:
    dtype: DType
    axes: Sequence[str] | None  # None where its shape does not follow the sizes


@dataclass(frozen=True)
class Draft:
    name: str
    framework: str
    pattern: Pattern
    roles: Mapping[str, Role]  # by tensor
    results: Mapping[str, Result]  # by path, such as `return[0]`
    takes_float64: bool
    stored: Sequence[str] = ()  # the tensors that keep their captured values

    @property
    def example(self) -> Arguments:
        return self.pattern.examples[0]

    @cached_property
    def parameters(self) -> dict[str, str]:
        """By argument, its name in the declaration. The rest are built into the kernel's wrapper."""
        names = {}
        for name, value in self.example.items():
            if isinstance(value, np.ndarray) or (type(value) in (bool, int, float, str) and not is_leaf_name(name)):
                word = re.sub(r"\W+", "_", name).rstrip("_")
                names[name] = f"{word}_" if word in (*_TAKEN, self.name) or keyword.iskeyword(word) else word
        return names

    @cached_property
    def letters(self) -> dict[str, str]:
        """By size, its name in the declaration."""
        pattern = self.pattern
        free = (each for each in (*string.ascii_uppercase, *(f"N{n}" for n in range(99))) if each not in self.example)
        sizes = [size for size in (*pattern.sizes, *pattern.derived, *pattern.measured) if not self._is_fixed(size)]
        return dict(zip(dict.fromkeys(sizes), free, strict=False))

    def _is_fixed(self, size: str) -> bool:
        return self.pattern.derived.get(size, "").isdigit()

    def spelled(self, expression: str) -> str:
        fixed = {size: length for size, length in self.pattern.derived.items() if self._is_fixed(size)}
        words = {**self.parameters, **self.letters, **fixed}
        return re.sub(r"[^\W\d]\w*", lambda word: words.get(word[0], word[0]), expression).removesuffix(" * 1")

    def shape_of(self, tensor: str) -> list[str]:
        axes = zip(self.pattern.axes[tensor], self.example[tensor].shape, strict=True)
        return [self.spelled(size) if size else str(length) for size, length in axes]
