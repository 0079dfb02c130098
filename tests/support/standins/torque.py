"""The commands of Torque."""

import re

from swath.backends import Reply, ranges
from tests.support.standins.pbs_family import SERVER, PbsFamily, after_any, record, usage
from tests.support.standins.scheduler import SLOTS, Element, Job, Refusal

_EXIT_STATUSES = {"owner": 271, "time": -11, "memory": -10}
_IDLE_SLOT_LIMIT = 300
_LETTERS = {"queued": "Q", "running": "R", "ended": "C"}


class Torque(PbsFamily):
    version = Reply(0, "", "Version: master\nCommit: \n")
    no_server = 111

    def __init__(self, folder):
        super().__init__(folder)
        self.keeps_completed = True
        self.slot_limit = None

    def server_attributes(self):
        return {
            "keep_completed": 300 * self.keeps_completed,
            "max_job_array_size": self.array_size,
            "max_slot_limit": self.slot_limit,
            "max_user_queuable": self.most_queued,
        }

    def qsub(self, call):
        options, _, resources = self.parse("qsub", call, "A:C:e:hj:l:m:N:o:p:q:r:t:VW:")
        name = options.get("-N", "STDIN")
        if not re.fullmatch(r"\S{1,256}", name):
            raise usage("qsub", "illegal -N value")
        indices, _, throttle = options.get("-t", "").partition("%")
        if "-t" in options and not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", indices):
            raise _refusal(235, "Bad Job Array Request")
        elements = [Element(index) for index in (ranges.expand(indices) if indices else [None])]
        job = Job(name, call, options, elements, int(throttle or 0), None, resources)
        self.admit(job)
        if len(elements) > (self.array_size or len(elements)):
            raise _refusal(235, "Bad Job Array Request MSG=Requested array size too large")
        if job.throttle > (self.slot_limit or job.throttle):
            raise _refusal(235, "Bad Job Array Request MSG=Requested slot limit invalid")
        if not self.has_room_for(len(elements)):
            raise _refusal(228, "Maximum number of jobs already in queue for user")
        node = re.fullmatch(r"\d+(?::ppn=(\d+))?(:gpus=\d+)?(:a100)?", resources.get("nodes", "1"))
        if not node or int(node[1] or 1) > SLOTS:
            raise _refusal(
                190, "Job exceeds queue resource limits MSG=cannot locate feasible nodes"
            )
        job.conditions = [self._condition(*each) for each in self.dependencies(job)]
        job.held = "-h" in options
        self.accept(job)
        return Reply(0, f"{self.notice}{self.id_of(job)}\n", "")

    def qselect(self, call):
        options, _, _ = self.parse("qselect", call, "N:u:")
        self.connect("qselect", 111)
        ids = [
            self.id_of(job, element)
            for job in self.jobs.values()
            for element in job.elements
            if options.get("-N") in (None, _name(job, element))
        ]
        return Reply(0, "".join(f"{each}\n" for each in ids), "")

    def qdel(self, call):
        options, ids, _ = self.parse("qdel", call, "t:")
        self.connect("qdel", 111)
        for word in ids:
            job, part = self.look_up(word)
            if not job or (job.is_over and not self.keeps_completed):
                if "-t" in options:
                    raise Refusal(159, "qdel: Unauthorized Request")
                raise Refusal(153, f"qdel: nonexistent job id: {word}")
            chosen = options.get("-t") or part
            for element in _created(job) if chosen else job.elements:
                if not chosen or element.index in ranges.expand(chosen):
                    self.kill(job, element, "owner")
        return Reply(0, "", "")

    def list_jobs(self, call, options, ids):
        code, stdout, stderr = 0, "", ""
        # Without -t, it lists every job, whichever were asked for.
        jobs = [] if ids and "-t" in options else list(self.jobs.values())
        for word in ids:
            job, _ = self.look_up(word)
            if not job or (job.is_over and not self.keeps_completed):
                code, stderr = 153, f"{stderr}qstat: Unknown Job Id Error {word}\n"
            elif job not in jobs:
                jobs.append(job)
        shows_ended = self.keeps_completed and "PBS_QSTAT_NO_COMPLETE" not in call.environment
        for job in jobs:
            for element in _created(job) if "-t" in options else [None]:
                if shows_ended or not (element.phase == "ended" if element else job.is_over):
                    attributes = self._attributes(job, element)
                    folded = "-1" not in options
                    stdout += record("Job Id", self.id_of(job, element), attributes, folded)
        return Reply(code, stdout, stderr)

    def surroundings(self, job, element):
        index = {} if element.index is None else {"PBS_ARRAYID": str(element.index)}
        return self.home, self.own_variables(job, element) | index, 0o077

    def deliver(self, job, element, spooled):
        # The node copies nothing to /dev/null, but then leaves the spooled file behind.
        if job.options.get("-o") != "/dev/null":
            self.leave_files(job, "" if element.index is None else f"-{element.index}", spooled)
        if element.killed_for and job.options.get("-m") != "p":
            self.mail.append("Aborted by PBS Server")

    def _condition(self, kind, word):
        other, _ = self.look_up(word)
        if not re.fullmatch("after(ok|any)(array)?", kind):
            raise usage("qsub", "illegal -W value")
        if not other or (other.is_over and not self.keeps_completed):
            raise _refusal(208, "Invalid Job Dependency")
        if kind.endswith("array") != ("[]" in word):
            return lambda _: None  # it stays held
        if "any" in kind:
            return after_any(other)
        after_failure = None if kind == "afterokarray" else False  # the array form stays held
        return lambda _: (
            (all(e.succeeded for e in other.elements) or after_failure) if other.is_over else None
        )

    def _attributes(self, job, element):
        if not element:
            return {"Job_Name": job.name, "job_state": "C" if job.is_over else "Q"}
        hold = "n"
        if element.phase == "queued":
            ahead = sum(e.phase != "ended" for e in job.elements[: job.elements.index(element)])
            hold = "u" if job.held else "" if job.throttle and ahead >= job.throttle else "n"
        attributes = {
            "Job_Name": _name(job, element),
            "job_state": element.shown_as or (_LETTERS[element.phase] if hold == "n" else "H"),
            "Hold_Types": hold,
            "submit_args": " ".join(job.call.words),
        }
        if element.process:
            attributes["exec_host"] = f"{SERVER}/0-1"
        if element.exit_code is not None:  # one that was deleted while queued has none
            attributes["exit_status"] = _EXIT_STATUSES.get(element.killed_for, element.exit_code)
        return attributes


def _created(job):
    """An element comes into being only when few enough wait before it."""
    waiting = [n for n, element in enumerate(job.elements) if element.phase == "queued"]
    return job.elements[: waiting[_IDLE_SLOT_LIMIT] if len(waiting) > _IDLE_SLOT_LIMIT else None]


def _name(job, element):
    return job.name if element.index is None else f"{job.name}-{element.index}"


def _refusal(exit_code, reason):
    return Refusal(exit_code, f"qsub: submit error ({reason})")
