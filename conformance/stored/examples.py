"""An op that was inferred from example calls has no file to find it in, so its bundles describe it."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.model.argument import Argument, Role, Trait
from conformance.model.op import Op


@dataclass(frozen=True)
class StoredArgument:
    name: str
    role: Role
    host: bool = False
    alias_of: str | None = None
    keyword: bool = False

    @property
    def traits(self) -> frozenset[Trait]:
        return frozenset(trait for trait, holds in ((Trait.HOST, self.host), (Trait.KEYWORD, self.keyword)) if holds)


def stored_signature(op: Op) -> list[StoredArgument]:
    return [
        StoredArgument(each.name, each.role, Trait.HOST in each.traits, each.alias_of, Trait.KEYWORD in each.traits)
        for each in op.named.values()
    ]


def inferred_op(name: str, signature: Sequence[StoredArgument]) -> Op:
    every = [Argument(each.name, each.role, traits=each.traits, alias_of=each.alias_of) for each in signature]
    arguments = tuple(each for each in every if each.role is not Role.RETURNED)
    return Op(name, arguments, tuple(each for each in every if each.role is Role.RETURNED), is_inferred=True)
