"""Turning a preprocessed device source into plain C++. Every token stays on its line."""

import re
from collections.abc import Callable, Mapping

from conformance.backends.emulator.tokens import Tokens
from conformance.backends.emulator.variables import move_global, move_locals, move_shared

_ASSEMBLY = ("asm", "__asm", "__asm__")
_ATOMIC_ASSEMBLY = re.compile(r'"\s*(loada|storea)\.w ((?:[\s,]*%\d)+)\s*"')


def rewritten(
    preprocessed: str, is_users: Callable[[str], bool], dialect: str, renames: Mapping[str, str], file_tag: str
) -> str:
    """Return the source as plain C++, with only the user's files edited.

    `renames` maps names, which may have several parts, to what their last part becomes.
    """
    tokens = Tokens(preprocessed, is_users)
    for name, new in renames.items():
        *before, last = re.findall(r'".*"|\w+|::|\.', name)
        for at in tokens.places_of(last):
            if tokens.has(at - len(before), *before):
                tokens.replace(at, new)
    for at in tokens.places_of("OpMetaInfoBuilder"):
        if tokens[at + 1] == "(":
            tokens.replace(at + 2, f"::emu::UniqueName({tokens[at + 2]})")
    for at in tokens.places_of("<"):
        if tokens.has(at, "<", "<", "<") and tokens[at - 1] != "operator":
            _launch(tokens, at, dialect)
    bodies = {_function(tokens, at, file_tag) for at in tokens.places_of("__global__", "__device__", "global")}
    tokens.remove([at for at in tokens.places_of("__host__", "__constant__", "__noinline__") if tokens[at - 1] != "("])
    for at in tokens.places_of("__device__", "__constant__"):
        if tokens[at - 1] not in ("__device__", "__constant__"):
            move_global(tokens, at)
    end = -1
    for body in sorted(each for each in bodies if each is not None):
        if body > end:  # a lambda's body is a part of its function's
            end = tokens.closer(body)
            _device_code(tokens, range(body, end))
    for at in tokens.places_of("__shared__"):
        move_shared(tokens, at)
    return str(tokens)


def _launch(tokens: Tokens, start: int, dialect: str) -> None:
    """`kernel<<<config>>>(arguments)` becomes `kernel(arguments), Launch(config)`."""
    end = next((at for at in tokens.outermost(start) if tokens.has(at, ">", ">", ">", "(")), None)
    if end is not None:
        tokens.remove([*range(start, start + 3), *range(end, end + 3)])
        config = tokens.cut(range(start + 3, end))
        tokens.append(tokens.closer(end + 3), f", (void)::emu::{dialect}::Launch({config})")


def _function(tokens: Tokens, keyword: int, file_tag: str) -> int | None:
    """Take out the keyword, and make a kernel bind its arguments. Return where the body starts, if it may be edited."""
    is_an_attribute = tokens[keyword] == "global"
    if is_an_attribute and not tokens.has(keyword - 3, "__attribute__", "(", "("):
        return None
    start = next(at for at in range(keyword, -1, -1) if tokens[at - 1] in (";", "{", "}"))
    body = tokens.next_of(keyword + 3 * is_an_attribute, "{", ";")
    words = {tokens[at] for at in tokens.outermost(start, body)}
    # A constructor may set its members with braces.
    while ":" in words and tokens[body] == "{" and tokens[body - 1] not in (")", "}") and "(" in words:
        body = tokens.next_of(tokens.closer(body) + 1, "{", ";")
    # A card's compiler sees one file at a time, so two files may have different functions of one name.
    is_own = tokens[keyword] == "__device__" and tokens[keyword - 1] != "]"
    is_own &= "(" in words and words.isdisjoint(("__host__", "__shared__", '"C"'))
    tokens.replace(keyword, f'__attribute__((abi_tag("{file_tag}")))' if is_own else "")
    if tokens[body] != "{" or tokens[body - 1] == "=" or "(" not in words or "constexpr" in words:
        return None
    if tokens[keyword] != "__device__":
        tokens.append(body, " ::emu::Bind([=]() mutable {")
        tokens.prepend(tokens.closer(body), "::emu::ReachEnd(); }); ")
    return body


def _device_code(tokens: Tokens, body: range) -> None:
    for at in body:
        if tokens[at] == "__assert_fail":
            tokens.replace(at, "::emu::FailAssertion")
        elif tokens[at] in _ASSEMBLY:
            _assembly(tokens, at)
    move_locals(tokens, body.start)


def _assembly(tokens: Tokens, keyword: int) -> None:
    start = tokens.next_of(keyword, "(")
    end = tokens.closer(start)
    if tokens[start + 1] == '""' and tokens[start + 2] in (":", "::", ")"):  # only a barrier for the compiler
        return
    call = '::emu::NotModelled("inline assembly")'
    if atomic := _ATOMIC_ASSEMBLY.fullmatch(tokens[start + 1]):
        brackets = (at for at in tokens.outermost(start + 1, end) if tokens[at] == "(")
        operands = [tokens.cut(range(at, tokens.closer(at) + 1)) for at in brackets]
        call = f"::emu::xpu::{atomic[1]}({', '.join(operands[int(each)] for each in re.findall(r'[0-9]', atomic[2]))})"
    tokens.remove(range(keyword, end + 1))
    tokens.replace(keyword, call)
