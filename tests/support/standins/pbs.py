"""The commands of OpenPBS."""

import re

from swath.backends import Reply, ranges
from tests.support.standins.pbs_family import SERVER, USER, PbsFamily, after_any, record, usage
from tests.support.standins.scheduler import SLOTS, Element, Job, Refusal

_EXIT_STATUSES = {"owner": 271, "time": -29, "memory": -27}
_LETTERS = {"queued": "Q", "running": "R", "ended": "X"}


class Pbs(PbsFamily):
    programs = (*PbsFamily.programs, "pbsnodes")
    no_server = 255

    def __init__(self, folder):
        super().__init__(folder)
        self.release = "23.06.06"
        self.history = False
        self.resource_names = {"ncpus", "mem", "walltime", "select", "place"}
        self.nodes = [{"ncpus": SLOTS, "mem": "8388608kb"}]  # as listed; one runs every job

    @property
    def version(self):
        return Reply(0, f"pbs_version = {self.release}\n", "")

    def server_attributes(self):
        return {
            "max_array_size": self.array_size or 10000,
            "max_queued": self.most_queued and f"[u:PBS_GENERIC={self.most_queued}]",
            "job_history_enable": self.history or None,
        }

    def qsub(self, call):
        options, _, resources = self.parse("qsub", call, "A:C:e:fhj:J:l:m:N:o:p:P:q:r:VW:")
        name = options.get("-N", "STDIN")
        if not re.fullmatch(r"[\w.+-]{1,230}", name, re.ASCII):
            raise usage("qsub", "illegal -N value")
        indices, throttle = self._range(options)
        if "select" in resources and "mem" in resources:
            message = '"-lresource=" cannot be used with "select" or "place", resource is: mem'
            raise Refusal(5, f"qsub: {message}")
        resources |= dict(re.findall(r":(\w+)=([^:]*)", resources.get("select", "")))
        job = Job(name, call, options, [Element(i) for i in indices], throttle, None, resources)
        self.admit(job)
        for unknown in resources.keys() - self.resource_names:
            raise Refusal(187, f"qsub: Unknown resource: {unknown}")
        if len(indices) > (self.array_size or 10000):
            raise Refusal(3, "qsub: Array job exceeds server or queue size limit")
        if not self.has_room_for(len(indices)):
            raise Refusal(38, "qsub: would exceed complex's per-user limit")
        if SLOTS < int(resources.get("ncpus", 1)) <= SLOTS * len(self.nodes):
            job.comment = "Not Running: Insufficient amount of resource: ncpus "
        elif int(resources.get("ncpus", 1)) > SLOTS:
            job.comment = "Can Never Run: Insufficient amount of resource: ncpus "
            job.comment += f"(R: {resources['ncpus']} A: {SLOTS} T: {SLOTS})"
        job.conditions = [self._condition(*each) for each in self.dependencies(job)]
        job.held = "-h" in options
        self.accept(job)
        return Reply(0, f"{self.notice}{self.id_of(job)}\n", "")

    def pbsnodes(self, call):
        assert call.words == ["-a"]
        self.connect("pbsnodes", 1)
        text = ""
        for number, node in enumerate(self.nodes, 1):
            text += f"node{number}\n     Mom = node{number}\n     state = free\n"
            for name, value in node.items():
                text += (
                    f"     {'' if name == 'queue' else 'resources_available.'}{name} = {value}\n"
                )
            text += "\n"
        return Reply(0, text, "")

    def qselect(self, call):
        options, _, _ = self.parse("qselect", call, "N:u:")
        self.connect("qselect", 162)
        jobs = self.live_jobs() if options.get("-u", USER) == USER else []
        ids = [self.id_of(job) for job in jobs if options.get("-N", job.name) == job.name]
        return Reply(0, "".join(f"{each}\n" for each in ids), "")

    def qdel(self, call):
        options, ids, _ = self.parse("qdel", call, "W:")
        assert options.get("-W") != "suppress_email=-1", "the real qdel would wait for ever"
        self.connect("qdel", 162)

        def delete(job, part):
            chosen = ranges.expand(part) if part else [e.index for e in job.elements]
            for element in job.elements:
                if element.index in chosen:
                    self.kill(job, element, "owner")
            if "-" in (part or ""):
                self.mail.append("Job to be deleted")
            return ""

        # The real one merges the parts of an array into a list, and loses the end of it.
        parts = [word for word in ids if re.search(r"\[\d", word)]
        kept = [word for word in ids if word not in parts[2:]]
        return self._for_each("qdel", kept, delete)

    def list_jobs(self, call, options, ids):
        if "-1" in options:
            raise usage("qstat", "conflicting options.")
        if "-x" in options and not self.history:
            return Reply(0, "", "qstat: PBS is not configured to maintain job history\n")

        def describe(job, _part):
            if job.elements[0].index is None:
                return self._record(job, job.elements[0])
            elements = job.elements if "-t" in options else []
            return "".join(self._record(job, element) for element in [None, *elements])

        ids = ids or [self.id_of(job) for job in self.live_jobs()]
        return self._for_each("qstat", ids, describe, with_history="-x" in options)

    def surroundings(self, job, element):
        variables = self.own_variables(job, element) | {"TMPDIR": str(self.home)}
        if element.index is not None:
            variables |= {"PBS_ARRAY_INDEX": str(element.index), "PBS_ARRAY_ID": self.id_of(job)}
        return self.home, variables, 0o077

    def deliver(self, job, element, spooled):
        self.leave_files(job, "" if element.index is None else f".{element.index}", spooled)
        if job.options.get("-o") == "/dev/null":  # the login node's, which few nodes can reach
            self.mail.append("Post job file processing error")
        if element.killed_for in ("time", "memory"):  # whatever -m says
            self.mail.append("Aborted by PBS Server")

    def _condition(self, kind, word):
        other, part = self.look_up(word)
        if part or kind not in ("afterok", "afterany"):
            raise usage("qsub", "illegal -W value")
        if not other or (other.is_over and not self.history):
            return lambda _: False  # the job gets an id, and is dropped

        def after_ok(_):
            # Elements that were deleted in the queue do not count, unless all were.
            ran = [element.succeeded for element in other.elements if element.process]
            return bool(ran) and all(ran) if other.is_over else None

        def after_its_end(_):
            # One that was removed while it waited for another takes all its followers with it.
            removed = other.is_over and other.may_start(None) is False
            return False if removed else after_any(other)(_)

        return after_ok if kind == "afterok" else after_its_end

    def _range(self, options):
        if "-J" not in options:
            return [None], None
        match = re.fullmatch(r"((\d+)-(\d+)(?::\d+)?)(?:%(\d+))?", options["-J"])
        too_old = match and match[4] and self.release.startswith(("19.", "20.", "2020."))
        if not match or int(match[2]) >= int(match[3]) or too_old:
            raise usage("qsub", "illegal -J value")
        if options.get("-r") == "n":
            raise Refusal(2, "qsub: cannot submit non-rerunable Array Job")
        return ranges.expand(match[1]), match[4] and int(match[4])

    def _for_each(self, program, ids, act, with_history=False):
        code, stdout, stderr = 0, "", ""
        for word in ids:
            job, part = self.look_up(word)
            if not job or (job.is_over and not self.history):
                code, stderr = 153, f"{stderr}{program}: Unknown Job Id {word}\n"
            elif job.is_over and not with_history:
                code, stderr = 35, f"{stderr}{program}: {word} Job has finished, use -x\n"
            else:
                stdout += act(job, part)
        return Reply(code, stdout, stderr)

    def _record(self, job, element):
        attributes = {"Job_Name": job.name, "Variable_List": f"PBS_O_WORKDIR={job.call.folder}"}
        is_whole = element is None or element.index is None
        if job.is_over:
            letter = "F"
        elif is_whole and (job.held or job.may_start(element) is None):
            letter = "H"
        elif element:
            letter = element.shown_as or _LETTERS[element.phase]
        else:
            letter = "Q" if job.count("queued") == len(job.elements) else "B"
        attributes |= {"job_state": letter, "comment": (is_whole and job.comment) or None}
        attributes["Resource_List.select"] = job.resources.get("select", "1:ncpus=1")
        attributes["Hold_Types"] = "n" if letter != "H" else "u" if job.held else "s"
        if element and element.phase == "running":
            attributes["exec_host"] = f"{SERVER}/0*{job.resources.get('ncpus', 1)}"
        if element and element.phase == "ended":
            status = _EXIT_STATUSES.get(element.killed_for, element.exit_code)
            # Without history, all that is kept of an element is whether it failed.
            attributes["Exit_status"] = status if self.history else int(status != 0)
        return record("Job Id", self.id_of(job, element), attributes)
