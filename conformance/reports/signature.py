"""An op's signature in words, for `conformance list OP`."""

from conformance.spec.argument import Argument, Role
from conformance.spec.op import Op


def signature_lines(op: Op) -> list[str]:
    shown = [each for each in op.named.values() if not each.leaves and not each.position]
    width = max(len(each.whole_name) for each in shown)
    lines = [f"{each.whole_name:{width}}  {each.role.value:8}  {_kind(op, each)}" for each in shown]
    sizes = [f"{name} is {size}" for name, size in {**op.sizes, **op.derived, **op.measured}.items()]
    return [*lines, "; ".join(sizes)] if sizes else lines


def _kind(op: Op, argument: Argument) -> str:
    words = [_tensor(argument) if argument.is_tensor else _scalar(argument)]
    if op.named.get(argument.whole_name, argument).optional:
        words.append("or None")
    if argument.default is not None:
        words.append(f"default {argument.default!r}")
    if argument.gradient_of:
        words.append(f"the {'upstream ' if argument.role is Role.IN else ''}gradient of {argument.gradient_of}")
    if (comparison := op.compare.get(argument.name)) is not None:
        words.append(f"compared by {getattr(comparison, '__name__', type(comparison).__name__)}")
    return ", ".join([*words, *sorted(trait.value for trait in argument.traits)])


def _tensor(tensor: Argument) -> str:
    dtypes = tensor.packing.name if tensor.packing else " | ".join(map(str, tensor.dtypes))
    text = f"{dtypes} [{'...' if tensor.shape is None else ', '.join(tensor.shape)}]"
    if tensor.packing:
        text += f", packed into {tensor.packing.storage} along axis {tensor.packing.axis}"
    return text if tensor.length is None else f"a list of {tensor.length} of {text}"


def _scalar(scalar: Argument) -> str:
    if scalar.scalar_type is None:
        return "None"
    if scalar.scalar_type is list:
        return "list[int]" + (f" of length {scalar.length}" if scalar.length else "")
    if scalar.choices and scalar.scalar_type is not bool:
        return "one of " + ", ".join(map(repr, scalar.choices))
    if scalar.range:
        return f"{scalar.scalar_type.__name__} from {scalar.range[0]} to {scalar.range[1]}"
    if scalar.equals:
        return f"{scalar.scalar_type.__name__}, equal to {scalar.equals}"
    return scalar.scalar_type.__name__
