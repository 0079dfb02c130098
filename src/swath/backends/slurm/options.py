"""This module turns a request into options for `sbatch`, and reads options as `sbatch` does."""

import math
import re
from collections.abc import Mapping, Sequence

from swath.backends import grid
from swath.model.resources import Resources
from swath.model.units import MIB

Options = dict[str, str]  # by long name

MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
_PROCESSES = {"ntasks", "ntasks-per-core", "ntasks-per-socket", "ntasks-per-gpu"}
_PER_PART = {"cpus-per-gpu", "mem-per-gpu", "gpus-per-task", "gpus-per-socket", "tres-per-task"}
CHOSEN_NODES = {"nodelist", "nodefile"}
# With one of these, only Slurm can tell how many cores or GPUs a job will get.
INTRICATE = _PROCESSES | _PER_PART | CHOSEN_NODES | {"mincpus", "overcommit", "exclusive"}
SHAPING = (INTRICATE - CHOSEN_NODES | MEMORY).union(
    ("cpus-per-task", "ntasks-per-node", "nodes", "gres", "gpus", "gpus-per-node")
)
_KNOWN = (SHAPING | CHOSEN_NODES).union(
    ("account", "clusters", "comment", "constraint", "exclude", "oversubscribe", "partition"),
    ("qos", "reservation", "time", "time-min", "tasks-per-node"),
)
_SAME = {"tasks-per-node": "ntasks-per-node"}
_BY_LETTER = {
    "A": "account",
    "C": "constraint",
    "c": "cpus-per-task",
    "F": "nodefile",
    "G": "gpus",
    "M": "clusters",
    "N": "nodes",
    "n": "ntasks",
    "O": "overcommit",
    "p": "partition",
    "q": "qos",
    "s": "oversubscribe",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
}
_LETTERS = re.compile(r"-([HhOQsvVW]*)(.?)(.*)", re.DOTALL)  # first those that take no value
_MOST_NAMES = 100_000


def read(words: Sequence[str]) -> Options:
    """Return the options that bear on limits, in whatever spelling. The last of a name wins."""
    options = {}
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        apart = "" if following.startswith("-") else following
        if word.startswith("--"):
            start, equals, value = word[2:].partition("=")
            names = [start] if start in _KNOWN else [n for n in _KNOWN if n.startswith(start)]
            if len(names) == 1:  # any unique beginning of a name will do
                options[_SAME.get(names[0], names[0])] = value if equals else apart
        elif match := _LETTERS.fullmatch(word):
            values = dict.fromkeys(match[1], "") | {match[2]: match[3] or apart}
            options |= {_BY_LETTER[key]: values[key] for key in values.keys() & _BY_LETTER}
    return options


def for_resources(wants: Resources) -> Options:
    """Return the options that ask for these resources. The user's own come later, and win."""
    own = read(wants.cluster_options)
    options: dict[str, object] = {
        **(_layout(wants, own) if wants.nodes else {"cpus-per-task": wants.cpus}),
        "mem": wants.memory and f"{math.ceil(wants.memory / MIB)}M",
        "time": wants.time and math.ceil(wants.time / 60),
        "tmp": wants.disk and f"{math.ceil(wants.disk / MIB)}M",
        "gres": wants.gpus and f"gpu:{wants.gpus}",
        "partition": wants.queue,
        "account": wants.account,
        "nice": wants.priority and -wants.priority,
    }
    given = {name: str(value) for name, value in options.items() if value}
    return given | ({"exclusive": ""} if wants.whole_node else {})


def as_words(options: Mapping[str, str]) -> list[str]:
    return [f"--{name}={value}" if value else f"--{name}" for name, value in options.items()]


def minutes(text: str) -> int | None:
    """Parse a time as `--time` takes it. Return None for no limit, and for any other text."""
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", text)
    if not match:
        return None
    days, first, second, third = (int(part or 0) for part in match.groups())
    if match[1] or match[4]:
        return (days * 24 + first) * 60 + second + math.ceil(third / 60) or None
    return first + math.ceil(second / 60) or None


def amount(text: str) -> int | None:
    """Parse a count, or a size in MiB, as in 4, 500M or 1.50G."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)(?:([KMGTP])B?)?", text.upper())
    if not match:
        return None
    scale: float = 1024.0 ** ("KMGTP".index(match[2] or "M") - 1)
    return math.ceil(float(match[1]) * scale)


def gpus_in(gres: str) -> dict[str, int]:
    """Count the GPUs in a list such as gpu:a100:2(S:0),mps:100. The model "" stands for all."""
    counts: dict[str, int] = {}
    for item in re.sub(r"\(.*?\)|gres[:/]|:no_consume", "", gres).split(","):
        if match := re.fullmatch(r"gpu(?::(?!\d+$)([^:]+))?(?::(\d{1,9}))?", item):
            for model in {"", match[1] or ""}:
                counts[model] = counts.get(model, 0) + int(match[2] or 1)
    return counts


def node_names(text: str) -> set[str]:
    """Expand a list such as a[01-03,7],b2."""
    names = set()
    for item in re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", text):
        found = [""]
        for plain, numbers in re.findall(r"([^\[]+)|\[([^\]]*)\]", item):
            ends = [plain] if plain else _numbers(numbers)
            found = [start + end for start in found[: _MOST_NAMES // len(ends)] for end in ends]
        names.update(found)
    return names


def _numbers(ranges: str) -> list[str]:
    return [
        str(number).zfill(len(first))
        for first, last in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
        for number in range(int(first), int(last or first) + 1)[:_MOST_NAMES]
    ] or [""]


def _layout(wants: Resources, own: Options) -> dict[str, object]:
    """Give `srun` and `mpirun` one process for each core, unless the user lays them out."""
    cpus = wants.cpus or 1
    if own.keys() & _PROCESSES:
        return {"nodes": wants.nodes, "mincpus": wants.cpus}
    if processes := grid.number(own.get("ntasks-per-node")):
        return {"nodes": wants.nodes, "cpus-per-task": math.ceil(cpus / processes)}
    threads = grid.number(own.get("cpus-per-task")) or 1
    return {"nodes": wants.nodes, "ntasks-per-node": math.ceil(cpus / threads)}
