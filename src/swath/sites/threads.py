"""This module keeps the numerical libraries of tasks that share a machine to their own cores."""

from collections.abc import Mapping

from swath.model.settings import Settings

_OPENMP = "OMP_NUM_THREADS"
# Each of these wins over OpenMP's, which its library would otherwise follow.
_FOLLOWERS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS")
_OTHERS = ("VECLIB_MAXIMUM_THREADS", "RAYON_NUM_THREADS")


def thread_limits(cpus: int, settings: Settings, callers: Mapping[str, str]) -> str:
    """Return bash that sets each limit that the user has not. A scheduler's is for the element."""

    def is_given(name: str) -> bool:
        return name in callers or name in settings.env or any(name in s for s in settings.setup)

    if is_given(_OPENMP):
        names, unset = [*_OTHERS], " ".join(name for name in _FOLLOWERS if name not in callers)
    else:
        names, unset = [_OPENMP, *_FOLLOWERS, *_OTHERS], ""
    limits = " ".join(f"{name}={cpus}" for name in names if name not in callers)
    return "; ".join(filter(None, [unset and f"unset {unset}", limits and f"export {limits}"]))
