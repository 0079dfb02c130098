"""Google Batch v1 over REST, and the one call of Cloud Logging that swath makes."""

import json
import re
import uuid
from urllib.parse import parse_qsl, urlsplit

from tests.support.standins.cloud import Cloud, Element, Job, Refusal, Step

PROJECT, REGION = "demo-project", "europe-west4"
_PARENT = f"projects/{PROJECT}/locations/{REGION}"
_TOKEN = "dummy-token"
_ROUTES = {
    ("GET", r"jobs"): "list_jobs",
    ("POST", r"jobs"): "create_job",
    ("GET", r"jobs/(?P<job>[^/:]+)"): "get_job",
    ("POST", r"jobs/(?P<job>[^/:]+):cancel"): "cancel_job",
    ("GET", r"jobs/(?P<job>[^/:]+)/taskGroups/group0/tasks"): "list_tasks",
}
_EXIT_CODES = {"spot": 50001, "time": 50005, "memory": 137}
_LARGEST_PAGE = 500
_MINUTE = "2030-01-01T00:00"  # of every event
_RETRY_TASK = 1  # the client sends enums as numbers


def _require(condition, message):
    if not condition:
        raise Refusal(400, "INVALID_ARGUMENT", message)


class GoogleBatch(Cloud):
    def __init__(self, *arguments, **options):
        self.programs = None  # of a VM
        self.images = {}  # the command that pulls each
        self.machine_types = {"e2-standard-2", "n2-highmem-8", "g2-standard-4"}
        self.unlisted = set()  # jobs that ListJobs does not have yet
        self.events = {}  # the text of each job's
        self._uids = {}
        self._ending = {}  # the state of a job that did not just run out of tasks
        super().__init__(*arguments, **options)
        # It never expires, so nothing asks Google for another.
        credentials = {"type": "authorized_user", "token": _TOKEN, "expiry": "2999-01-01T00:00:00Z"}
        credentials |= dict.fromkeys(("client_id", "client_secret", "refresh_token"), "dummy")
        (self.folder / "credentials.json").write_text(json.dumps(credentials))

    def variables(self):
        """What leads the client library here."""
        return {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_BATCH": self.url,
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_LOGGING": self.url,
            "CLOUDSDK_BATCH_LOCATION": REGION,
            "CLOUDSDK_CONFIG": str(self.folder / "no-config"),
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.folder / "credentials.json"),
            "GOOGLE_CLOUD_PROJECT": PROJECT,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
        }

    def route(self, request):
        if request.headers.get("Authorization") != f"Bearer {_TOKEN}":
            raise Refusal(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        _require(len(request.body) <= 1 << 20, "The request is too large.")
        url = urlsplit(request.path)
        argument = {**dict(parse_qsl(url.query)), "body": json.loads(request.body or "{}")}
        if url.path == "/v2/entries:list":
            return "list_log_entries", argument["body"]
        for (method, pattern), operation in _ROUTES.items():
            match = re.fullmatch(f"/v1/{_PARENT}/{pattern}", url.path)
            if match and method == request.method:
                return operation, argument | match.groupdict()
        raise Refusal(
            403, "PERMISSION_DENIED", "Permission denied on resource (or it may not exist)."
        )

    def refusal_body(self, refusal):
        return {
            "error": {"code": refusal.status, "status": refusal.code, "message": refusal.message}
        }

    def own_variables(self, job, element):
        return {
            "BATCH_TASK_INDEX": str(element.index),
            "BATCH_TASK_COUNT": str(len(job.elements)),
            "BATCH_TASK_RETRY_ATTEMPT": str(element.attempt - 1),
            "BATCH_JOB_UID": self._uids[job.id],
        }

    def retries(self, job, element):
        spec = job.request["taskGroups"][0]["taskSpec"]
        if element.killed_for == "owner" or element.attempt > spec.get("maxRetryCount", 0):
            return False
        code = _EXIT_CODES.get(element.killed_for, element.exit_code)
        return all(
            (code in policy["actionCondition"]["exitCodes"]) == (policy["action"] == _RETRY_TASK)
            for policy in spec.get("lifecyclePolicies", [])
        )

    def create_job(self, request):
        name, body = request["jobId"], request["body"]
        _require(re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name), "Invalid job id.")
        if name in self.jobs:
            raise Refusal(409, "ALREADY_EXISTS", f"Resource {name} already exists")
        for text in (*body.get("labels", {}), *body.get("labels", {}).values()):
            _require(re.fullmatch(r"[a-z0-9_-]{0,63}", text), f"Invalid label {text}.")
        _require(0 <= int(body.get("priority", 0)) < 100, "Invalid priority.")
        _require(len(body["taskGroups"]) == 1, "Only one task group is supported.")
        group = body["taskGroups"][0]
        spec, size = group["taskSpec"], int(group.get("taskCount", 1))
        _require(1 <= size <= 100_000, "task_count is over the limit of 100000.")
        _require(0 <= spec.get("maxRetryCount", 0) <= 10, "max_retry_count is over 10.")
        _require(len(spec.get("lifecyclePolicies", [])) <= 1, "Only one policy is supported.")
        parallelism = int(group.get("parallelism", min(size, 5000)))
        _require(parallelism <= 5000, "parallelism is over the limit of 5000.")
        self.jobs[name] = job = Job(
            name,
            body,
            [Element(index) for index in range(size)],
            [self._step(f"{name}.step{n}", each) for n, each in enumerate(spec["runnables"])],
            self.programs,
            throttle=parallelism,
            seconds=float(spec.get("maxRunDuration", "0s").removesuffix("s")),
        )
        self._uids[name] = f"{name[:20]}-{uuid.uuid4()}"
        self.events[name] = [f"Job state is set from QUEUED to SCHEDULED for job {name}."]
        policy = body["allocationPolicy"]["instances"][0].get("policy", {})
        if (machine := policy.get("machineType")) not in (None, *self.machine_types):
            self.fail_without_tasks(
                job,
                "Job gets non-retryable information Batch Error: code - "
                f"CODE_GCE_INVALID_FIELD_VALUE, description - {machine} was not found",
            )
        return self._job(job)

    def fail_without_tasks(self, job, why):
        self._ending[job.id] = "FAILED"
        self.events[job.id] += [why, f"Job state is set from SCHEDULED to FAILED for job {job.id}."]
        for element in job.elements:
            element.status = "absent"

    def get_job(self, request):
        return self._job(self._find(request))

    def list_jobs(self, request):
        jobs = [job for job in self.jobs.values() if job.id not in self.unlisted]
        if "filter" in request:
            label = re.fullmatch(r'labels\."([\w-]+)" = "([\w-]+)"', request["filter"])
            _require(label, "Invalid filter.")
            jobs = [job for job in jobs if job.request["labels"].get(label[1]) == label[2]]
        _require(request.get("orderBy") in (None, "create_time desc"), "Invalid order.")
        jobs, token = self._page(jobs[::-1] if "orderBy" in request else jobs, request)
        return {"jobs": list(map(self._job, jobs)), "nextPageToken": token}

    def list_tasks(self, request):
        job = self._find(request)
        if job.elements[0].status == "absent":
            raise Refusal(404, "NOT_FOUND", "The task group was not found")
        wanted = re.fullmatch(r"State=([A-Z]+)", request["filter"])
        _require(wanted, "Invalid filter.")
        elements, token = self._page([e for e in job.elements if _state(e) == wanted[1]], request)
        return {"tasks": [self._task(job, e) for e in elements], "nextPageToken": token}

    def cancel_job(self, request):
        job = self._find(request)
        if job.is_over:
            raise Refusal(400, "FAILED_PRECONDITION", "The job has already finished.")
        self._ending[job.id] = "CANCELLED"
        for element in job.elements:
            self.kill(element, "owner")
        return {"name": f"{_PARENT}/operations/{uuid.uuid4()}"}

    def list_log_entries(self, request):
        uid, index = re.search(r'task_id:"(.*)-group0-(\d+)/"', request["filter"]).groups()
        [job] = (job for job in self.jobs.values() if self._uids[job.id] == uid)
        lines = job.elements[int(index)].output.splitlines()[::-1][: request["pageSize"]]
        return {"entries": [{"textPayload": line} for line in lines]} if lines else {}

    def _step(self, name, runnable):
        if "container" in runnable:
            words = self.images.get(runnable["container"]["imageUri"], ["false"])
        else:
            script, text = self.folder / name, runnable["script"]["text"]
            script.write_text(text)
            words = [text[2:].partition("\n")[0] if text.startswith("#!") else "/bin/sh", script]
        return Step(words, runnable.get("ignoreExitStatus", False))

    def _find(self, request):
        if request["job"] not in self.jobs:
            raise Refusal(404, "NOT_FOUND", f"Resource {request['job']} was not found")
        return self.jobs[request["job"]]

    def _job(self, job):
        counts = {}
        for element in job.elements:
            if element.status != "absent":
                counts[_state(element)] = counts.get(_state(element), 0) + 1
        if job.is_over:
            all_well = counts.get("SUCCEEDED") == len(job.elements)
            state = self._ending.get(job.id, "SUCCEEDED" if all_well else "FAILED")
        elif job.id in self._ending:
            state = "CANCELLATION_IN_PROGRESS"
        else:
            state = "SCHEDULED" if counts.keys() == {"PENDING"} else "RUNNING"
        events = [
            {"description": text, "eventTime": f"{_MINUTE}:{second:02}Z"}
            for second, text in enumerate(filter(None, [*self.events[job.id], job.remark]))
        ]
        status = {"state": state, "statusEvents": events[::-1]}  # their order is not promised
        if counts:
            status["taskGroups"] = {"group0": {"counts": counts}}
        identity = {"name": f"{_PARENT}/jobs/{job.id}", "uid": self._uids[job.id]}
        return {**job.request, **identity, "status": status}

    def _task(self, job, element):
        events = [{"description": "Task state is updated from PENDING to ASSIGNED"}]
        if _state(element) == "FAILED" and element.killed_for != "owner":
            code = _EXIT_CODES.get(element.killed_for, element.exit_code)
            events.append({"taskExecution": {"exitCode": code}, "eventTime": f"{_MINUTE}:02Z"})
        if element.attempt > 1:
            events.append({"taskExecution": {"exitCode": 50001}, "eventTime": f"{_MINUTE}:01Z"})
        return {
            "name": f"{_PARENT}/jobs/{job.id}/taskGroups/group0/tasks/{element.index}",
            "status": {"state": _state(element), "statusEvents": events},
        }

    def _page(self, rows, request):
        size = min(int(request.get("pageSize", 100)), _LARGEST_PAGE)
        return self.page(rows, size, request.get("pageToken"))


def _state(element):
    if element.killed_for == "owner" and not element.process:
        return "UNEXECUTED"
    return element.status.replace("waiting", "PENDING")
