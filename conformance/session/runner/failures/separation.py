"""Finding the case parameter that separates failing cases from passing ones."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from conformance.cases.probing import kind_of
from conformance.spec.case import GIANT, GIVEN, VARIANT, Case, is_edge_param
from conformance.spec.op import Op
from conformance.spec.text import counted

_FEWEST_CASES, _MOST_VARIANTS = 3, 3
_MOST_LUCK, _MOST_LUCK_FOR_A_PART = 2e-3, 1e-5
_MULTIPLES = (2, 4, 8, 16, 32, 64, 128, 256, 512)


@dataclass(frozen=True)
class _Condition:
    words: str
    holds: Callable[[Case], bool]


def separate(op: Op, failing: Sequence[Case], passing: Sequence[Case], shrunk: Case) -> str | None:
    """Return a sentence on when the kernel fails, or None where nothing stands out.

    It is true of these very cases, and of the shrunk one.
    """
    if any(case.path for case in failing) or not _with_params([shrunk]):
        return None
    failing, passing = _with_params(failing), _with_params(passing)
    if not passing:
        return f"Fails in all {len(failing)} cases." if len(failing) > 1 else None
    plain = f"Fails in {len(failing):,} of {counted(len(failing) + len(passing), 'case')}."
    if len(failing) < _FEWEST_CASES:
        return plain
    chosen, unexplained = _best_conditions(op, failing, passing, known=[*failing, shrunk])
    if not chosen:
        return plain
    words, others = _in_words(chosen), len(passing) - len(unexplained)
    if not unexplained:
        return f"Fails when {words} ({counted(len(failing), 'case')}), passes otherwise ({counted(others, 'case')})."
    share = f"{len(failing):,} of {len(failing) + len(unexplained):,} such cases"
    return f"Fails only when {words} ({share}), passes otherwise ({counted(others, 'case')})."


def what_tells_apart(op: Op, some: Sequence[Case], others: Sequence[Case]) -> str | None:
    """A condition on a case's parameters that holds for all of `some`, and for none of the `others`."""
    if any(case.path for case in (*some, *others)):
        return None
    some, others = _with_params(some), _with_params(others)
    if len(some) < _FEWEST_CASES or not others:
        return None
    chosen, unexplained = _best_conditions(op, some, others, known=some)
    return None if unexplained else _in_words(chosen)


def _in_words(conditions: Sequence[_Condition]) -> str:
    return " and ".join(condition.words for condition in conditions)


def _with_params(cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if case.path is None and case.tags.isdisjoint({GIANT, GIVEN})]


def _best_conditions(
    op: Op, failing: Sequence[Case], passing: Sequence[Case], known: Sequence[Case]
) -> tuple[list[_Condition], list[Case]]:
    """Up to two conditions that hold for all `known` cases, and the passing cases for which they hold too."""
    necessary = [condition for condition in _conditions(op, known) if all(map(condition.holds, known))]
    chosen: list[_Condition] = []
    unexplained = list(passing)
    while necessary and len(chosen) < 2:
        best = min(necessary, key=lambda condition: sum(map(condition.holds, unexplained)))
        remaining = list(filter(best.holds, unexplained))
        # Among dozens of conditions, some hold for all failing cases by luck. This is the chance that one would.
        luck = ((len(failing) + len(remaining)) / (len(failing) + len(unexplained))) ** len(failing)
        explains_most = 2 * len(remaining) <= len(unexplained)
        if luck > (_MOST_LUCK if explains_most else _MOST_LUCK_FOR_A_PART):
            break
        chosen.append(best)
        unexplained = remaining
    return chosen, unexplained


def _conditions(op: Op, failing: Sequence[Case]) -> Iterator[_Condition]:
    """Yield the conditions that may explain the failing cases. The plainest come first, and win ties."""
    sizes = [*op.sizes, *op.derived]
    for name in (*op.dtype_params.values(), *op.choices, "values", *filter(is_edge_param, failing[0].params)):
        values = list(dict.fromkeys(case.params.get(name) for case in failing))
        yield _one_of(name, values, op.choices.get(name, ()))
    variants = list(dict.fromkeys(case.params.get(VARIANT) for case in failing))
    kinds = list(dict.fromkeys(map(kind_of, failing)))
    if None not in kinds and len(variants) > _MOST_VARIANTS:
        yield _Condition(f"the inputs are {' or '.join(map(str, kinds))}", lambda case: kind_of(case) in kinds)
    elif None not in variants:
        yield _Condition(
            f"the case is {' or '.join(map(str, variants))}", lambda case: case.params.get(VARIANT) in variants
        )
    for tag in op.tags:
        yield _tagged(tag, True)
        yield _tagged(tag, False)
    for name in sizes:
        lengths = [case.params[name] for case in failing]
        yield _relation(op, name, ">", min(lengths) - 1, lambda value, bound: value > bound)
        yield _relation(op, name, "<=", max(lengths), lambda value, bound: value <= bound)
    for name, other in itertools.product(sizes, [*sizes, *_MULTIPLES]):
        if name != other:
            yield _relation(op, name, ">", other, lambda value, bound: value > bound)
            yield _relation(op, name, "!=", other, lambda value, bound: value != bound)
            yield _relation(op, name, "==", other, lambda value, bound: value == bound)
            yield _relation(op, name, "is not a multiple of", other, lambda value, step: step > 0 and value % step > 0)
            yield _relation(op, name, "is a multiple of", other, lambda value, step: step > 0 and value % step == 0)


def _one_of(name: str, values: list[object], choices: Sequence[object]) -> _Condition:
    others = [choice for choice in dict.fromkeys(choices) if choice not in values]
    if 0 < 2 * len(others) < len(values):
        words = f"{name} is not {' or '.join(map(str, others))}"
        return _Condition(words, lambda case: case.params.get(name) not in others)
    words = f"{name.removesuffix(':')} {'are' if name == 'values' else 'is'} {' or '.join(map(str, values))}"
    return _Condition(words, lambda case: case.params.get(name) in values)


def _tagged(tag: str, present: bool) -> _Condition:
    return _Condition(
        f"the case is {'' if present else 'not '}tagged {tag}", lambda case: (tag in case.tags) == present
    )


def _relation(op: Op, name: str, words: str, other: object, test: Callable[[int, int], bool]) -> _Condition:
    def holds(case: Case) -> bool:
        return test(case.params[name], other if isinstance(other, int) else case.params[str(other)])

    return _Condition(f"{op.shown_name(name)} {words} {op.shown_name(str(other))}", holds)
