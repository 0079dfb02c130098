"""This module calls Google Batch through its client library."""

import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import google.auth
from google.api_core import exceptions, retry
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, TransportError
from google.auth.transport.requests import AuthorizedSession
from google.cloud import batch_v1
from google.protobuf import json_format

from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_PASSING = retry.if_exception_type(exceptions.TooManyRequests, exceptions.ServiceUnavailable)
_TASKS_PER_PAGE = 500
_JOBS_PER_PAGE = 100


class GoogleClient:
    """The client signs in to Google Cloud, and turns each failed call into a scheduler's error."""

    def __init__(self, project: str | None, region: str, timeout_seconds: float) -> None:
        try:
            self._credentials, own_project = google.auth.default(_SCOPES)
        except DefaultCredentialsError as error:
            given = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
            problem = f"cannot use {given}: {error.args[0]}" if given else "none were found."
            raise SchedulerError(
                f"Google Cloud needs credentials, and {problem} {_SIGN_IN}"
            ) from None
        self.project = project or own_project
        if not self.project:
            raise SchedulerError(
                "no Google Cloud project is set. Set project under [backend.google], or "
                "GOOGLE_CLOUD_PROJECT."
            )
        self.parent = f"projects/{self.project}/locations/{region}"
        self._batch = batch_v1.BatchServiceClient(
            credentials=self._credentials,
            transport="rest",  # gRPC's threads do not survive a fork, and a workflow may fork
            client_options={"api_endpoint": _endpoint("batch")},
        )
        self._timeout = timeout_seconds
        self._patience: dict[str, Any] = {
            "retry": retry.Retry(_PASSING, maximum=10, timeout=timeout_seconds),
            "timeout": timeout_seconds,
        }

    def ping(self) -> None:
        with _translated(f"list the jobs in {self.parent}"):
            self._batch.list_jobs({"parent": self.parent, "page_size": 1}, **self._patience)

    def create(self, job_id: str, job: Mapping[str, Any]) -> None:
        """Create a job. That is safe to repeat, since an id is taken only once."""
        request = {
            "parent": self.parent,
            "job_id": job_id,
            "job": _parse(job),
            "request_id": str(uuid.uuid4()),
        }
        with _translated("create the job"), suppress(exceptions.Conflict):
            self._batch.create_job(request, **self._patience)

    def job(self, job_id: str) -> batch_v1.Job | None:
        with _translated("show a job"), suppress(exceptions.NotFound):
            return self._batch.get_job(name=self._name(job_id), **self._patience)
        return None

    def newest_jobs(self, label: str, value: str) -> Iterator[batch_v1.Job]:
        request = {
            "parent": self.parent,
            "filter": f'labels."{label}" = "{value}"',
            "order_by": "create_time desc",
            "page_size": _JOBS_PER_PAGE,
        }
        with _translated("list jobs"):
            yield from self._batch.list_jobs(request, **self._patience)

    def tasks(self, job_id: str, state: str) -> dict[int, batch_v1.TaskStatus]:
        request = {
            "parent": f"{self._name(job_id)}/taskGroups/group0",
            "filter": f"State={state}",
            "page_size": _TASKS_PER_PAGE,
        }
        with _translated("list tasks"), suppress(exceptions.NotFound):  # there are none yet
            tasks = self._batch.list_tasks(request, **self._patience)
            return {int(task.name.rpartition("/")[2]): task.status for task in tasks}
        return {}

    def cancel(self, job_id: str) -> None:
        with _translated("cancel a job"), suppress(exceptions.NotFound):
            self._batch.cancel_job(name=self._name(job_id), **self._patience)

    def last_lines(self, query: str, count: int) -> list[str]:
        """Return the end of a log, or nothing if Cloud Logging lacks it or denies access."""
        request = {
            "resourceNames": [f"projects/{self.project}"],
            "filter": query,
            "orderBy": "timestamp desc",
            "pageSize": count,
        }
        with suppress(OSError, GoogleAuthError), AuthorizedSession(self._credentials) as session:
            url = f"{_endpoint('logging')}/v2/entries:list"
            entries = session.post(url, json=request, timeout=self._timeout).json().get("entries")
            return [entry.get("textPayload", "") for entry in reversed(entries or [])]
        return []

    def _name(self, job_id: str) -> str:
        return f"{self.parent}/jobs/{job_id}"


def _parse(job: Mapping[str, Any]) -> batch_v1.Job:
    try:
        return batch_v1.Job(json_format.ParseDict(dict(job), batch_v1.Job.pb()()))
    except json_format.ParseError as error:
        raise SchedulerError(f"[backend.google]: {' '.join(str(error).split())}") from None


def _endpoint(service: str) -> str:
    """Return a service's address, which the same variable moves as for gcloud."""
    moved = os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}")
    return (moved or f"https://{service}.googleapis.com").rstrip("/")


@contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except exceptions.RetryError as error:
        raise SchedulerUnclear(f"Google Batch: {_said(error.cause)}") from None
    except (exceptions.ServerError, exceptions.Cancelled, OSError) as error:
        raise SchedulerUnclear(f"Google Batch: {_said(error)}") from None
    except exceptions.GoogleAPICallError as error:
        raise SchedulerError(f"Google Batch refused to {action}: {_said(error)}") from None
    except GoogleAuthError as error:
        if isinstance(error, TransportError) or error.retryable:
            raise SchedulerBusy(f"cannot sign in to Google Cloud: {error}") from None
        raise SchedulerError(
            f"cannot sign in to Google Cloud: {error.args[0]} {_SIGN_IN}"
        ) from None
    except (json_format.ParseError, ValueError) as error:
        raise SchedulerUnclear(f"cannot read the answer of Google Batch: {error}") from None


def _said(error: Exception) -> str:
    return re.sub(r"^[A-Z]+ http\S+: ", "", getattr(error, "message", str(error)))
