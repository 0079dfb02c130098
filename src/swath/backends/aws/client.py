"""This module calls AWS through boto3."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear


class AwsClient:
    """The client signs in to AWS, and turns each failure of a call into a scheduler's error."""

    def __init__(self, region: str | None, timeout_seconds: float) -> None:
        self._config = Config(
            retries={"mode": "standard"},
            connect_timeout=timeout_seconds,
            read_timeout=timeout_seconds,
        )
        with _translated("connect"):
            # Unlike the aws command and the store, boto3 does not read AWS_REGION.
            self._session = boto3.Session(region_name=region or os.environ.get("AWS_REGION"))
            self.region: str = self._session.region_name
            if not self.region:
                raise SchedulerError(
                    "no AWS region is set. Set region under [backend.aws], or AWS_REGION."
                )
            if not self._session.get_credentials():
                raise SchedulerError(
                    "there are no AWS credentials. Run `aws configure` or `aws sso login`, or set "
                    "AWS_PROFILE."
                )
            self._batch = self._session.client("batch", config=self._config)
        self._batch.meta.events.register_first("needs-retry.batch.SubmitJob", _never_submit_twice)

    def call(self, operation: str, **request: Any) -> Any:
        with _translated(operation):
            return getattr(self._batch, operation)(**request)

    def rows(self, operation: str, key: str, **request: Any) -> list[Any]:
        """Return the rows of every page of a listing."""
        with _translated(operation):
            pages = self._batch.get_paginator(operation).paginate(**request)
            return [row for page in pages for row in page.get(key, [])]

    def last_lines(self, group: str, stream: str, count: int) -> list[str]:
        """Return the end of a log, or nothing if CloudWatch lacks it or denies it to this user."""
        with suppress(exceptions.ClientError, exceptions.BotoCoreError):
            reply = self._logs.get_log_events(logGroupName=group, logStreamName=stream, limit=count)
            return [event["message"] for event in reply["events"]]
        return []

    @cached_property
    def _logs(self) -> Any:
        return self._session.client("logs", config=self._config)


def _never_submit_twice(response: Any, caught_exception: Exception | None, **_: Any) -> None:
    """SubmitJob has no idempotency token, so boto3 may repeat only what surely did nothing."""
    if isinstance(caught_exception, exceptions.HTTPClientError):
        raise SchedulerUnclear(f"AWS Batch: {caught_exception}")
    if response and response[0].status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise SchedulerUnclear(f"AWS Batch answered with HTTP {response[0].status_code}.")


@contextmanager
def _translated(operation: str) -> Iterator[None]:
    action = operation.replace("_", " ")
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        said = error.response["Error"].get("Message") or f"HTTP {status}"
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            raise SchedulerBusy(f"AWS Batch: {said}") from None
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise SchedulerUnclear(f"AWS Batch: {said}") from None
        raise SchedulerError(f"AWS Batch refused to {action}: {said}") from None
    except exceptions.ConnectionError as error:
        raise SchedulerBusy(f"AWS Batch: {error}") from None
    except (exceptions.HTTPClientError, ResponseParserError) as error:
        raise SchedulerUnclear(f"AWS Batch: {error}") from None
    except exceptions.BotoCoreError as error:
        raise SchedulerError(f"AWS Batch: cannot {action}: {error}") from None
