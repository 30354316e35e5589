"""The errors that cross layers."""

import difflib
import dis
import traceback
from collections.abc import Iterable, Sequence

from conformance.spec.text import quoted_after_first_line

_MOST_CHARACTERS = 4000
# Python raises these by itself, for a mistake in the code.
_ACCIDENTS = (LookupError, ArithmeticError, NameError, AttributeError, RecursionError)


class UsageError(Exception):
    """The request cannot be carried out, for example because a name is unknown or a target cannot run.

    It is never a verdict on a kernel. The command line shows its message with no traceback, and exits with status 2.
    """


class DefinitionError(UsageError):
    """A `UsageError` for a mistake in an op's declaration, in its `inputs` function or in its reference."""


class Inconclusive(UsageError):
    """Nothing failed, but something that was asked for was not tested. The message says what, and how to mend that.

    It is a `UsageError`, and not an `AssertionError`. On the command line, this verdict is exit status 2.
    """


class CannotBeSent(UsageError):
    """A worker cannot get an object as it is in this process."""


class CannotCall(UsageError):
    """A call could not be made, or its result could not be read. That is no verdict on the kernel."""


class DidNotCompile(CannotCall):
    """In compiled mode, the framework ran the kernel, or a part of it, as it stands."""


class BrokenReference(DefinitionError):
    """An op's own code ended its worker, or did not return in time."""


class KilledReference(BrokenReference):
    """The system killed its worker, as it does when memory runs out."""


class HungReference(BrokenReference):
    """It did not return in time. That may be the machine's fault, so it shows nothing about the input."""


class NoRoom(DefinitionError):
    """At these sizes, a domain has no values, or too few."""


class Unavailable(Exception):
    """Raise this in a loader or a backend when a kernel, a target or a layout cannot run on this machine.

    Its message is shown as the reason for the skip.
    """


class Withdrawn(Unavailable):
    """A kernel that was loaded said, during a call, that it cannot run. Its case is left without a verdict."""


class Unsupported(Unavailable):
    """The target cannot run a kernel on such inputs. The case is skipped, like one with a layout that it lacks."""


class Rejected(Unavailable):
    """An input may be outside the op's contract, so no kernel gets it. The message says why."""


class ReferenceCrashed(Rejected):
    """The reference is a kernel, and crashed on it. That shows no rule of the op, so the input is left untested."""


class DeviceLost(Exception):
    """A target that worked earlier in the run has stopped working."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """An error for a mistyped name, with the nearest valid one."""
    options = {option.lower(): option for option in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), options, n=1, cutoff=0.5)
    if nearest:
        return UsageError(f"unknown {kind} {name!r}; did you mean {options[nearest[0]]!r}?")
    return UsageError(f"unknown {kind} {name!r}; choose from {', '.join(options.values()) or '(none)'}")


def require_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise unknown_name(kind, name, known)


def one_of(kind: str, name: str, known: Sequence[str]) -> str:
    """The known name that the user typed, in any letter case."""
    if name.strip().lower() not in known:
        raise unknown_name(kind, name, known)
    return name.strip().lower()


def locate_exception(error: BaseException, file: object) -> str:
    """Return the last line of `file` that the error passed through, such as ` (op.py:12)`."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    return f" ({file}:{lines[-1]})" if lines else ""


def describe_exception(error: BaseException) -> str:
    return quoted_after_first_line(f"{type(error).__name__}: {error}".strip()[:_MOST_CHARACTERS])


def is_on_purpose(error: BaseException) -> bool:
    """Return whether an `assert`, a `raise` or a framework's own check raised it. Only such an error is a refusal."""
    return not isinstance(error, (IndexError, ZeroDivisionError) if is_raised_explicitly(error) else _ACCIDENTS)


def is_raised_explicitly(error: BaseException) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last is not None and last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
