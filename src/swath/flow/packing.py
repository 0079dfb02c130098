"""Pickles a Python process's function and its tasks' arguments for the nodes."""

from collections.abc import Callable, Mapping
from typing import Any

from swath.flow import calls
from swath.flow.calls import SCALARS
from swath.flow.files import File
from swath.flow.mistakes import Mistake
from swath.formats.spec import Spec
from swath.model.tasks import StoredFiles


class CallPacker:
    """Packs what one Python process sends to the nodes in one run."""

    def __init__(
        self, files: StoredFiles, constants: dict[str, Any], constants_have_files: bool
    ) -> None:
        self._files = files
        self._constants = constants
        self._constants_have_files = constants_have_files

    def program(
        self, function: Callable[..., Any], wanting_paths: frozenset[str], keeps_value: bool
    ) -> bytes:
        """Return the pickle that a worker loads once, and then calls with each task's body."""
        program = calls.ProcessProgram(function, wanting_paths, keeps_value)
        # Files can have other names in each task's folder, so then constants travel with each.
        if self._constants and not self._constants_have_files:
            program.constants = _pickled_arguments(self._constants, {})
        try:
            return calls.pickled(program)
        except Exception as error:
            raise Mistake(
                f"the function cannot be sent to the nodes: {error}. "
                "Make such an object inside the function, not outside it."
            ) from None

    def with_arguments(
        self, task: Spec, arguments: dict[str, Any], names: Mapping[File, str]
    ) -> Spec:
        """Return the task with the arguments that its item gave as its body."""
        if self._constants_have_files:
            arguments = arguments | self._constants
        return task._replace(body=_pickled_arguments(arguments, names))


def _pickled_arguments(arguments: dict[str, Any], names: Mapping[File, str]) -> bytes:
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
