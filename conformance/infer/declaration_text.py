"""The source of an inferred op: a declaration that a person could have written."""

import keyword
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import safetensors.numpy

from conformance.cases.domains.base import source_of
from conformance.cases.domains.listed import OneOf, RowsOf
from conformance.infer.inference import Inferred
from conformance.infer.python_text import indented
from conformance.session.runner.vetted_trials import example_behind
from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.call import Arguments
from conformance.spec.domain import Domain
from conformance.spec.dtypes import Array
from conformance.spec.leaves import is_leaf_name
from conformance.spec.op import Op
from conformance.spec.sizes import Size

STORED_FILE = "example.safetensors"
_ROLES = {Role.IN: "In", Role.IN_OUT: "InOut", Role.OUT: "Out", Role.RETURNED: "Returned"}
_API_NAMES = re.compile(r"\b([A-Z][a-z][A-Za-z]*(?=[\[(])|Host|Dense|Scratch|op(?=\()|bool_|u?int\d+|b?float\d\w*)")
_TAKEN = ("kernel", "result", "self", "op")
_MOST_LISTED = 24


@dataclass(frozen=True)
class Declaration:
    name: str
    inferred: Inferred
    results: Sequence[str]  # the paths of those that it returns, such as `return[0]`
    on_host: Collection[str] = ()

    @property
    def op(self) -> Op:
        return self.inferred.op

    @cached_property
    def example(self) -> Arguments:
        return example_behind(self.op).read()

    @cached_property
    def parameters(self) -> dict[str, str]:
        """By argument, its name in the declaration. The rest are built into the kernel's wrapper."""
        names = {}
        for name, value in self.example.items():
            is_plain = isinstance(value, int | float | str | np.number | np.bool_) and not is_leaf_name(name)
            if self.op.named[name].dtypes or is_plain or self._is_a_varied_list(name):
                word = re.sub(r"\W+", "_", name).rstrip("_")
                names[name] = f"{word}_" if word in (*_TAKEN, self.name) or keyword.iskeyword(word) else word
        return names

    def _is_a_varied_list(self, name: str) -> bool:
        domain, value = self.op.domains.get(name), self.example.get(name)
        is_varied = isinstance(domain, OneOf) and len(domain.values) > 1
        return is_varied and isinstance(value, list | tuple) and all(type(each) is int for each in value)

    def files(self, options: Sequence[str], docstring: str, body: Sequence[str]) -> dict[str, bytes]:
        """Return `op.py`, and any stored example, by file name. `options` are further lines for `@op`."""
        signature = [
            f"{word}: {self._annotation(self.op.named[name], word)}," for name, word in self.parameters.items()
        ]
        lines = ["@op(", *indented([*self._options(), *options]), ")", f"def {self.name}(", *indented(signature)]
        lines += self._returns()
        names = sorted(set(_API_NAMES.findall(re.sub(r'"[^"]*"|#.*', "", "\n".join(lines)))))
        imports = ["from conformance import (", *indented(f"{name}," for name in names), ")"]
        if self._stored:
            imports = ["from pathlib import Path", "", "from safetensors.numpy import load_file", "", *imports]
            imports += ["", f'EXAMPLE = load_file(Path(__file__).parent / "{STORED_FILE}")']
        heading = "# ruff: noqa: F722, F821  (shapes are strings, which ruff reads as forward references)"
        text = "\n".join([heading, *imports, "", "", *lines, *indented([f'"""{docstring}"""', *body]), ""])
        return {
            "op.py": text.encode(),
            **({STORED_FILE: bytes(safetensors.numpy.save(self._stored))} if self._stored else {}),
        }

    @cached_property
    def _stored(self) -> dict[str, Array]:
        domains = {name: self.op.usual_domain(name) for name in self.parameters}
        arrays = {name: each.example for name, each in domains.items() if isinstance(each, RowsOf)}
        return {
            self.parameters[name]: np.asarray(x, order="C")
            for name, x in arrays.items()
            if not 0 < x.size <= _MOST_LISTED
        }

    def _options(self) -> Iterator[str]:
        op, reasons = self.op, self.inferred.reasons
        sizes = {
            **{name: _size(each) for name, each in op.sizes.items()},
            **{name: source_of(x) for name, x in (*op.derived.items(), *op.measured.items())},
        }
        domains = {name: self._domain(name, each) for name, each in op.domains.items() if name in self.parameters}
        around = {name: self._domain(name, each) for name, each in (op.around or {}).items()}
        for option, entries in (("sizes", sizes), ("domains", domains), ("around", around)):
            lines = []
            for name, text in entries.items():
                reason = f"  # {reasons[name]}" if reasons.get(name) and option != "around" else ""
                lines.append(
                    f"{source_of(self.parameters.get(name, self._spelled(name)))}: {self._spelled(text)},{reason}"
                )
            if option == "around":
                yield "# The example. Once the rules above are right, remove this, and every case is a promise."
            if lines or option == "around":
                yield from [f"{option}={{", *indented(lines), "},"]
        if op.work:
            yield f"work={source_of(self._spelled(op.work))},"

    def _domain(self, name: str, domain: Domain | object) -> str:
        if isinstance(domain, RowsOf) and self.parameters.get(name) in self._stored:
            return f"RowsOf(EXAMPLE[{source_of(self.parameters[name])}])"
        return source_of(domain)

    def _spelled(self, text: str) -> str:
        renamed = {name: word for name, word in self.parameters.items() if name != word}
        renamed |= {f"{name}_dtype": f"{word}_dtype" for name, word in renamed.items()}
        return re.sub(r"[^\W\d]\w*", lambda word: renamed.get(word[0], word[0]), text)

    def _annotation(self, argument: Argument, name: str) -> str:
        if argument.equals:
            return f"Scalar[int, {source_of(self._spelled(argument.equals))}]"
        if self._is_a_varied_list(argument.name):
            return "list[int]"
        if not argument.dtypes:
            value = self.example[argument.name]
            return type(value.item() if isinstance(value, np.generic) else value).__name__
        items = [" | ".join("bool_" if each.kind == "b" else each.name for each in argument.dtypes)]
        items += [source_of(name)] if argument.role is Role.RETURNED else []
        items += (
            ['"..."']
            if argument.shape is None
            else [x if x.isdigit() else source_of(self._spelled(x)) for x in argument.shape]
        )
        items += ["Host"] * (argument.name in self.on_host) + ["Dense"] * (Trait.DENSE in argument.traits)
        items += ["Scratch"] * argument.is_scratch
        return f"{_ROLES[argument.role]}[{', '.join(items)}]{' | None' * argument.optional}"

    def _returns(self) -> list[str]:
        names = [f"result_{number}" for number in range(len(self.results))] if len(self.results) > 1 else ["result"]
        parts = [self._annotation(self.op.named[path], name) for path, name in zip(self.results, names, strict=False)]
        if len(parts) > 1:
            return [") -> tuple[", *indented(f"{part}," for part in parts), "]:"]
        return [f") -> {parts[0] if parts else None}:"]


def returned_paths(op: Op) -> list[str]:
    return [each.name for each in op.forward.returns if each.dtypes and each.alias_of is None]


def guess_files(inferred: Inferred) -> dict[str, bytes]:
    """Return the declaration behind a `check`, whose reference only the user can fill in."""
    name = re.sub(r"\W+", "_", inferred.op.name).strip("_")
    declaration = Declaration(
        name if name.isidentifier() and not keyword.iskeyword(name) else "guessed",
        inferred,
        returned_paths(inferred.op),
    )
    return declaration.files([], "Guessed from an example. To use it as an op, make your reference its body.", [])


def _size(size: Size) -> str:
    words = [
        f"{each.name}={source_of(list(value) if each.name == 'only' else value)}"
        for each in fields(size)
        if (value := getattr(size, each.name)) != each.default
    ]
    return f"Size({', '.join(words)})"
