"""An op that was inferred from example calls has no file to find it in, so its bundles describe it."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.op import Op


@dataclass(frozen=True)
class StoredArgument:
    name: str
    role: Role
    host: bool = False
    alias_of: str | None = None
    keyword: bool = False
    positional: bool = False
    gradient_of: str | None = None
    layer: bool = False
    scratch: bool = False

    @property
    def traits(self) -> frozenset[Trait]:
        flags = {
            Trait.HOST: self.host,
            Trait.KEYWORD: self.keyword,
            Trait.POSITIONAL: self.positional,
            Trait.LAYER: self.layer,
            Trait.SCRATCH: self.scratch,
        }
        return frozenset(trait for trait, holds in flags.items() if holds)


def stored_signature(op: Op) -> list[StoredArgument]:
    return [
        StoredArgument(
            name=each.name,
            role=each.role,
            host=Trait.HOST in each.traits,
            alias_of=each.alias_of,
            keyword=Trait.KEYWORD in each.traits,
            positional=Trait.POSITIONAL in each.traits,
            gradient_of=each.gradient_of,
            layer=Trait.LAYER in each.traits,
            scratch=each.is_scratch,
        )
        for each in op.named.values()
    ]


def inferred_op(name: str, signature: Sequence[StoredArgument]) -> Op:
    every = [
        Argument(each.name, each.role, traits=each.traits, alias_of=each.alias_of, gradient_of=each.gradient_of)
        for each in signature
    ]
    arguments = tuple(each for each in every if each.role is not Role.RETURNED)
    return Op(name, arguments, tuple(each for each in every if each.role is Role.RETURNED), has_open_signature=True)
