"""Rebuilds a function's expressions from its bytecode, as far as paths and text are made of them.

A value that meets any other instruction is left with no `user`, so its fate is unknown.
"""

import dis
from collections.abc import Iterator
from enum import Enum, auto
from types import CodeType
from typing import Any

from msgspec import Struct

from swath.flow.keys.clues import ATTRIBUTES

_KEEP_THE_TOP = ("POP_", "JUMP", "STORE_", "DELETE_", "END_FOR", "NOP", "NOT_TAKEN", "CONVERT_")
_NO_WAY_ON = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_", "RAISE_", "RERAISE")


class Form(Enum):
    """Tells what kind of expression an instruction makes."""

    CONSTANT = auto()
    LOCAL = auto()
    SHARED = auto()  # a global, or a variable of a closure
    ATTRIBUTE = auto()
    CALL = auto()  # its parts are what is called and the arguments; its word has the keywords
    TEXT = auto()  # an f-string or a sum
    SHOWN = auto()  # a value in an f-string, and its format
    OPERATION = auto()
    SET_LOCAL = auto()
    SET_SHARED = auto()
    RETURN = auto()
    OTHER = auto()


class Expression(Struct, eq=False):
    """Stands for one value in a function, with its parts and the expression that uses it."""

    form: Form
    word: Any = None
    parts: list["Expression"] = []
    user: "Expression | None" = None


_Stack = list[Expression | None]  # None is the empty slot of a call


def expressions_of(code: CodeType) -> list[Expression]:
    found: list[Expression] = []
    stack: _Stack = []
    at_targets: dict[int, _Stack] = {}
    keywords, goes_on = (), True
    for step, name, word in _steps(code):
        if (other := at_targets.pop(step.offset, None)) is not None:
            pairs = zip(stack if goes_on else other, other, strict=False)
            stack = [a if a is b else Expression(Form.OTHER) for a, b in pairs]
        goes_on = name == "RETURN_GENERATOR" or not name.startswith(_NO_WAY_ON)
        effect = dis.stack_effect(step.opcode, step.arg, jump=False)
        if step.opcode in dis.hasjrel:
            jumped = dis.stack_effect(step.opcode, step.arg, jump=True)
            at_targets[word] = _resized(stack, jumped)
        if name == "KW_NAMES":
            keywords = code.co_consts[step.arg or 0]
        elif name == "CALL_KW":
            stack.pop()
            keywords = found.pop().word
        if name in ("KW_NAMES", "PRECALL", "EXTENDED_ARG", "PUSH_NULL"):
            stack += [None] * (name == "PUSH_NULL")
            continue
        form, count = _form(name, step)
        if form is Form.OTHER:
            stack = _resized(stack, effect)
            if not name.startswith(_KEEP_THE_TOP):
                lost = word + (name == "COPY") if name in ("COPY", "SWAP") else int(effect <= 0)
                stack += [Expression(Form.OTHER) for _ in _pop(stack, lost)]
            continue
        parts = _pop(stack, count)
        if form is Form.CALL:
            parts[:2], word, keywords = [parts[0] or parts[1]], keywords, ()
        elif form is Form.OPERATION:
            word = step.argrepr
        found.append(made := Expression(form, word, [e or Expression(Form.OTHER) for e in parts]))
        for part in made.parts:
            part.user = made
        if form not in (Form.SET_LOCAL, Form.SET_SHARED, Form.RETURN):
            has_slot = name in ("LOAD_GLOBAL", *ATTRIBUTES) and effect + count == 2
            stack += [*[None] * has_slot, made]
    return found


def _steps(code: CodeType) -> Iterator[tuple[dis.Instruction, str, Any]]:
    """Yield each instruction with its name and argument. One that does two things comes twice."""
    for step in dis.get_instructions(code):
        if step.opname.count("FAST") == 2:
            names = (f"{each}_FAST" for each in step.opname.split("_") if each in ("LOAD", "STORE"))
            yield from ((step, *each) for each in zip(names, step.argval, strict=True))
        else:
            yield step, step.opname, step.argval


def _form(name: str, step: dis.Instruction) -> tuple[Form, int]:
    """Return what an instruction makes, and of how many values."""
    match name:
        case "LOAD_CONST":
            return Form.CONSTANT, 0
        case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_FAST_BORROW":
            return Form.LOCAL, 0
        case "LOAD_GLOBAL" | "LOAD_NAME" | "LOAD_DEREF":
            return Form.SHARED, 0
        case "LOAD_ATTR" | "LOAD_METHOD":
            return Form.ATTRIBUTE, 1
        case "CALL" | "CALL_KW":
            return Form.CALL, step.argval + 2
        case "BUILD_STRING":
            return Form.TEXT, step.argval
        case "FORMAT_VALUE" | "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
            return Form.SHOWN, 1 - dis.stack_effect(step.opcode, step.arg)
        case "BINARY_OP" | "BINARY_SUBSCR":
            return Form.TEXT if step.argrepr in ("+", "+=") else Form.OPERATION, 2
        case "STORE_FAST":
            return Form.SET_LOCAL, 1
        case "STORE_DEREF" | "STORE_GLOBAL" | "STORE_NAME":
            return Form.SET_SHARED, 1
        case "RETURN_VALUE":
            return Form.RETURN, 1
    return Form.OTHER, 0


def _pop(stack: _Stack, count: int) -> _Stack:
    """Take values off the stack. A handler starts with some that no instruction has made."""
    taken = [stack.pop() if stack else Expression(Form.OTHER) for _ in range(count)]
    return taken[::-1]


def _resized(stack: _Stack, change: int) -> _Stack:
    return stack[: max(0, len(stack) + change)] + [Expression(Form.OTHER) for _ in range(change)]
