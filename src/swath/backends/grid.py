"""This module holds what the backends of grid schedulers do alike."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from swath.backends.base import Backend, OptionsT
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear, did_you_mean
from swath.model.jobs import ArrayJob, Fate, QueueTimes
from swath.model.resources import Resources
from swath.model.units import format_time
from swath.transport.shell import Command, Reply

ONLY_LOWER = "Users may only lower a priority. Give the other tasks a negative one instead."
_LONGEST_NAME = 100


Queues = dict[str | None, QueueTimes]  # None is the default queue


class GridBackend(Backend[OptionsT]):
    """A grid backend reaches its scheduler through commands such as `sbatch` or `qstat`."""

    product: ClassVar[str]  # as messages name the scheduler
    # For the environment of every command but the one that submits: see `Command`.
    set_variables: ClassVar[Mapping[str, str]] = {}
    unset_prefixes: ClassVar[tuple[str, ...]] = ()

    _queues: Queues

    @abstractmethod
    def _submit_command(self, job: ArrayJob) -> Command:
        """Build the command that submits the array."""

    def describe(self, job: ArrayJob) -> str:
        return str(self._submit_command(job))

    def _check_queue(self, wants: Resources) -> None:
        """Refuse a queue that the site lacks, and more time than the queue allows."""
        names = [name for name in self._queues if name]
        if wants.queue and wants.queue not in names:
            raise SchedulerError(
                f"{self.product} has no queue {wants.queue!r}. {did_you_mean(wants.queue, names)}"
            )
        most = self._queues.get(wants.queue, QueueTimes()).most
        if most and wants.time and wants.time > most:
            queue = f"the queue {wants.queue!r}" if wants.queue else "the default queue"
            raise SchedulerError(
                f"time = {format_time(wants.time)} is over the {format_time(most)} that "
                f"{queue} allows. Ask for less, or choose another queue."
            )

    def _check_id(self, job: str, pattern: str, like: str) -> None:
        """Refuse a job id that a person typed, unless it has the scheduler's form."""
        if not re.fullmatch(pattern, job, re.ASCII):
            raise SchedulerError(f"{job!r} is not the id of a {self.product} job, such as {like}.")

    def _refusal(self, reply: Reply, busy: object, unclear: object, words: str = "") -> Exception:
        """Return the error for a submission that gave no id. `words` replace the reply's own."""
        if busy:
            return SchedulerBusy(reply.complaint)
        if unclear or reply.exit_code == 0:
            return SchedulerUnclear(reply.complaint)
        return SchedulerError(f"{self.product} refused the job:\n{words or reply.complaint}")

    def _ask(self, *words: str) -> str:
        """Run a repeatable command and return its output. Raise `SchedulerBusy` if it fails."""
        return output_of(words[0], self._run(*words))

    def _run(self, *words: str) -> Reply:
        return self.transport.run(self._query(*words))

    def _query(self, *words: str) -> Command:
        return Command(list(words), "", self.set_variables, self.unset_prefixes, repeatable=True)


def option_words(options: Mapping[str, object]) -> list[str]:
    """Return each option and its value as words, leaving out the options that have no value."""
    return [str(word) for option in options.items() if option[1] for word in option]


def queue_times(default: str, most: str) -> QueueTimes:
    """Parse a queue's time limits. Without a default, a job gets the most."""
    return QueueTimes(clock_seconds(default) or clock_seconds(most), clock_seconds(most))


def output_of(program: str, reply: Reply, harmless: object = False) -> str:
    """Return a command's output. Raise `SchedulerBusy` if it failed, unless that is `harmless`."""
    if reply.exit_code and not harmless:
        raise failed(program, reply.complaint)
    return reply.stdout


def failed(program: str, complaint: str) -> SchedulerBusy:
    """Return the error for a command that may be tried again, with its program named once."""
    return SchedulerBusy(f"{program}: {complaint.removeprefix(f'{program}: ')}")


def sections(listing: str, heading: str) -> Iterator[tuple[str, str]]:
    """Cut a listing at its headings, and return each section's name and text.

    The pattern `heading` matches a line's start, and its one group is the name.
    """
    parts = re.split(f"^{heading}", listing, flags=re.MULTILINE)
    return zip(parts[1::2], parts[2::2], strict=True)


def tagged_name(job: ArrayJob) -> str:
    """Return a job name that every scheduler takes. It ends in a dot and the tag."""
    name = re.sub(r"[^\w.+-]+", "_", job.name, flags=re.ASCII)[:_LONGEST_NAME]
    return f"{name if name[:1].isalpha() else 'j' + name}.{job.tag}"


def fate_of(parts: Iterable[Fate]) -> Fate:
    """Return a job's fate, from the fates of its elements."""
    seen = set(parts)
    order = (Fate.LIVE, Fate.FAILED, Fate.UNKNOWN, Fate.SUCCEEDED)
    return next((fate for fate in order if fate in seen), Fate.UNKNOWN)


def number(text: str | None) -> int | None:
    """Parse a whole number, or return None for any other text."""
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,18} *", text) else None


def least(texts: Iterable[str | None]) -> int | None:
    """Return the lowest of these limits. Zero, a word and a negative number set none."""
    return min((limit for text in texts if (limit := number(text)) and limit > 0), default=None)


def clock(seconds: float) -> str:
    """Format a time as in 36:00:00."""
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def clock_seconds(text: str) -> int | None:
    """Parse [[[days-]hours:]minutes:]seconds. Return None for zero, or a word such as INFINITY."""
    if not re.fullmatch(r"(\d{1,18}[-:])?(\d{1,18}:){0,2}\d{1,18}", text):
        return None
    parts = reversed(re.split("[-:]", text))
    units = (1, 60, 3600, 86400)
    return sum(int(part) * unit for part, unit in zip(parts, units, strict=False)) or None
