"""`swath.register_joblib` lets joblib, and so scikit-learn, run its calls on an `Executor`."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from swath.api.config_files import load_configuration
from swath.api.executor import Executor
from swath.model.errors import SwathError
from swath.model.settings import DEFINITIONS, parse_layer

_WHERE = 'parallel_config(backend="swath")'


def register_joblib() -> None:
    """Register the backend "swath", which takes the settings of `Executor`.

    After this call, `with joblib.parallel_config(backend="swath", on="slurm"):` runs joblib's calls
    on Slurm. `n_jobs` is the most that run at once, and by default there is no such limit.
    """
    try:
        import joblib
    except ImportError:
        raise SwathError("register_joblib needs joblib. Install it: pip install joblib") from None
    joblib.register_parallel_backend(
        "swath", type("Swath", (_Backend, joblib.ParallelBackendBase), {})
    )


class _Backend:
    """This has the methods of a backend of joblib's, which is imported only when it is wanted."""

    supports_retrieve_callback = supports_timeout = True
    default_n_jobs = -1

    def __init__(self, nesting_level: int | None = None, **settings: Any) -> None:
        super().__init__(nesting_level=nesting_level)  # type: ignore[call-arg]
        self._settings = settings
        self._pool: Executor | None = None
        layer = parse_layer({n: v for n, v in settings.items() if n in DEFINITIONS}, _WHERE)
        self._most = load_configuration(layer, _WHERE, settings.get("profile")).settings.max_jobs

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        return n_jobs if n_jobs and n_jobs > 0 else max(self._most, 2)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        self._limit: dict[str, Any] = {"max_running": n_jobs} if n_jobs > 0 else {}
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[Any]:
        self._pool = self._pool or Executor(**self._limit | self._settings)
        future = self._pool.submit(func)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def terminate(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)  # which cancels its jobs
