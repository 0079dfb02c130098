"""This module is the backend for Torque."""

import re
from collections.abc import Mapping, Sequence, Set
from typing import ClassVar

from swath.backends import grid, ranges
from swath.backends.base import BackendOptions
from swath.backends.pbs.family import PbsFamily, held, job_records, megabytes, running
from swath.backends.pbs.site import Record
from swath.formats.causes import Cause
from swath.model.errors import SchedulerError
from swath.model.jobs import ArrayJob, Dependency, ElementState, Limits, Phase, Until
from swath.model.resources import Resources
from swath.transport.shell import Reply

_RANGES_PER_CANCEL = 50
_MOST_ELEMENTS = 100_000  # a higher index is accepted, and makes an empty array that stays for good
# With -o /dev/null, each element's output would stay in its node's spool folder for good.
_REMOVE_THE_SPOOL_FILE = (
    'swath_spool=$(readlink /proc/$$/fd/1); [[ $swath_spool != *.OU ]] || rm -f "$swath_spool"'
)


class Torque(PbsFamily[BackendOptions]):
    """The Torque backend talks only to the server, so it works under any of Torque's schedulers."""

    index_in_script = "$PBS_ARRAYID"
    # Its `file` resource caps the size of every file, which would include the run's shared log.
    unsupported = frozenset({"disk"})

    product = "Torque"
    version_pattern = r"^[Vv]ersion: (\S+)"
    causes: ClassVar[Mapping[int, Cause]] = {
        -10: Cause.MEMORY,
        **dict.fromkeys((-11, -12), Cause.TIME),
        **dict.fromkeys((-1, -2, -8, -9), Cause.START),
    }
    cores_resource = "procct"  # its ncpus has nothing to do with ppn
    node_failures = frozenset({-4})

    _most_running: int  # in one array

    def limits(self) -> Limits:
        self._learn_version()
        site = self._learn_site()

        def least(*names: str) -> int | None:
            return grid.least(level.get(name) for level in site for name in names)

        self._most_running = least("max_slot_limit") or _MOST_ELEMENTS
        size = min(least("max_job_array_size") or _MOST_ELEMENTS, _MOST_ELEMENTS)
        jobs = grid.least(site[0].get(name) for name in ("max_user_queuable", "max_queuable"))
        return Limits(size, jobs, self._queues, throttles=True, chains=True, spans_nodes=True)

    def check(self, resources: Resources) -> None:
        super().check(resources)
        if _node(resources) and any(re.search(r"\bnodes=", w) for w in resources.cluster_options):
            raise SchedulerError(
                "nodes= in cluster_options would replace the request for nodes, cpus and gpus. "
                "Ask for them in one of the two places."
            )

    def find(self, tag: str) -> str | None:
        # qselect sees only elements, whose names end in their index.
        for _, index, record in job_records(self._ask("qstat", "-f", "-1")):
            if index is None and record.get("Job_Name", "").endswith(f".{tag}"):
                return record["id"]
        return None

    def _delete_some(self, job: str, elements: Set[int]) -> None:
        for runs in ranges.batches(elements, _RANGES_PER_CANCEL):
            self._delete("-t", ",".join(runs), job)

    def _options(self, job: ArrayJob) -> list[str]:
        wants = job.resources
        throttle = f"%{min(job.throttle, self._most_running)}" if job.throttle else ""
        # With -m n, each aborted element would still send a mail.
        words = ["-t", f"0-{job.size - 1}{throttle}", "-r", "n", "-m", "p"]
        words += ["-j", "oe", "-o", "/dev/null"]
        if node := _node(wants):
            words += ["-l", f"nodes={node}"]
        if wants.memory:  # for the job's nodes together
            words += ["-l", f"mem={megabytes(wants.memory * (wants.nodes or 1))}"]
        return words

    def _condition(self, dependency: Dependency) -> str:
        # After a failure, afterokarray holds a job for ever, so it is only for want of receipts.
        condition = "afterok" if dependency.until is Until.OTHERS_SUCCESS else "afterany"
        # The plain form is accepted for an array too, and then never satisfied.
        return f"{condition}array" if "[]" in dependency.job else condition

    def _opening(self, job: ArrayJob) -> str:
        is_wanted = any(word.startswith(("-o", "-k")) for word in job.resources.cluster_options)
        return "" if is_wanted else _REMOVE_THE_SPOOL_FILE

    def _listing(self, jobs: Sequence[str]) -> Reply:
        return self._run("qstat", "-f", "-1", "-t", *jobs)

    def _elements(self, job: str, listed: Mapping[int | None, Record]) -> dict[int, ElementState]:
        states = {n: self._state(record) for n, record in listed.items() if n is not None}
        # Torque creates elements in order, and only while fewer than `idle_slot_limit` wait.
        # It does not list the rest, and only the submit command says how many there are.
        waiting = [state for state in states.values() if state.phase is Phase.PENDING]
        if waiting:
            newest = max(states)
            request = re.search(r"-t 0-(\d+)", listed[newest].get("submit_args", ""))
            last = min(grid.number(request and request[1]) or newest, _MOST_ELEMENTS)
            states.update(dict.fromkeys(range(newest + 1, last + 1), waiting[-1]))
        return states

    def _state(self, element: Record) -> ElementState:
        letter = element["job_state"]
        if letter == "C":
            return self._ended(element, "it was deleted before it started")
        if letter not in "QHWT":
            return running(element)
        # Elements that wait for the throttle are held too, by a hold of their own type.
        if letter == "H" and re.search("[uo]", element.get("Hold_Types", "")):
            return held(element)
        return ElementState(Phase.PENDING, element.get("comment", ""))


def _node(wants: Resources) -> str:
    """Return what follows `nodes=` in a request. A GPU's model is a property of its node."""
    parts = [f"ppn={wants.cpus}"] if wants.cpus else []
    if wants.gpus:
        parts += filter(None, [f"gpus={wants.gpus.count}", wants.gpus.model])
    return ":".join([str(wants.nodes or 1), *parts]) if parts or wants.nodes else ""
