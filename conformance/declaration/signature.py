"""Reading an op's arguments and returned tensors from its function's annotations."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from conformance.declaration.annotations import Annotation, list_of_numbers
from conformance.spec.argument import Argument, Role
from conformance.spec.errors import DefinitionError


def read_signature(function: Callable[..., Any]) -> tuple[tuple[Argument, ...], tuple[Argument, ...]]:
    signature = inspect.signature(function, eval_str=True)
    arguments = tuple(_argument(parameter) for parameter in signature.parameters.values())
    return arguments, _returns(signature.return_annotation)


def _argument(parameter: inspect.Parameter) -> Argument:
    annotation, name = parameter.annotation, parameter.name
    if isinstance(annotation, Annotation) and annotation.argument.role is not Role.RETURNED:
        argument = replace(annotation.argument, name=name)
    elif annotation in (int, float, bool, str, None):
        argument = Argument(name, Role.SCALAR, scalar_type=annotation)
    elif typing.get_origin(annotation) is list:
        argument = replace(list_of_numbers(annotation, None), name=name)
    elif typing.get_origin(annotation) is Literal:
        choices = typing.get_args(annotation)
        argument = Argument(name, Role.SCALAR, scalar_type=type(choices[0]), choices=choices)
    else:
        raise DefinitionError(
            f"argument {name} needs an annotation of these: In, InOut, Out, Scalar, int, float, bool, str, "
            "list[int], Literal or None"
        )
    if argument.scalar_type is bool and not argument.choices:
        argument = replace(argument, choices=(False, True))
    return argument if parameter.default is parameter.empty else replace(argument, default=parameter.default)


def _returns(annotation: Any) -> tuple[Argument, ...]:
    if annotation is None or annotation is inspect.Signature.empty:
        return ()
    items = typing.get_args(annotation) if typing.get_origin(annotation) is tuple else (annotation,)
    if not all(isinstance(item, Annotation) and item.argument.role is Role.RETURNED for item in items):
        raise DefinitionError("the return annotation must be None, Returned[...] or a tuple of Returned[...]")
    return tuple(item.argument for item in items)
