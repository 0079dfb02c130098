"""This is Snakemake's plugin for swath: `snakemake --executor swath --swath-on slurm`.

Snakemake imports it at every start, so it loads swath only once it is chosen.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

_IDLE_SECONDS = 0.2  # between Snakemake's looks at jobs, which its shutdown waits for

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    """Each field is a flag. Snakemake reads their types, and knows only this spelling."""

    on: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "The scheduler, such as slurm. By default, swath.toml's."}
    )
    profile: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "Use this [profile.NAME] of swath.toml."}
    )


class Executor(RemoteExecutor):  # type: ignore[misc]
    """Hands jobs to swath, whose driver reports each end to Snakemake as it learns of it."""

    def __post_init__(self) -> None:
        from swath import SwathError
        from swath.api.snakemake import SnakemakeRun

        settings = self.executor_settings or ExecutorSettings()
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError(
                "swath runs jobs only while Snakemake does. Drop --immediate-submit."
            )
        try:
            self._run = SnakemakeRun(settings.on, settings.profile, self._give_up)
        except SwathError as error:
            raise WorkflowError(f"swath: {error}") from None

    @property
    def next_seconds_between_status_checks(self) -> float:
        return _IDLE_SECONDS

    def run_job(self, job: Any) -> None:
        from swath import SwathError

        info = SubmittedJobInfo(job)

        def on_end(failure: str | None) -> None:
            if failure:
                self.report_job_error(info, msg=failure)
            else:
                self.report_job_success(info)

        wildcards = {} if job.is_group() else job.wildcards_dict
        label = f"{job.name}({', '.join(f'{name}={each}' for name, each in wildcards.items())})"
        command, resources = self.format_job_exec(job), dict(job.resources.items())
        self.report_job_submission(info)  # first, since the job may end at any moment
        try:
            info.external_jobid = self._run.add(
                job.name, label, command, job.threads, resources, on_end
            )
        except SwathError as error:
            on_end(f"swath cannot submit it: {error}\n")

    def print_job_error(self, job_info: Any, msg: str = "", **more: Any) -> None:
        job_info.job.log_error(msg, external_jobid=job_info.external_jobid, **more)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Yield none, so that Snakemake keeps no list of its own."""
        for job in active_jobs[:0]:
            yield job

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        self._run.close()

    def shutdown(self) -> None:
        self._run.close()
        super().shutdown()

    def _give_up(self, reason: str) -> None:
        self.workflow.scheduler.executor_error_callback(WorkflowError(f"swath: {reason}"))
