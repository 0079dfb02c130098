"""Run very many tasks on the scheduler you already have, as a few job arrays and a few files."""

TYPE_CHECKING = False  # as typing's, without importing that
if TYPE_CHECKING:
    from swath.api.detached import Run, attach, submit
    from swath.api.executor import Executor
    from swath.api.joblib import register_joblib
    from swath.api.reports import Failure, Report
    from swath.api.workflows import run
    from swath.flow.channel import Channel
    from swath.flow.files import File
    from swath.flow.outputs import STDOUT, optional
    from swath.flow.process import Process, python, shell
    from swath.model.errors import SwathError

__all__ = [
    "STDOUT",
    "Channel",
    "Executor",
    "Failure",
    "File",
    "Process",
    "Report",
    "Run",
    "SwathError",
    "attach",
    "optional",
    "python",
    "register_joblib",
    "run",
    "shell",
    "submit",
]

# Each name is imported when it is first used, so that commands and workers start quickly.
_HOMES = {
    "api.detached": ("Run", "attach", "submit"),
    "api.executor": ("Executor",),
    "api.joblib": ("register_joblib",),
    "api.reports": ("Failure", "Report"),
    "api.workflows": ("run",),
    "flow.channel": ("Channel",),
    "flow.files": ("File",),
    "flow.outputs": ("STDOUT", "optional"),
    "flow.process": ("Process", "python", "shell"),
    "model.errors": ("SwathError",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"swath.{home}"), name))
        raise AttributeError(f"module 'swath' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
