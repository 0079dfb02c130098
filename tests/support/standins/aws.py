"""AWS Batch, and the one call of CloudWatch Logs that swath makes, after their API references."""

import json
import re
import uuid
from fnmatch import fnmatch

from tests.support.standins.cloud import Cloud, Element, Job, Refusal, Step

REGION = "us-east-1"
_ARN = f"arn:aws:batch:{REGION}:123456789012"
_OPERATIONS = {
    f"/v1/{name.replace('_', '')}": name
    for name in (
        *("describe_compute_environments", "describe_job_queues", "describe_job_definitions"),
        *("register_job_definition", "submit_job", "describe_jobs", "list_jobs", "terminate_job"),
    )
}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")
_FARGATE_MIB = {
    "1": range(2048, 8193, 1024),
    "2": range(4096, 16385, 1024),
    "4": range(8192, 30721, 1024),
    "8": range(16384, 61441, 4096),
    "16": range(32768, 122881, 8192),
    "32": (61440, 122880, 249856),
}
# A job's statusReason and its container's reason.
_EXITED = "Essential container in task exited"
_REASONS = {
    None: (_EXITED, None),
    "owner": ("Cancelled by swath", None),
    "spot": ("Host EC2 (instance i-0123456789abcdef0) terminated.", None),
    "fargate spot": ("Your Spot Task was interrupted.", None),
    "memory": (_EXITED, "OutOfMemoryError: Container killed due to memory usage"),
    "time": ("Job attempt duration exceeded timeout", None),
    "dependency": ("Dependent Job failed", None),
    "overrides": ("Container Overrides length must be at most 8192", None),
    "image": (
        "Task failed to start",
        "CannotPullContainerError: Error response from daemon: manifest for {image} not found",
    ),
    "pull limit": (
        "Task failed to start",
        "CannotPullContainerError: Error response from daemon: toomanyrequests",
    ),
}


def _require(condition, message):
    if not condition:
        raise Refusal(400, "ClientException", message)


class AwsBatch(Cloud):
    def __init__(self, *arguments, access_key, **options):
        self.queues = {"main": {}}  # each may have `state`, `type`, `fair_share` and `fargate`
        self.images = {}  # the folder of each one's programs
        self.definitions = []
        self.counts_lag = True  # by one call
        self.counts_frozen = False
        self._access_key = access_key
        self._last_counts = {}
        super().__init__(*arguments, **options)

    def variables(self):
        """What leads boto3 here."""
        return {
            "AWS_ENDPOINT_URL_BATCH": self.url,
            "AWS_ENDPOINT_URL_CLOUDWATCH_LOGS": self.url,
            "AWS_REGION": REGION,
            "AWS_CONFIG_FILE": str(self.folder / "no-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "no-credentials"),
            "BOTO_CONFIG": str(self.folder / "no-config"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
        }

    def route(self, request):
        if f"Credential={self._access_key}/" not in request.headers.get("Authorization", ""):
            message = "The security token included in the request is invalid."
            raise Refusal(403, "UnrecognizedClientException", message)
        if request.headers.get("X-Amz-Target", "").endswith(".GetLogEvents"):
            return "get_log_events", json.loads(request.body)
        operation = _OPERATIONS[request.path]
        most = {"submit_job": 30, "register_job_definition": 24}.get(operation, 1024)
        _require(len(request.body) <= most * 1024, f"The request is larger than {most} KiB.")
        return operation, json.loads(request.body or "{}")

    def refusal_body(self, refusal):
        return {"__type": refusal.code, "message": refusal.message}

    def own_variables(self, job, element):
        variables = {
            "AWS_BATCH_JOB_ID": self._id(job, element),
            "AWS_BATCH_JOB_ATTEMPT": str(element.attempt),
            "AWS_BATCH_JQ_NAME": job.request["jobQueue"],
            "AWS_BATCH_CE_NAME": job.request["jobQueue"],
        }
        if len(job.elements) > 1:
            variables["AWS_BATCH_JOB_ARRAY_INDEX"] = str(element.index)
        return variables

    def may_start(self, job, element):
        for dependency in job.request.get("dependsOn", []):
            before = self.jobs[dependency["jobId"]].elements
            if dependency.get("type") == "N_TO_N":
                before = [before[element.index]]
            if not all(each.is_over for each in before):
                return False
            if any(each.status == "FAILED" for each in before):
                self.end(element, None, "dependency")
                return False
        if len(json.dumps(job.request.get("containerOverrides", {}))) > 8192:
            self.end(element, None, "overrides")
        elif not job.programs:
            self.end(element, None, "image")
        return not element.is_over

    def retries(self, job, element):
        strategy = job.request.get("retryStrategy", {})
        if element.killed_for in ("owner", "time") or element.attempt >= strategy.get(
            "attempts", 1
        ):
            return False
        reason, detail = _REASONS[element.killed_for]
        facts = {
            "onStatusReason": reason,
            "onReason": detail or "",
            "onExitCode": element.exit_code,
        }
        for rule in strategy.get("evaluateOnExit", []):
            if all(fnmatch(str(facts[key]), rule[key]) for key in facts.keys() & rule.keys()):
                return rule["action"] == "RETRY"
        return True

    def describe_compute_environments(self, request):
        rows = [
            {
                "computeEnvironmentName": name,
                "computeEnvironmentArn": f"{_ARN}:compute-environment/{name}",
                "computeResources": {"type": "FARGATE_SPOT" if queue.get("fargate") else "SPOT"},
            }
            for name, queue in self.queues.items()
        ]
        return self._page("computeEnvironments", rows, request, 100)

    def describe_job_queues(self, request):
        rows = [
            {
                "jobQueueName": name,
                "jobQueueArn": f"{_ARN}:job-queue/{name}",
                "state": queue.get("state", "ENABLED"),
                "jobQueueType": queue.get("type", "ECS_FARGATE" if queue.get("fargate") else "ECS"),
                "schedulingPolicyArn": queue.get("fair_share") and f"{_ARN}:scheduling-policy/fair",
                "computeEnvironmentOrder": [
                    {"order": 1, "computeEnvironment": f"{_ARN}:compute-environment/{name}"}
                ],
            }
            for name, queue in self.queues.items()
        ]
        return self._page("jobQueues", rows, request, 100)

    def describe_job_definitions(self, request):
        asked = {key: request[key] for key in ("jobDefinitionName", "status") if key in request}
        rows = [row for row in self.definitions if asked.items() <= row.items()]
        return self._page("jobDefinitions", rows, request, 100)

    def register_job_definition(self, request):
        name, container = request["jobDefinitionName"], _container(request)
        if request.get("platformCapabilities") == ["MANAGED_INSTANCES"]:
            _require("containerProperties" not in request, "It must use ecsProperties.")
        _require(_NAME.fullmatch(name), "Job definition name should match valid pattern")
        _require(re.fullmatch(r"[\w:./#@-]{1,255}", container["image"], re.A), "Invalid image")
        _require(all(container["command"]), "Command cannot contain empty strings.")
        fargate = request.get("platformCapabilities") == ["FARGATE"]
        _require(not fargate or "executionRoleArn" in container, "executionRoleArn is required")
        if "ephemeralStorage" in container:
            _require(fargate, "ephemeralStorage is only for Fargate")
            _require(21 <= container["ephemeralStorage"]["sizeInGiB"] <= 200, "Invalid sizeInGiB")
        _amounts(container["resourceRequirements"], fargate)
        revision = 1 + sum(row["jobDefinitionName"] == name for row in self.definitions)
        identity = {
            "jobDefinitionName": name,
            "jobDefinitionArn": f"{_ARN}:job-definition/{name}:{revision}",
            "revision": revision,
        }
        self.definitions.append({**request, **identity, "status": "ACTIVE"})
        return identity

    def submit_job(self, request):
        _require(_NAME.fullmatch(request["jobName"]), "Job name should match valid pattern")
        queue = self.queues.get(request["jobQueue"])
        _require(queue is not None, f"JobQueue {request['jobQueue']} not found.")
        _require(queue.get("state") != "DISABLED", "JobQueue is not enabled.")
        _require(
            ("shareIdentifier" in request) == bool(queue.get("fair_share")),
            "A share identifier goes with a fair-share queue, and only with one.",
        )
        definition = self._definition(request["jobDefinition"])
        fargate = definition["platformCapabilities"] == ["FARGATE"]
        platform = "FARGATE" if queue.get("fargate") else "EC2"
        if queue.get("type") == "ECS_MANAGED_INSTANCES":
            platform = "MANAGED_INSTANCES"
        _require(definition["platformCapabilities"] == [platform], "Another platform is needed.")
        size = request.get("arrayProperties", {}).get("size")
        _require(size is None or 2 <= size <= 10_000, "Array size must be between 2 and 10000.")
        seconds = request.get("timeout", {}).get("attemptDurationSeconds")
        _require(seconds is None or seconds >= 60, "The timeout must be at least 60 seconds.")
        strategy = request.get("retryStrategy", {})
        _require(1 <= strategy.get("attempts", 1) <= 10, "Attempts must be between 1 and 10.")
        _require(len(strategy.get("evaluateOnExit", [])) <= 5, "At most 5 rules are allowed.")
        self._check_dependencies(request.get("dependsOn", []), size)
        container = _container(definition)
        if "ecsProperties" in definition:
            _require("containerOverrides" not in request, "It must use ecsPropertiesOverride.")
            overrides = _container({"ecsProperties": request["ecsPropertiesOverride"]})
            _require(overrides["name"] == container["name"], "There is no such container.")
        else:
            overrides = request["containerOverrides"]
        requirements = container["resourceRequirements"] + overrides["resourceRequirements"]
        pairs = container.get("environment", []) + overrides.get("environment", [])
        variables = {pair["name"]: pair["value"] for pair in pairs}
        _require(not any(n.startswith("AWS_BATCH") for n in variables), "AWS_BATCH is reserved.")
        command = overrides.get("command", container["command"])
        _require("Ref::" not in "".join(command), "Unable to substitute value.")
        job = Job(
            str(uuid.uuid4()),
            request,
            [Element(index) for index in range(size or 1)],
            [Step(command)],
            self.images.get(container["image"]),
            variables,
            seconds=seconds,
            memory=int(_amounts(requirements, fargate)["MEMORY"]) << 20,
        )
        self.jobs[job.id] = job
        return {"jobId": job.id, "jobName": request["jobName"]}

    def describe_jobs(self, request):
        _require(1 <= len(request["jobs"]) <= 100, "Between 1 and 100 jobs can be described.")
        rows = []
        for name in request["jobs"]:
            job, elements = self._look_up(name)
            if len(elements) > 1:
                rows.append(self._parent(job))
            elif elements:
                rows.append(self._row(job, elements[0]))
                if elements[0].process or elements[0].output:
                    rows[-1]["container"]["logStreamName"] = f"swath/default/{name}"
                if "ecsPropertiesOverride" in job.request:
                    task = {"containers": [rows[-1].pop("container")]}
                    rows[-1]["ecsProperties"] = {"taskProperties": [task]}
        return {"jobs": rows}

    def list_jobs(self, request):
        _require(("jobQueue" in request) != ("arrayJobId" in request), "Name a queue or an array.")
        if "arrayJobId" in request:
            _require("filters" not in request, "Filters do not apply to an array's children.")
            job = self.jobs[request["arrayJobId"]]
            _require(len(job.elements) > 1, "The job is not an array.")
            rows = [self._row(job, element) for element in job.elements]
            for row in rows if "ecsPropertiesOverride" in job.request else ():
                del row["container"]  # the reference does not promise one for such a job
        else:
            jobs = [j for j in self.jobs.values() if j.request["jobQueue"] == request["jobQueue"]]
            rows = [
                self._parent(job) if len(job.elements) > 1 else self._row(job, job.elements[0])
                for job in jobs
            ]
        if "filters" in request:
            [named] = request["filters"]
            _require(named["name"] == "JOB_NAME", "Unknown filter.")
            [pattern] = named["values"]
            _require("*" not in pattern[:-1], "Only the last character may be a wildcard.")
            rows = [row for row in rows if fnmatch(row["jobName"].lower(), pattern.lower())]
            return self._page("jobSummaryList", rows, request, 100)
        rows = [row for row in rows if row["status"] == request.get("jobStatus", "RUNNING")]
        return self._page("jobSummaryList", rows, request, 1000)

    def terminate_job(self, request):
        for element in self._look_up(request["jobId"])[1]:
            self.kill(element, "owner")
        return {}

    def get_log_events(self, request):
        _require(request["logGroupName"] == "/aws/batch/job", "The log group does not exist.")
        [element] = self._look_up(request["logStreamName"].rpartition("/")[2])[1]
        lines = element.output.splitlines()[-request["limit"] :]
        return {"events": [{"message": line} for line in lines]}

    def _definition(self, arn):
        active = [row for row in self.definitions if row["status"] == "ACTIVE"]
        found = [row for row in active if row["jobDefinitionArn"] == arn]
        _require(found, f"JobDefinition {arn} does not exist or is not in ACTIVE status.")
        return found[0]

    def _check_dependencies(self, dependencies, size):
        _require(len(dependencies) <= 20, "A job can depend on at most 20 jobs.")
        for dependency in dependencies:
            before = self.jobs.get(dependency["jobId"])
            _require(before, f"Job {dependency['jobId']} does not exist.")
            if dependency.get("type") == "N_TO_N":
                _require(len(before.elements) == size, "N_TO_N needs two arrays of one size.")

    def _look_up(self, name):
        parent, _, index = name.partition(":")
        job = self.jobs.get(parent)
        if not job or (index and len(job.elements) == 1):
            return None, []
        return job, [job.elements[int(index)]] if index else job.elements

    def _id(self, job, element):
        return f"{job.id}:{element.index}" if len(job.elements) > 1 else job.id

    def _row(self, job, element):
        row = {
            "jobId": self._id(job, element),
            "jobName": job.request["jobName"],
            "status": element.status.replace("waiting", "RUNNABLE"),
            "container": {"exitCode": element.exit_code},
        }
        if len(job.elements) > 1:
            row["arrayProperties"] = {"index": element.index}
        if element.is_over:
            row["statusReason"], reason = _REASONS[element.killed_for]
            if reason:
                container = _container(self._definition(job.request["jobDefinition"]))
                row["container"]["reason"] = reason.format(image=container["image"])
        elif job.remark:
            row["statusReason"] = job.remark
        return row

    def _parent(self, job):
        counts = {name.replace("waiting", "RUNNABLE"): n for name, n in job.counts().items()}
        shown = self._last_counts.get(job.id, {}) if self.counts_lag else counts
        if not self.counts_frozen:
            self._last_counts[job.id] = counts
        row = {
            "jobId": job.id,
            "jobName": job.request["jobName"],
            "status": "PENDING",
            "arrayProperties": {"size": len(job.elements), "statusSummary": shown},
        }
        if all(element.is_over or element.killed_for == "owner" for element in job.elements):
            failed = counts.get("SUCCEEDED") != len(job.elements)
            row["status"] = "FAILED" if failed else "SUCCEEDED"
            row["statusReason"] = "Array Child Job failed" if failed else None
        return row

    def _page(self, key, rows, request, most):
        size = request.get("maxResults", most)
        _require(1 <= size <= most, f"maxResults must be between 1 and {most}.")
        rows, token = self.page(rows, size, request.get("nextToken"))
        return {key: rows, "nextToken": token}


def _container(definition):
    if "ecsProperties" not in definition:
        return definition["containerProperties"]
    [task] = definition["ecsProperties"]["taskProperties"]
    [container] = task["containers"]
    return container


def _amounts(requirements, fargate):
    amounts = {each["type"]: each["value"] for each in requirements}
    _require(int(amounts["VCPU"]) >= 1 and int(amounts["MEMORY"]) >= 4, "Too few resources.")
    if fargate:
        _require("GPU" not in amounts, "Fargate has no GPUs.")
        offered = _FARGATE_MIB.get(amounts["VCPU"], ())
        _require(int(amounts["MEMORY"]) in offered, "Fargate resource requirements not valid.")
    return amounts
