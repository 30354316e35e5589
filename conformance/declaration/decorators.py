"""`@op` and `@graph`."""

import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, overload

from conformance.declaration.expansion import USUAL_LENGTH, with_gradients, with_leaves
from conformance.declaration.signature import read_signature
from conformance.declaration.tracing import DeclaredOp
from conformance.declaration.validation import validate
from conformance.spec.argument import Argument
from conformance.spec.case import DEFAULTS
from conformance.spec.comparisons import Allowance, Comparison
from conformance.spec.domain import Domain
from conformance.spec.dtypes import Array
from conformance.spec.errors import DefinitionError, UsageError, require_known, unknown_name
from conformance.spec.expressions import names_in
from conformance.spec.implementation import Implementation
from conformance.spec.leaves import for_each_leaf
from conformance.spec.op import Op
from conformance.spec.sizes import Size
from conformance.spec.target import Target
from conformance.workers.loading.sources import anchored

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: The global under which a module lists the ops that its import declared.
DECLARED_OPS = "_conformance_ops"
Function = Callable[..., Any]
_PASSED_ON = ("inputs", "domains", "around", "cases", "production", "work", "compare", "allowance", "unspecified")
_EMPTY_BODY = {"RESUME", "NOP", "LOAD_CONST", "RETURN_VALUE", "RETURN_CONST"}


class Options(TypedDict, total=False):
    """The keywords of `@op` and `@graph`. The docstring of `op` explains each."""

    name: str
    reference_target: str
    sizes: Mapping[str, Size | str]
    choices: Mapping[str, Sequence[Any]]
    environment: Mapping[str, Sequence[str | None]]
    tags: Sequence[str]
    inputs: Callable[..., Mapping[str, Any]]
    domains: Mapping[str, Domain]
    around: Mapping[str, Any]
    cases: Sequence[Mapping[str, Any]]
    production: Sequence[Mapping[str, Any]]
    work: str
    gradients: Sequence[str]
    compare: Mapping[str, Comparison]
    allowance: Mapping[str, Allowance]
    unspecified: Mapping[str, Callable[..., Array]]
    implementations: Sequence[Implementation]


@overload
def op(function: Function, /) -> DeclaredOp: ...
@overload
def op(**options: "Unpack[Options]") -> Callable[[Function], DeclaredOp]: ...
def op(function: Function | None = None, /, **options: Any) -> DeclaredOp | Callable[[Function], DeclaredOp]:
    """Declare an op. Write `@op` or `@op(...)` above a function, and the function becomes an `Op`.

    The signature of `function` is the contract. Its body is the reference, which gets every float tensor as float64 or
    float32 and must work in both. If the body is only a docstring, the op has no reference. A wrong declaration raises
    `DefinitionError`.

    These keywords are the `options`:

    - `name` is the op's name. The default is the name of the function.
    - `sizes` maps the name of a size to a `Size`, or to an expression such as `"B * S"` or `"sum(lengths)"`. A size
      that is only used in shapes is 1 or more.
    - `domains` maps the name of an argument to its valid values, such as `Ints(0, "N - 1")`.
    - `inputs` is a function that takes a `Draw` and returns some of the arguments, by name. Use it for constraints that
      no domain can state. It wins over `domains`. The other arguments are generated.
    - `around` describes one call that is known to be valid, for an op whose other rules are guesses. It maps each size
      to its value, `"dtype"` to a dtype, and an argument to a narrower domain. Cases then take small steps away from
      that call. The reference may reject them, and a kernel may refuse them.
    - `choices` maps the name of a further case parameter to its values. Put the plainest value first.
    - `environment` is like `choices`, but each parameter is also set as an environment variable around the reference
      and the kernel. The value `None` unsets the variable.
    - `tags` lists properties that a case may have. `inputs` asks for one with `draw.has(tag)`. The tags `strided`,
      `offset`, `broadcast` and `nonfinite` promise that the op takes such inputs. The tag `columns` adds cases that
      pass a tensor of shape `[n]` as `[n, 1]`.
    - `cases` lists further cases for the standard level. Each is a dict of parameters, and may have `"tags"`.
    - `production` lists such cases for the full level.
    - `work` is an expression for the cost of one call. Each level has a limit on that cost. The default is the number
      of elements.
    - `compare` maps the name of an output to its comparison, such as `Exact()`. A comparison may also be a function,
      which returns `None` or a text that says what is wrong. It takes any of these by name: `actual`, `expected`, the
      op's arguments, and `after`, a dict of all the kernel's outputs.
    - `allowance` maps the name of an output to an `Allowance` that every implementation gets.
    - `unspecified` maps the name of an output to a function. That function takes any of the op's arguments by name, and
      returns a mask of the elements that may hold anything.
    - `implementations` lists the op's kernels, each as an `Implementation`.
    - `reference_target` is the target whose tensors the body takes, such as `"torch:cpu"`. The default is `"numpy"`.
    - `gradients` names the inputs whose gradients are checked too. The input `x` adds the output `grad_x`.
    """

    def declare(function: Function) -> DeclaredOp:
        has_body = any(
            instruction.opname not in _EMPTY_BODY for instruction in dis.get_instructions(inspect.unwrap(function))
        )
        return _announced(replace(_declare(function, options), reference=function if has_body else None))

    return declare if function is None else declare(function)


def graph(**options: "Unpack[Options]") -> Callable[[Function], DeclaredOp]:
    """Declare a graph of ops. Write `@graph()` above a function, and the function becomes an `Op`.

    The body calls ops, `astype` and `reshape` on its arguments. Each such call is a stage. The `options` are the
    keywords of `op`, except `around`, `gradients` and `reference_target`. A wrong declaration raises `DefinitionError`.
    """
    if unfit := options.keys() & {"gradients", "reference_target", "around"}:
        raise DefinitionError(f"a graph takes no {min(unfit)}; give it to the op of a stage")
    return lambda function: _announced(replace(_declare(function, options), wiring=function))


def _announced(declared: DeclaredOp) -> DeclaredOp:
    """List the op in the module that is being imported, and return it.

    An op that is declared in a loop ends up under no name of its file, and must still be found there.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is not None:
        frame.f_globals.setdefault(DECLARED_OPS, []).append(declared)
    return declared


def _declare(function: Function, options: Mapping[str, Any]) -> DeclaredOp:
    name = options.get("name", function.__name__)
    try:
        declared = _build(name, function, options)
        validate(declared)
    except (UsageError, SyntaxError) as error:
        raise DefinitionError(f"op {name}: {error}") from None
    return declared


def reference_target(text: str) -> Target | None:
    """Return the target whose tensors a reference takes. It is None for NumPy, whose arrays it gets as they are."""
    target = Target.parse(text)
    if target.backend == "numpy":
        return None
    return target if target.device or target.index is not None else replace(target, device="cpu")


def _build(name: str, function: Function, options: Mapping[str, Any]) -> DeclaredOp:
    for keyword in options.keys() - Options.__annotations__.keys():
        raise unknown_name("keyword", keyword, Options.__annotations__)
    if isinstance(options.get("tags"), str):
        raise DefinitionError("tags must be a list")
    arguments, returns = read_signature(function)
    file = Path(inspect.unwrap(function).__code__.co_filename).resolve()
    sizes, derived, measured = split_sizes(options.get("sizes", {}), arguments)
    arguments, returns = with_leaves(arguments, sizes), with_leaves(returns, sizes)
    environment = options.get("environment", {})
    scalar_choices = {argument.name: argument.choices for argument in arguments if argument.choices}
    scalar_choices = {name: each for name, each in scalar_choices.items() if name not in options.get("domains", {})}
    has_defaults = any(argument.default is not None and not argument.choices for argument in arguments)
    declared = DeclaredOp(
        name,
        arguments,
        returns,
        summary=(inspect.getdoc(function) or "").partition("\n")[0],
        file=file,
        reference_target=reference_target(options.get("reference_target", "numpy")),
        sizes=sizes,
        derived=derived,
        measured=measured,
        choices={**scalar_choices, **options.get("choices", {}), **environment},
        environment=tuple(environment),
        tags=(*options.get("tags", ()), *([DEFAULTS] if has_defaults else [])),
        implementations=tuple(anchored(each, file.parent) for each in options.get("implementations", ())),
        **{key: options[key] for key in _PASSED_ON if key in options},
    )
    declared = with_gradients(declared, options.get("gradients", ()))
    by_leaf = {key: declared.by_leaf(getattr(declared, key)) for key in ("compare", "allowance", "unspecified")}
    by_leaf["domains"] = for_each_tensor(declared, declared.domains)
    return replace(declared, **by_leaf)  # type: ignore[arg-type]


def for_each_tensor(op: Op, domains: Mapping[str, Domain]) -> dict[str, Domain]:
    """Return the domains, with that of a list given to each of its tensors."""
    require_known("argument", domains, [each.name for each in op.arguments])
    return for_each_leaf(domains, (each.name for each in op.arguments if not each.leaves))


def split_sizes(
    declared: Mapping[str, Any], arguments: Sequence[Argument]
) -> tuple[dict[str, Size], dict[str, str], dict[str, str]]:
    """The sizes that a case chooses, those that follow from them, and those that follow from the data."""
    data = {each.name for each in arguments if not each.choices and each.name not in declared}
    data -= {name for each in arguments for name in each.size_names}
    derived: dict[str, str] = {}
    measured: dict[str, str] = {}
    for size, expression in declared.items():
        if isinstance(expression, str):
            follows_from_data = any(name in data or name in measured for name in names_in(expression))
            (measured if follows_from_data else derived)[size] = expression
    sizes = {size: value for size, value in declared.items() if not isinstance(value, str)}
    lengths = {each.length for each in arguments if each.is_tensor}
    undeclared = [size for each in arguments for size in each.size_names if size not in declared]
    return sizes | {size: USUAL_LENGTH if size in lengths else Size() for size in undeclared}, derived, measured
