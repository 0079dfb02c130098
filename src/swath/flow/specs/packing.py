"""Pickles a Python process's function and its tasks' arguments for the nodes."""

from collections.abc import Callable, Sequence
from typing import Any

from swath.flow import calls
from swath.flow.calls import SCALARS
from swath.flow.files import File, Names
from swath.flow.mistakes import Mistake
from swath.flow.specs.sharing import LARGE_BYTES, Sharing, Split
from swath.flow.workers.shared_values import name_of
from swath.formats.spec import PACKED_BYTES, Item
from swath.model.tasks import StoredFiles


class CallPacker:
    """Packs what one Python process sends to the nodes in one run."""

    def __init__(
        self, files: StoredFiles, constants: dict[str, Any], constant_files: Sequence[File]
    ) -> None:
        self._sharing = Sharing(files)
        self._constants = constants
        self._constant_files = list(dict.fromkeys(constant_files))
        self._constants_in_program = False
        self._large_program: tuple[bytes, bytes] | None = None  # with its name
        # By the names that their files have in a task's folder, which are mostly the same.
        self._split_constants: dict[tuple[str, ...], Split] = {}

    def program(
        self, function: Callable[..., Any], wanting_paths: frozenset[str], keeps_value: bool
    ) -> bytes:
        """Return the pickle that a worker loads once, and then calls with each task's body."""
        program = calls.ProcessProgram(function, wanting_paths, keeps_value)
        if not self._constant_files:
            constants = _pickled_arguments(self._constants, {}) if self._constants else b""
            self._constants_in_program = len(constants) < LARGE_BYTES
            if self._constants_in_program:
                program.constants = constants
            else:  # now, while they are what their key says
                self._constants_for({})
        try:
            data = calls.pickled(program)
        except Exception as error:
            raise Mistake(
                f"the function cannot be sent to the nodes: {error}. "
                "Make such an object inside the function, not outside it."
            ) from None
        if len(data) <= PACKED_BYTES:
            return data
        self._large_program = data, name_of(data)  # or every array would hold a copy
        return calls.pickled(calls.StoredProgram(self._large_program[1]))

    def body(self, arguments: dict[str, Any], names: Names) -> tuple[bytes, list[Item]]:
        """Pickle the arguments that an item gave. Also return the stored values that they need."""
        body = _pickled_arguments(arguments, names)
        program = [self._sharing.keep(*self._large_program)] if self._large_program else []
        if self._constants_in_program and len(body) < LARGE_BYTES:
            return body, program
        splits = [] if self._constants_in_program else [self._constants_for(names)]
        # A name that is no text acts as it is unpickled, and has to before any shared value is.
        if acting := {name: None for name in arguments if not isinstance(name, str)}:
            splits.append(Split(calls.pickled(acting), ()))
        splits.append(self._sharing.split(arguments, body, names))
        body, values = self._sharing.join(splits)
        return body, program + values

    def _constants_for(self, names: Names) -> Split:
        key = tuple(names[file] for file in self._constant_files)
        if key not in self._split_constants:
            whole = _pickled_arguments(self._constants, names)
            split = self._sharing.split(self._constants, whole, names, is_shared=True)
            self._split_constants[key] = split
        return self._split_constants[key]


def _pickled_arguments(arguments: dict[str, Any], names: Names) -> bytes:
    try:
        return calls.pickled(arguments, names)
    except Exception as error:
        culprits = (n for n, v in arguments.items() if type(v) not in SCALARS and not _pickles(v))
        raise Mistake(
            f"{next(culprits, 'an argument')} cannot be sent to the nodes: {error}. "
            "Pass what it can be made from instead."
        ) from None


def _pickles(value: Any) -> bool:
    try:
        calls.pickled(value)
    except Exception:
        return False
    return True
