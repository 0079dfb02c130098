"""This module describes what a task, or an element, asks of the scheduler."""

from msgspec import Struct, structs


class Gpus(Struct, frozen=True):
    """This is a request for a number of GPUs, of one model or of any."""

    count: int
    model: str | None = None

    def __str__(self) -> str:
        return f"{self.model}:{self.count}" if self.model else str(self.count)


class Resources(Struct, frozen=True, cache_hash=True):
    """This is the request of one task or element.

    Each field has the name of its setting. None leaves the choice to the site.
    """

    cpus: int | None = None
    memory: int | None = None  # bytes
    time: float | None = None  # seconds
    disk: int | None = None  # bytes
    gpus: Gpus | None = None
    queue: str | None = None
    account: str | None = None
    priority: int | None = None
    cluster_options: tuple[str, ...] = ()  # words for the submit command
    nodes: int | None = None  # two or more; `cpus`, `memory`, `disk` and `gpus` are then for each
    # Only an element asks for this: a node to itself, with all its cores, memory and GPUs. The
    # other fields then give the least that the node must have.
    whole_node: bool = False

    def side_by_side(self, tasks: int) -> "Resources":
        """Return what that many such tasks need at once."""
        if tasks == 1:
            return self
        return structs.replace(
            self,
            cpus=(self.cpus or 1) * tasks,
            memory=self.memory and self.memory * tasks,
            disk=self.disk and self.disk * tasks,
            gpus=self.gpus and Gpus(self.gpus.count * tasks, self.gpus.model),
        )
