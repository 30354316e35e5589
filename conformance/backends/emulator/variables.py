"""Moving a kernel's variables to memory that the runtime watches.

Each keeps its declaration under another name, which gives its type. Its own name becomes a reference.
"""

from dataclasses import dataclass

from conformance.backends.emulator.tokens import Tokens

DECLARED = "__as_declared"
_ATTRIBUTES = ("__attribute__", "alignas", "decltype")
_POINTER = ("*", "const", "volatile", "__restrict__", "__restrict")
_TYPES = ("struct", "class", "union", "enum")
_NOT_LOCAL = (
    *_TYPES,
    *("return", "goto", "else", "do", "delete", "throw", "case", "new", "using", "typedef", "namespace", "operator"),
    *("static", "extern", "constexpr", "thread_local", "__shared__", "__extension__", "asm", "__asm__"),
)
_BEFORE_A_BLOCK = (")", "]", "{", "}", ";", ":", "else", "do", "mutable")


@dataclass(frozen=True)
class _Declarator:
    name: int
    end: int  # the comma or the semicolon after it
    is_pointer: bool
    is_array: bool
    has_value: bool


def move_shared(tokens: Tokens, keyword: int) -> None:
    start, end = _statement_around(tokens, keyword)
    words = {tokens[at]: at for at in tokens.outermost(start, end)}
    tokens.remove([words[word] for word in ("__shared__", "__device__", "static", "extern") if word in words])
    # Its new place has any alignment.
    for at in (at for at in tokens.outermost(start, end) if tokens[at] == "alignas"):
        tokens.remove(range(at, tokens.closer(at + 1) + 1))
    tokens.prepend(start, "typedef " if "extern" in words else "static ")
    for each in _declaration(tokens, start, end)[1]:
        name, declared = _rename(tokens, each)
        address = "DynamicShared()" if "extern" in words else f'Shared(sizeof({declared}), "{name}")'
        kind = f"__typeof__({declared})"
        tokens.append(end, f" static {kind}& {name} = *({kind}*)::emu::{address};")


def move_global(tokens: Tokens, keyword: int) -> None:
    """Move a `__device__` or `__constant__` variable. A function, or a constant that a type may need, stays."""
    start, end = _statement_around(tokens, keyword)
    specifiers, declarators = _declaration(tokens, start, end)
    words = {tokens[at] for at in specifiers}
    for each in declarators if words.isdisjoint(("extern", "constexpr", "template", "inline", "__shared__")) else ():
        if each.is_array or "const" not in words:
            name, declared = _rename(tokens, each)
            kind, address = f"__typeof__({declared})", f'Global(&{declared}, sizeof({declared}), "{name}")'
            tokens.append(end, f" static {kind}& {name} = *({kind}*)::emu::{address};")


def _statement_around(tokens: Tokens, keyword: int) -> tuple[int, int]:
    start = next(at for at in range(keyword, -1, -1) if tokens[at - 1] in (";", "{", "}", ":"))
    return start, tokens.next_of(start, ";")


def move_locals(tokens: Tokens, body: int) -> None:
    """Move the arrays, the variables that start with no value, and those that are indexed or pointed at."""
    inside = range(body, tokens.closer(body))
    # A jump must not pass a reference, and a reference has another `decltype`.
    if any(tokens[at] == "goto" for at in inside):
        return
    fixed = {tokens[at + 2] for at in inside if tokens[at] == "decltype"}
    addressed = {tokens[at + 1] for at in inside if tokens[at] == "&"}
    indexed = {tokens[at] for at in inside if tokens[at + 1] == "[" or (tokens[at + 1], tokens[at + 3]) == (".", "[")}
    for start in _statements(tokens, inside):
        end = tokens.next_of(start, ";", "}")
        specifiers, declarators = _declaration(tokens, start, end) if tokens[start].isidentifier() else (range(0), [])
        words = {tokens[at] for at in specifiers}
        # A constant may be an array's length. An index says nothing about a pointer's own memory.
        reached = {each for each in declarators if tokens[each.name] in addressed and "const" not in words}
        reached |= {x for x in declarators if tokens[x.name] in indexed and not x.is_pointer}
        moved = [each for each in declarators if each.is_array or not each.has_value or each in reached]
        moved = [each for each in moved if tokens[each.name] not in fixed]
        if moved and tokens[end] == ";" and words.isdisjoint(_NOT_LOCAL):
            _move_locals_of(tokens, specifiers, declarators, moved)


def _move_locals_of(
    tokens: Tokens, specifiers: range, declarators: list[_Declarator], moved: list[_Declarator]
) -> None:
    """Move the variables of one statement that are in `moved`.

    A later variable of the statement may use an earlier one, so each gets a statement of its own.
    """
    for each in declarators:
        tokens.replace(each.end, ";")
        if each in moved:
            name, declared = _rename(tokens, each)
            kind, start = f"__typeof__({declared})", "kAsDeclared" if each.has_value else "kUnwritten"
            how = f"__is_trivial({kind}) ? ::emu::Start::{start} : ::emu::Start::kLeftInPlace"
            tokens.append(
                each.end, f' ::emu::Local {declared}_place(&{declared}, sizeof({declared}), {how}, "{name}");'
            )
            tokens.append(each.end, f" {kind}& {name} = *({kind}*){declared}_place.address;")
        if each is not declarators[-1]:
            tokens.append(each.end, f" {tokens.edited(specifiers)} ")


def _rename(tokens: Tokens, declarator: _Declarator) -> tuple[str, str]:
    name = tokens[declarator.name]
    tokens.replace(declarator.name, declared := name + DECLARED)
    return name, declared


def _statements(tokens: Tokens, inside: range) -> list[int]:
    """Return where statements start, but for a type's members and for what stands directly in a `switch`."""
    starts = []
    # For each open bracket: whether it is a block, and where its present statement started.
    scopes = [(True, inside.start)]
    for at in inside:
        is_block, start = scopes[-1]
        if is_block and at == start:
            starts.append(at)
        if tokens[at] in ("{", "(", "["):
            head = {tokens[each] for each in tokens.outermost(start, at)}
            is_plain = tokens[at - 1] in _BEFORE_A_BLOCK and head.isdisjoint((*_TYPES, "switch"))
            scopes.append((tokens[at] == "{" and (is_plain or at == inside.start), at + 1))
        elif tokens[at] in ("}", ")", "]"):
            scopes.pop()
        if tokens[at] in (";", "}"):
            scopes[-1] = (scopes[-1][0], at + 1)
    return starts


def _declaration(tokens: Tokens, start: int, end: int) -> tuple[range, list[_Declarator]]:
    """Return a statement's specifiers and variables. A statement of another kind has no variables."""
    nothing: tuple[range, list[_Declarator]] = range(0), []
    parts = _parts_of_the_head(tokens, start, end)
    names = [at for at in parts if tokens[at].isidentifier() and tokens[at] not in _ATTRIBUTES]
    if len(names) < 2 or tokens[names[-1] - 1] == "::":
        return nothing
    first = next(at for at in range(names[-1], start - 1, -1) if tokens[at - 1] not in _POINTER)
    first = next((at for at in range(first, names[-1]) if tokens[at] == "*"), names[-1])
    declarators = [_declarator(tokens, piece) for piece in tokens.split(first, end, ",")]
    return (range(start, first), [*filter(None, declarators)]) if all(declarators) else nothing


def _parts_of_the_head(tokens: Tokens, start: int, end: int) -> list[int]:
    """Return the words of a type and the name after it, without templates' arguments and what brackets hold."""
    parts, depth = list[int](), 0
    for at in tokens.outermost(start, end):
        word = tokens[at]
        defines_a_type = word == "{" and any(tokens[each] in _TYPES for each in parts)
        depth += (word == "<") - (word == ">")
        if depth > 0 or word == ">" or defines_a_type or (word == "(" and tokens[at - 1] in _ATTRIBUTES):
            continue
        if not (word.isidentifier() or word in ("::", "*")):
            break
        parts.append(at)
    return parts if depth == 0 else []


def _declarator(tokens: Tokens, piece: range) -> _Declarator | None:
    words = [at for at in tokens.outermost(piece.start, piece.stop) if tokens[at] not in _POINTER or at > piece.start]
    while words and tokens[words[0]] in _POINTER:
        words.pop(0)
    if not words or not tokens[words[0]].isidentifier():
        return None
    rest = [at for at in words[1:] if tokens[at] not in ("[", *_ATTRIBUTES) and tokens[at - 1] not in _ATTRIBUTES]
    if rest and (tokens[rest[0]] not in ("=", "{") or tokens.has(rest[0], "=", "=")):
        return None
    return _Declarator(words[0], piece.stop, words[0] > piece.start, tokens[words[0] + 1] == "[", bool(rest))
