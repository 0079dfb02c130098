"""Is the program of a worker whose `Executor` has an initializer, or a limit on its calls."""

import pickle
from functools import partial

from swath.flow import calls
from swath.flow.calls import NO_VALUES, SPLIT_MARK, Reply, Values
from swath.flow.workers import kept_globals, pools
from swath.flow.workers.bodies import run_body
from swath.formats import fields


class InitializerFailed(Exception):
    """Stands for the exception of an initializer, so that it is not taken for a call's own."""


class CallProgram:
    """Runs the initializer before a worker's first call, and says when the worker is to end."""

    def __init__(self, initializer: bytes, most_calls: int | None) -> None:
        """`initializer` is a pickle of it with its arguments, or names that as a shared value."""
        self._initializer = initializer
        self._most_calls = most_calls
        self._calls = 0
        self._failure: Reply | None = None

    def __call__(self, body: bytes, values: Values = NO_VALUES) -> Reply:
        self.initialize(values)
        if self._failure:
            return self._failure
        self._calls += 1
        reply = calls.run_call(body, values)
        kept_globals.note_assignments()
        return reply

    def initialize(self, values: Values) -> None:
        """Run the initializer unless that is done. If it fails, so does every call."""
        data, self._initializer = self._initializer, b""
        try:
            if data:
                kept_globals.initialize(partial(_load, data, values))
        except BaseException as error:
            message, trace = calls.report(error)
            raised = pickle.dumps(InitializerFailed(message))
            details = fields.join([raised, trace.encode(errors="backslashreplace")])
            self._failure = False, details, f"the initializer raised {message}"

    def is_spent(self) -> bool:
        return self._calls == self._most_calls


def _load(data: bytes, values: Values) -> "partial[object]":
    if data.startswith(SPLIT_MARK):
        from swath.flow.workers.shared_values import checked

        data = checked(data[len(SPLIT_MARK) :], values)
    function, arguments = pools.load_call(pickle.loads, data)
    return partial(run_body, function, arguments, {})
